"""The check of a sensor that is not ours. It keeps Airflow's rules for a poke's errors."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

from airflow_deferral_provider._airflow import sdk
from airflow_deferral_provider._checks.secrets import shown
from airflow_deferral_provider._contract.plain import encode, is_plain
from airflow_deferral_provider._contract.records import Poke, Rules, Stay
from airflow_deferral_provider._traces.bytecode import parameters_of
from airflow_deferral_provider._worker.check import Check, InHelper, Result, Try, with_result

_ENDINGS = (sdk.AirflowSensorTimeout, sdk.AirflowTaskTimeout, sdk.AirflowFailException)


def check_of(sensor: sdk.BaseSensorOperator, common_rules: Callable[..., Rules], stay: Stay | None) -> Check:
    """``OwnCode`` pins its arguments, if it is in poke mode."""
    own_mode = "reschedule" if sensor.reschedule else "poke"

    def rules() -> Rules:
        # It keeps the meaning that it had: in reschedule mode it limits one run, which Airflow sees to.
        limit = None if sensor.reschedule else sensor.execution_timeout
        seconds = limit.total_seconds() if limit else None
        common = common_rules(mode=own_mode if stay else "deferred", execution_timeout=seconds)
        return common._replace(timeout=_until_its_last_poke(sensor), stay=stay)

    return Check(sensor, rules, cache(partial(describe, sensor)), _poke, has_effect=lambda: False)


def _until_its_last_poke(sensor: sdk.BaseSensorOperator) -> float:
    """Airflow's own loop looks at the timeout only after a poke, so it always sleeps a whole interval."""
    interval, timeout = sensor.poke_interval, sensor.timeout
    if sensor.exponential_backoff or not 0 < interval < math.inf or not math.isfinite(timeout):
        return timeout
    return float(max(math.ceil(round(timeout / interval, 6)) * interval, timeout))


def _poke(current: Try) -> Result:
    return Result(_as_airflow_does(current.check.task, current.context)._replace(trust="earned"), InHelper())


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


def describe(sensor: Any) -> str:
    """By its templated arguments, which are what sets one wait apart from another."""
    function = getattr(sensor, "python_callable", None)
    name = getattr(function, "__name__", None) or sensor.operator_name
    given = {field: getattr(sensor, field, None) for field in sensor.template_fields}
    with suppress(Exception):
        if function and (by_position := given.pop("op_args", None)):
            given["op_args"] = dict(zip(parameters_of(function), by_position, strict=False))
        # An object's repr may hold an address that changes, or a secret.
        if plain := {field: value for field, value in given.items() if is_plain(encode(value)) and value}:
            return f"the poke of {name} with {shown(plain)}"
    return f"the poke of {name}"
