"""The check of a sensor that is not ours. It keeps Airflow's rules for a poke's errors."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date
from functools import partial
from typing import Any

from airflow_deferral_provider._airflow import sdk
from airflow_deferral_provider._backends.database.traits import traits_of
from airflow_deferral_provider._checks.secrets import shown
from airflow_deferral_provider._contract.plain import encode, is_plain
from airflow_deferral_provider._contract.records import Poke, Rules
from airflow_deferral_provider._worker.check import Check, InHelper, Result, Try, with_result

_ENDINGS = (sdk.AirflowSensorTimeout, sdk.AirflowTaskTimeout, sdk.AirflowFailException)
_CHANGING_METHODS = ("POST", "PUT", "PATCH", "DELETE")
_REMEMBERED = (int, float, str, date, list, set, dict, type(None))
_FORGETS = (
    "The poke has changed the sensor's %s, but while it defers each poke starts from a fresh copy. If it "
    "must remember that, mark its class @poke_mode_only, or leave it out of [deferral] adopt_sensors."
)


def check_of(
    sensor: sdk.BaseSensorOperator, common_rules: Callable[..., Rules], on_late: Sequence[Callable[..., Any]]
) -> Check:
    """No argument is pinned: as in reschedule mode, each poke sees them rendered afresh."""
    awaited = _describe(sensor)  # now, since a poke may put the whole context among the arguments

    def rules() -> Rules:
        # It keeps the meaning that it had: in reschedule mode it limits one run, which Airflow sees to.
        limit = None if sensor.reschedule else sensor.execution_timeout
        seconds = limit.total_seconds() if limit else None
        return common_rules(mode="deferred", execution_timeout=seconds)

    has_effect = partial(_has_effect, sensor)
    return Check(sensor, rules, lambda: awaited, _poke, has_effect, "_deferral_resume", on_late=on_late)


def _poke(current: Try) -> Result:
    sensor = current.check.task
    may_count_on_memory = not (sensor.reschedule or current.state.deferred_at)
    before = _memory_of(sensor) if may_count_on_memory else {}
    poke = _as_airflow_does(sensor, current.context)
    after = _memory_of(sensor) if before and not poke.done else {}
    if changed := [name for name in before.keys() & after.keys() if before[name] != after[name]]:
        sensor.log.warning(_FORGETS, ", ".join(sorted(changed)))
    return Result(poke._replace(trust="repeat"), InHelper())


def _as_airflow_does(sensor: sdk.BaseSensorOperator, context: Any) -> Poke:
    try:
        returned = sensor.poke(context)
    except sdk.AirflowSkipException:
        raise
    except (Exception, sdk.AirflowTaskTimeout) as error:
        is_an_ending = isinstance(error, _ENDINGS)
        if sensor.silent_fail and not is_an_ending:
            return Poke(error=error)
        if sensor.never_fail or (sensor.soft_fail and is_an_ending):
            flag = "never_fail" if sensor.never_fail else "soft_fail"
            raise sdk.AirflowSkipException(f"Skipping because {flag} is set: {error}") from error
        raise
    return with_result(Poke(), returned)


def _has_effect(sensor: object) -> bool:
    """As far as the usual arguments of sensors on SQL and HTTP tell."""
    method, sql = getattr(sensor, "method", None), getattr(sensor, "sql", None)
    statements = [each for each in (sql if isinstance(sql, list) else [sql]) if isinstance(each, str)]
    return str(method).upper() in _CHANGING_METHODS or any(traits_of(each).writes for each in statements)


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
