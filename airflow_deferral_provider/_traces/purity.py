"""Tells whether a small function, or a template, can give another result only for other arguments."""

from __future__ import annotations

import builtins
import logging
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from airflow_deferral_provider._traces.bytecode import imports_in, names_in, words_in
from airflow_deferral_provider._traces.marks import ATOMS
from airflow_deferral_provider._traces.snapshot import package_of

_PURE_PACKAGES = {"datetime", "dateutil", "decimal", "json", "logging", "math", "operator", "pendulum", "re"}
_THE_TIME = {"now", "utcnow", "today", "tomorrow", "yesterday", "is_past", "is_future", "age", "diff"}
_LIVE_CONTEXT = {"ti", "task_instance", "task", "dag", "dag_run", "var", "conn", "macros", "inlet_events"}
#: No fingerprint covers these parts of a response.
_OF_A_RESPONSE = {"headers", "cookies", "elapsed", "history", "links", "reason", "url"}
_BUILT_IN = {"open", "eval", "exec", "input", "getattr", "globals", "__import__"}
_LIVE_IN_A_TEMPLATE = (
    r"\b(var|conn|random|prev_\w+_success|get_previous_\w+|include_prior_dates)\b|\bdag_id *=[^=]"
    r"|\bmacros\.(?!ds_|datetime|timedelta|dateutil|json)"
)
_MAX_DEPTH = 5


def is_pure(value: Any, depth: int = 0) -> bool:
    """In doubt it is not. Plain data is, since a poke that changes any keeps its task from deferring."""
    inner = partial(is_pure, depth=depth + 1)
    if value is None or isinstance(value, (*ATOMS, logging.Logger)):
        return not isinstance(value, Path)  # it can look at the disk
    if depth > _MAX_DEPTH:
        return False
    if type(value) in (tuple, list, set, frozenset, dict):
        return all(map(inner, value.values() if isinstance(value, dict) else value))
    if isinstance(value, partial):
        return all(map(inner, (value.func, value.args, value.keywords)))
    if _is_of_a_pure_package(value):
        return getattr(value, "__name__", None) not in _THE_TIME | _BUILT_IN
    return isinstance(value, FunctionType) and _mentions_only_pure(value) and all(map(inner, _reach(value)))


def is_pure_template(text: str, macros: Mapping[str, Any]) -> bool:
    """Whether it renders the same throughout a try. ``macros`` are the DAG's own."""
    code = " ".join(re.findall(r"\{[{%].*?[}%]\}", text, re.DOTALL))
    words = set(re.findall(r"\w+", code))
    return not (words & _THE_TIME or re.search(_LIVE_IN_A_TEMPLATE, code)) and all(
        is_pure(macros[name]) for name in words & macros.keys()
    )


def _is_of_a_pure_package(value: Any) -> bool:
    module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    is_built_in = getattr(builtins, str(getattr(value, "__name__", "")), None) is value
    return is_built_in or package_of(module).lstrip("_") in _PURE_PACKAGES


def _mentions_only_pure(function: FunctionType) -> bool:
    code = function.__code__
    if (names_in(code) | words_in(code)) & (_THE_TIME | _LIVE_CONTEXT | _OF_A_RESPONSE | _BUILT_IN):
        return False
    return all(not dots and package_of(module) in _PURE_PACKAGES for dots, _, module in imports_in(code))


def _reach(function: FunctionType) -> list[Any]:
    known = function.__globals__
    named = [known[name] for name in names_in(function.__code__) if name in known]
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    return [*named, *cells, function.__defaults__, function.__kwdefaults__]
