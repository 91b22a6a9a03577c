"""Which sensors ``[deferral] adopt_sensors`` and ``adopt_dags`` take in."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase
from typing import Any

from airflow_deferral_provider._airflow.deferring import code_of
from airflow_deferral_provider._airflow.sdk import BaseSensorOperator, conf
from airflow_deferral_provider.sensors._unfit import must_be_named, names_of, why_it_must_not_defer
from airflow_deferral_provider.sensors.adopted import Adopted, twin_of
from airflow_deferral_provider.sensors.base import BaseDeferrableSensor


def adopt_if_chosen(task: Any) -> None:
    is_mapped = hasattr(task, "partial_kwargs")
    cls: type = task.operator_class if is_mapped else type(task)
    arguments = task.partial_kwargs if is_mapped else vars(task)
    if not issubclass(cls, BaseSensorOperator) or not _is_chosen(cls, task.dag_id):
        return
    if issubclass(cls, BaseDeferrableSensor):
        if not is_mapped:
            task.deferrable = True
            return
        arguments.pop("deferrable", None)
    elif arguments.get("deferrable") or code_of(cls).always_defers or issubclass(cls, Adopted):
        return
    setattr(task, "operator_class" if is_mapped else "__class__", twin_of(cls))


def path_of(cls: type) -> str:
    """Airflow loads a DAG file under a made-up name, which ends in the file's own."""
    return f"{re.sub('^unusual_prefix_[0-9a-f]+_', '', cls.__module__)}.{cls.__name__}"


def covers_every_dag(path: str, only_by_name: bool = False) -> bool:
    """Whether the configuration takes in the class of this path, whichever DAG it is in."""
    return _patterns("adopt_dags") in ([], ["*"]) and _takes_in(path, only_by_name)


def _is_chosen(cls: type, dag_id: str) -> bool:
    return (
        _takes_in(path_of(cls), only_by_name=must_be_named(names_of(cls)))
        and _matches(dag_id, _patterns("adopt_dags") or ["*"])
        and not why_it_must_not_defer(cls)
    )


def _takes_in(path: str, only_by_name: bool) -> bool:
    classes = _patterns("adopt_sensors")
    return _matches(path, classes) and (path in classes or not only_by_name)


def _patterns(option: str) -> list[str]:
    text = conf.get("deferral", option, fallback="") or ""
    # Airflow's configuration keeps a comment at the end of a line, and quotes.
    return re.findall(r"""[^\s,"'\[\]]+""", re.sub(r"!\s+", "!", re.sub(r"[#;].*", "", text)))


def _matches(name: str, patterns: list[str]) -> bool:
    """Whether one pattern takes it in, and none leaves it out. Without any of the first kind, all are in."""
    taking = [pattern for pattern in patterns if not pattern.startswith("!")] or (["*"] if patterns else [])
    leaving = [pattern[1:] for pattern in patterns if pattern.startswith("!")]
    return any(fnmatchcase(name, each) for each in taking) and not any(
        fnmatchcase(name, each) for each in leaving
    )
