"""A worker's run of a sensor that is not ours. It keeps Airflow's rules for a poke's errors."""

from __future__ import annotations

import inspect
from contextlib import suppress
from datetime import date
from functools import cached_property
from typing import Any

from airflow_deferral_provider._airflow import sdk
from airflow_deferral_provider._contract.plain import encode, is_plain
from airflow_deferral_provider._contract.records import Poke, Rules, TryState
from airflow_deferral_provider._runtime.poke import Look, with_result
from airflow_deferral_provider._runtime.runner import Reported, fault_of
from airflow_deferral_provider._runtime.secrets import shown
from airflow_deferral_provider._runtime.worker import WorkerRun
from airflow_deferral_provider.sources import Answer
from airflow_deferral_provider.sources._database.traits import traits_of

_ENDINGS = (sdk.AirflowSensorTimeout, sdk.AirflowTaskTimeout, sdk.AirflowFailException)
_CHANGING_METHODS = ("POST", "PUT", "PATCH", "DELETE")
_REMEMBERED = (int, float, str, date, list, set, dict, type(None))
_FORGETS = (
    "The poke has changed the sensor's %s, but while it defers each poke starts from a fresh copy. If it "
    "must remember that, mark its class @poke_mode_only, or leave it out of [deferral] adopt_sensors."
)


class AdoptedRun(WorkerRun):
    sensor: Any

    def __init__(self, sensor: Any, context: Any) -> None:
        super().__init__(sensor, lambda: _rules_of(sensor), context, starts_work=False, own_poke=True)
        #: The class of the error that ``silent_fail`` hid in the last poke.
        self._silenced: str | None = None

    def hint(self, memo: dict[str, Any]) -> Answer:
        try:
            return Answer.found() if self.sensor.poke(self._context) else Answer.not_yet()
        except Exception as error:
            # Some pokes raise until what they wait for exists. The worker has passed over this error.
            if type(error).__name__ == memo["silenced"]:
                return Answer.not_yet()
            raise Reported(fault_of(error)._replace(passing=False, until=None)) from None

    def _memo(self) -> dict[str, Any]:
        return {"silenced": self._silenced}

    def _start_try(self, started_at: float) -> None:
        """No argument is pinned: as in reschedule mode, each poke sees them rendered afresh."""
        self._adopt(TryState(started_at, started_at + self._rules.timeout))

    def _read_context(self, context: Any) -> None:
        """The sensor's ``poke()`` does that."""

    def _rules_now(self) -> Rules:
        return self._read_rules()._replace(awaited=self._awaited)

    @cached_property
    def _awaited(self) -> str:
        """It is first read before a poke, which may put the whole context among the arguments."""
        return _describe(self.sensor)

    def _has_effect(self) -> bool:
        """As far as the usual arguments of sensors on SQL and HTTP tell."""
        method, sql = getattr(self.sensor, "method", None), getattr(self.sensor, "sql", None)
        statements = sql if isinstance(sql, list) else [sql]
        return str(method).upper() in _CHANGING_METHODS or any(
            isinstance(each, str) and traits_of(each).writes for each in statements
        )

    def _look(self) -> Look:
        before = _memory_of(self.sensor)
        result = self._poke()
        if not (result or self.sensor.reschedule or self._state.deferred_at):
            after = _memory_of(self.sensor)
            if changed := [name for name in before.keys() & after.keys() if before[name] != after[name]]:
                self.sensor.log.warning(_FORGETS, ", ".join(sorted(changed)))
        self._refresh_rules()  # it may have changed its poke_interval
        return Look(with_result(Poke(), result), obstacle=None, runs_users_code=True)

    def _poke(self) -> Any:
        sensor = self.sensor
        try:
            return sensor.poke(self._context)
        except sdk.AirflowSkipException:
            raise
        except (Exception, sdk.AirflowTaskTimeout) as error:
            is_an_ending = isinstance(error, _ENDINGS)
            if sensor.silent_fail and not is_an_ending:
                sensor.log.exception("The poke failed; carrying on because silent_fail is set.")
                self._silenced = type(error).__name__
                return False
            if sensor.never_fail or (sensor.soft_fail and is_an_ending):
                flag = "never_fail" if sensor.never_fail else "soft_fail"
                raise sdk.AirflowSkipException(f"Skipping because {flag} is set: {error}") from error
            raise


def _rules_of(sensor: Any) -> Rules:
    # It keeps the meaning that it had: in reschedule mode it limits one run, which Airflow sees to.
    spans_the_wait = sensor.execution_timeout and not sensor.reschedule
    return Rules(
        mode="deferred",
        timeout=sensor.timeout,
        poke_interval=sensor.poke_interval,
        exponential_backoff=sensor.exponential_backoff,
        max_wait=sensor.max_wait.total_seconds() if sensor.max_wait else None,
        execution_timeout=sensor.execution_timeout.total_seconds() if spans_the_wait else None,
        soft_fail=sensor.soft_fail,
        late_after=sensor._late_seconds,  # noqa: SLF001
    )


def _describe(sensor: Any) -> str:
    """By its templated arguments, which are what sets one wait apart from another."""
    function = getattr(sensor, "python_callable", None)
    name = getattr(function, "__name__", None) or sensor.operator_name
    given = {field: getattr(sensor, field, None) for field in sensor.template_fields}
    with suppress(Exception):
        if function and (by_position := given.pop("op_args", None)):  # a secret is known by its name
            parameters = inspect.signature(function).parameters.values()
            names = [each.name for each in parameters if each.kind < each.VAR_POSITIONAL]
            given["op_args"] = dict(zip(names, by_position, strict=False))
        # An object's repr may hold an address that changes, or a secret.
        if plain := {field: value for field, value in given.items() if is_plain(encode(value)) and value}:
            return f"the poke of {name} with {shown(plain)}"
    return f"the poke of {name}"


def _memory_of(sensor: Any) -> dict[str, Any]:
    """The attributes in which a poke might count or compare. A client that it keeps is not among them."""
    return {
        name: len(value) if isinstance(value, list | set | dict) else value
        for name, value in vars(sensor).items()
        if isinstance(value, _REMEMBERED)
        and not name.startswith(("_BaseOperator", "op_kwargs", "poke_interval"))
    }
