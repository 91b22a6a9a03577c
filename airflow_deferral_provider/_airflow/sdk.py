"""
Airflow's names, from wherever the installed version keeps them. Each is imported when it is first used.

The common-compat provider does the same, but Airflow's constraints hold it at releases that lack these.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any, Protocol

import airflow

if TYPE_CHECKING:
    from airflow.dag_processing.dagbag import DagBag as DagBag
    from airflow.providers.standard.decorators.sensor import (
        DecoratedSensorOperator as DecoratedSensorOperator,
    )
    from airflow.sdk import DAG as DAG
    from airflow.sdk import BaseHook as BaseHook
    from airflow.sdk import BaseOperator as BaseOperator
    from airflow.sdk import BaseSensorOperator as BaseSensorOperator
    from airflow.sdk import Connection as Connection
    from airflow.sdk import Context as Context
    from airflow.sdk import PokeReturnValue as PokeReturnValue
    from airflow.sdk import get_current_context as get_current_context
    from airflow.sdk.bases.decorator import determine_kwargs as determine_kwargs
    from airflow.sdk.bases.decorator import task_decorator_factory as task_decorator_factory
    from airflow.sdk.configuration import conf as conf
    from airflow.sdk.exceptions import AirflowException as AirflowException
    from airflow.sdk.exceptions import AirflowFailException as AirflowFailException
    from airflow.sdk.exceptions import AirflowNotFoundException as AirflowNotFoundException
    from airflow.sdk.exceptions import AirflowRescheduleException as AirflowRescheduleException
    from airflow.sdk.exceptions import AirflowSensorTimeout as AirflowSensorTimeout
    from airflow.sdk.exceptions import AirflowSkipException as AirflowSkipException
    from airflow.sdk.exceptions import AirflowTaskTimeout as AirflowTaskTimeout
    from airflow.sdk.exceptions import TaskDeferred as TaskDeferred
    from airflow.sdk.execution_time.context import ConnectionAccessor as ConnectionAccessor
    from airflow.sdk.execution_time.context import VariableAccessor as VariableAccessor
    from airflow.sdk.execution_time.context import context_to_airflow_vars as context_to_airflow_vars
    from airflow.sdk.execution_time.context import set_current_context as set_current_context
    from airflow.sdk.io import get_fs as get_fs
    from airflow.sdk.plugins_manager import integrate_macros_plugins as integrate_macros_plugins
    from airflow.sdk.timezone import parse as parse

IS_AIRFLOW_2 = airflow.__version__.startswith("2.")
#: Whether a plugin can put a page into the UI.
HAS_EMBEDDED_VIEWS = not airflow.__version__.startswith(("2.", "3.0."))

_EXCEPTIONS = ("airflow.sdk.exceptions", "airflow.exceptions")

#: The modules to try for each name, newest first: an older one may still work, but warns.
_HOMES: dict[str, tuple[str, ...]] = {
    "AirflowException": _EXCEPTIONS,
    "AirflowFailException": _EXCEPTIONS,
    "AirflowNotFoundException": _EXCEPTIONS,
    "AirflowRescheduleException": _EXCEPTIONS,
    "AirflowSensorTimeout": _EXCEPTIONS,
    "AirflowSkipException": _EXCEPTIONS,
    "AirflowTaskTimeout": _EXCEPTIONS,
    "TaskDeferred": _EXCEPTIONS,
    "BaseHook": ("airflow.sdk", "airflow.hooks.base"),
    "BaseOperator": ("airflow.sdk", "airflow.models.baseoperator"),
    "BaseSensorOperator": ("airflow.sdk", "airflow.sensors.base"),
    "Connection": ("airflow.sdk", "airflow.models.connection"),
    "ConnectionAccessor": ("airflow.sdk.execution_time.context", "airflow.utils.context"),
    "Context": ("airflow.sdk", "airflow.utils.context"),
    "DAG": ("airflow.sdk", "airflow.models.dag"),
    "DagBag": ("airflow.dag_processing.dagbag", "airflow.models.dagbag"),
    "DecoratedSensorOperator": (
        ("airflow.decorators.sensor",) if IS_AIRFLOW_2 else ("airflow.providers.standard.decorators.sensor",)
    ),
    "PokeReturnValue": ("airflow.sdk", "airflow.sensors.base"),
    "Stats": ("airflow.sdk.observability.stats", "airflow.stats"),
    "VariableAccessor": ("airflow.sdk.execution_time.context", "airflow.utils.context"),
    "conf": ("airflow.sdk.configuration", "airflow.configuration"),
    "context_to_airflow_vars": ("airflow.sdk.execution_time.context", "airflow.utils.operator_helpers"),
    "determine_kwargs": ("airflow.sdk.bases.decorator", "airflow.utils.operator_helpers"),
    "get_current_context": ("airflow.sdk", "airflow.operators.python"),
    "get_fs": ("airflow.sdk.io", "airflow.io"),
    "integrate_macros_plugins": ("airflow.sdk.plugins_manager", "airflow.plugins_manager"),
    "mask_secret": (
        "airflow.sdk.log",
        "airflow.sdk.execution_time.secrets_masker",
        "airflow.utils.log.secrets_masker",
    ),
    "parse": ("airflow.sdk.timezone", "airflow.utils.timezone"),
    "redact": (
        "airflow.sdk.log",
        "airflow.sdk._shared.secrets_masker",
        "airflow.sdk.execution_time.secrets_masker",
        "airflow.utils.log.secrets_masker",
    ),
    "set_current_context": ("airflow.sdk.execution_time.context", "airflow.models.taskinstance"),
    "task_decorator_factory": ("airflow.sdk.bases.decorator", "airflow.decorators.base"),
}


class Logged(Protocol):
    """A task or a trigger. Airflow makes its logger when that is first used, which costs memory."""

    @property
    def log(self) -> Any: ...


def macros() -> Any:
    """What templates know as ``macros``, with those of plugins."""
    __getattr__("integrate_macros_plugins")()
    return importlib.import_module("airflow.macros" if IS_AIRFLOW_2 else "airflow.sdk.execution_time.macros")


def __getattr__(name: str) -> Any:
    for home in _HOMES.get(name, ()):
        try:
            found = getattr(importlib.import_module(home), name, None)
        except ModuleNotFoundError as error:
            if not home.startswith(str(error.name)):  # the module is there, but its installation is broken
                raise
        else:
            if found is not None:
                globals()[name] = found
                return found
    raise AttributeError(f"this version of Airflow has no {name}")
