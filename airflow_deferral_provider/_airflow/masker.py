from typing import Any

from airflow_deferral_provider._airflow.sdk import redact

_MAX_DEPTH = 100


def masked(value: Any) -> Any:
    """The value without what Airflow knows to be secret. By default its masker stops five levels down."""
    return redact(_maskable(value, _MAX_DEPTH), max_depth=_MAX_DEPTH)


def _maskable(value: Any, depth: int) -> Any:
    """Airflow 2 cannot mask a file name that is not UTF-8, and logs it unmasked."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if depth and type(value) is dict:
        return {key: _maskable(item, depth - 1) for key, item in value.items()}
    if depth and type(value) in (list, tuple):
        return type(value)(_maskable(item, depth - 1) for item in value)
    return value
