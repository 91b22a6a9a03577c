from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from airflow_deferral_provider.sensors.base import BaseDeferrableSensor
from airflow_deferral_provider.sources import arguments, encode


class CheckSensor(BaseDeferrableSensor):
    """
    Calls a function until its result is true, and returns that result.

    :param check: any function, async or not. While the task is deferred, a helper process calls it.
    :param check_kwargs: its arguments.
    """

    template_fields: Sequence[str] = ("check_kwargs",)
    template_fields_renderers = {"check_kwargs": "json"}  # noqa: RUF012
    shallow_copy_attrs: Sequence[str] = ("check",)
    source_class = "airflow_deferral_provider._backends.function:FunctionSource"

    def __init__(
        self, *, check: Callable[..., Any], check_kwargs: Mapping[str, Any] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.check = check
        self.check_kwargs = check_kwargs
        if not callable(check):
            raise ValueError(f"check must be a function, not {check!r:.200}")

    def condition(self) -> dict[str, Any]:
        if not isinstance(self.check_kwargs, Mapping | None):
            raise arguments.refuse("check_kwargs", self.check_kwargs, "must be a dict")
        return {"kwargs": encode(self.check_kwargs or {})}

    def describe(self) -> str:
        return f"the check {_name_of(self.check)}" + (
            f" with {self.without_secrets(self.check_kwargs)}" if self.check_kwargs else ""
        )

    def own_hook(self) -> Any:
        """The source calls this very function, which need have no name that it could be imported by."""
        return self.check


def _name_of(check: Any) -> str:
    function = getattr(check, "func", check)
    return getattr(function, "__qualname__", type(function).__name__)
