"""The check of a sensor that is not ours. It keeps Airflow's rules for a poke's errors."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

from airflow_deferral_provider._adoption import words
from airflow_deferral_provider._adoption.stand_ins import stand_in_for
from airflow_deferral_provider._airflow import official, sdk
from airflow_deferral_provider._airflow.last_line import LastLine
from airflow_deferral_provider._checks.secrets import scrub
from airflow_deferral_provider._contract.records import Poke, Rules, Stay
from airflow_deferral_provider._status.words import description_of, words_of
from airflow_deferral_provider._worker.check import Check, InHelper, Result, StandIn, Try, with_result
from airflow_deferral_provider.sources import Answer, LastingFault

_ENDINGS = (sdk.AirflowSensorTimeout, sdk.AirflowTaskTimeout, sdk.AirflowFailException)


def check_of(
    sensor: sdk.BaseSensorOperator, context: Any, common_rules: Callable[..., Rules], stay: Stay | None
) -> Check:
    """``OwnCode`` pins its arguments, if it is in poke mode."""
    own_mode = "reschedule" if sensor.reschedule else "poke"
    stand_in = partial(stand_in_for, sensor, context)

    @cache
    def first_stand_in() -> StandIn | None:
        with suppress(LastingFault):
            return None if stay else stand_in()
        return None

    def rules() -> Rules:
        # It keeps the meaning that it had: in reschedule mode it limits one run, which Airflow sees to.
        limit = None if sensor.reschedule else sensor.execution_timeout
        seconds = limit.total_seconds() if limit else None
        common = common_rules(mode=own_mode if stay else "deferred", execution_timeout=seconds)
        if known := first_stand_in():
            common = common._replace(
                judge_is_pure=known.judge_is_pure,
                condition_may_change=known.condition_may_change,
                upstream=known.upstream,
            )
        return common._replace(timeout=_until_its_last_poke(sensor), stay=stay)

    @cache
    def describe() -> str:
        known = first_stand_in()
        awaited = description_of(lambda: known.awaited) if known else None
        return awaited or words.describe(sensor)

    return Check(sensor, rules, describe, _poke, has_effect=lambda: False, stand_in=stand_in)


def _until_its_last_poke(sensor: sdk.BaseSensorOperator) -> float:
    """Airflow's own loop looks at the timeout only after a poke, so it always sleeps a whole interval."""
    interval, timeout = sensor.poke_interval, sensor.timeout
    if sensor.exponential_backoff or not 0 < interval < math.inf or not math.isfinite(timeout):
        return timeout
    return float(max(math.ceil(round(timeout / interval, 6)) * interval, timeout))


def _poke(current: Try) -> Result:
    sensor, last_line = current.check.task, LastLine()
    if current.state.deferred_at and not sensor.reschedule:
        official.note_an_earlier_poke(sensor)
    with last_line.listening():
        poke = _as_airflow_does(sensor, current.context)
    return Result(
        poke._replace(trust="earned", words=words_of(Answer.not_yet(scrub(last_line.text, None)))), InHelper()
    )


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
