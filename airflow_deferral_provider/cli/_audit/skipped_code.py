"""Finds an ``execute()`` that goes on after that of its base class. Deferring leaves it at that call."""

from __future__ import annotations

import inspect
from typing import Any

from airflow_deferral_provider._adoption.classifier import is_ours
from airflow_deferral_provider._adoption.execute import block_goes_on
from airflow_deferral_provider._airflow.operators import code_of
from airflow_deferral_provider.cli._audit.load import Folder

CURE = "Run that code from an execute_complete() too, after super().execute_complete()"


def class_that_loses_code(operator: Any, folder: Folder) -> str | None:
    """Its name. A class that has an ``execute_complete`` is taken to know that it may be deferred."""
    if is_ours(operator) or not code_of(operator.__class__).can_defer:
        return None
    for owner in type(operator).__mro__:
        if "execute_complete" in vars(owner) or owner.__module__.startswith("airflow."):
            return None
        if code := getattr(inspect.unwrap(vars(owner).get("execute", object)), "__code__", None):
            execute = folder.source(code.co_filename).function_of(code)
            if execute and block_goes_on(execute.body, []):
                return owner.__name__
    return None
