"""What our own sensors and adopted ones have in common. DAG files import this, so it imports little."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from airflow_deferral_provider._airflow.masker import masked
from airflow_deferral_provider._worker.limits import WithLimits
from airflow_deferral_provider.sources import arguments

if TYPE_CHECKING:
    from airflow_deferral_provider._contract.records import Rules
    from airflow_deferral_provider._worker.check import Try
    from airflow_deferral_provider._worker.own_code import OwnCode
    from airflow_deferral_provider._worker.run import WorkerRun


class ManagedSensor(WithLimits):
    """A sensor whose wait is run by this package."""

    #: Set by ``deferrable()``. Our own sensors go by it if they are not given ``deferrable``.
    _defers_by_default = False

    __own_code: OwnCode | None = None

    @property
    def _asks_to_defer(self) -> bool:
        return True

    def _do_render_template_fields(
        self, parent: Any, template_fields: Any, context: Any, *args: Any, **kwargs: Any
    ) -> None:
        """Mapped or not, a task gets here once in each run, before Airflow calls any of its hooks."""
        render = partial(
            super()._do_render_template_fields, parent, template_fields, context, *args, **kwargs
        )
        if parent is self and not self.__has_own_code and (self._asks_to_defer or _is_resuming(context)):
            self._deferral_own_code(context, render)
        else:
            render()

    @property
    def __has_own_code(self) -> bool:
        return self.__own_code is not None and self.__own_code.sensor is self  # and not a copy's

    def _deferral_own_code(self, context: Any, render: Callable[[], None] = lambda: None) -> OwnCode:
        from airflow_deferral_provider._worker.own_code import own_code_of

        if self.__own_code is None or not self.__has_own_code:
            self.__own_code = own_code_of(self, context, render)
        return self.__own_code

    def _deferral_try(self, context: Any) -> Try:
        """A new ``Try``, with this sensor's ``Check``."""
        raise NotImplementedError

    def _deferral_run(self, context: Any) -> WorkerRun:
        from airflow_deferral_provider._worker.run import WorkerRun

        own_code = self._deferral_own_code(context)
        return WorkerRun(self._deferral_try(context), own_code)

    def _common_rules(self, **more: Any) -> Rules:
        from airflow_deferral_provider._airflow.class_names import waits_for_a_time
        from airflow_deferral_provider._contract.records import Rules

        late_after = self._limit("late_after")
        return Rules(
            timeout=self.timeout,
            poke_interval=self.poke_interval,
            exponential_backoff=self.exponential_backoff,
            max_wait=self.max_wait.total_seconds() if self.max_wait else None,
            soft_fail=self.soft_fail,
            continue_on_timeout=bool(self._limit("continue_on_timeout")),
            waits_for_a_time=waits_for_a_time(self),
            late_after=None if late_after is None else arguments.seconds("late_after", late_after),
            **more,
        )


def _is_resuming(context: Any) -> bool:
    from airflow_deferral_provider._airflow.sensors import resume_method

    return resume_method(context.get("ti")) is not None


def failure_as_event(given: dict[str, Any]) -> dict[str, Any]:
    """From what Airflow passes to ``__fail__`` when a trigger has crashed or none has run."""
    lines = masked("".join(given.get("traceback") or ()))
    return {"status": "airflow", "error": given.get("error"), "traceback": lines}
