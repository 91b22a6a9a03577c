"""The kit for writing a backend. The built-in ones, in ``_backends``, use no more."""

import pkgutil
from typing import TYPE_CHECKING, Any

from airflow_deferral_provider._contract.plain import decode, encode
from airflow_deferral_provider._contract.spelling import spell_time
from airflow_deferral_provider.sources import arguments
from airflow_deferral_provider.sources._faults import (
    LastingFault,
    PassingFault,
    causes,
    class_names,
    is_refused_certificate,
)

if TYPE_CHECKING:
    from airflow_deferral_provider._contract.answer import Answer, Condition
    from airflow_deferral_provider.sources._matches import Matches
    from airflow_deferral_provider.sources._source import Source, Topics

__all__ = [
    "Answer",
    "Condition",
    "LastingFault",
    "Matches",
    "PassingFault",
    "Source",
    "Topics",
    "arguments",
    "causes",
    "class_names",
    "decode",
    "encode",
    "is_refused_certificate",
    "spell_time",
]

#: Loaded on first use. Sensors import this package, and parsing a DAG needs none of these.
_HOMES = {
    "Answer": "_contract.answer",
    "Condition": "_contract.answer",
    "Matches": "sources._matches",
    "Source": "sources._source",
    "Topics": "sources._source",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(f"airflow_deferral_provider.{_HOMES[name]}:{name}")
