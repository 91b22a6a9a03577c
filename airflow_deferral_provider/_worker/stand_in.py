"""A source of ours watches for a sensor that is not ours. That sensor's own poke still decides."""

from __future__ import annotations

from collections.abc import Callable

from airflow_deferral_provider._airflow import official
from airflow_deferral_provider._contract import worker
from airflow_deferral_provider._contract.events import Event, Found
from airflow_deferral_provider._contract.records import Poke
from airflow_deferral_provider._worker.check import InHelper, InTriggerer, Result, StandIn, Try
from airflow_deferral_provider._worker.source_check import SourceCheck


def around(poke: Callable[[], Result], current: Try) -> Result:
    """
    Runs the poke. Where it would leave the wait to a helper, the sensor's stand-in takes the helper's place.

    The source is asked first. What it has found is then no newer than what the poke has turned down, so
    nothing that comes in between is ignored.
    """
    stand_in = current.check.stand_in and current.check.stand_in()
    seen = _ask(stand_in, current) if isinstance(stand_in, StandIn) else None
    if seen and _is_an_outage_to_sit_out(seen.poke, current):
        return seen
    result = poke()
    own = result.poke
    if own.done or own.error or own.stay or own.disputed or not isinstance(result.meanwhile, InHelper):
        return result
    if seen and not seen.poke.fault and isinstance(seen.meanwhile, InTriggerer):
        if seen.poke.done:  # it has come and gone, or only the source sees it
            return seen._replace(poke=Poke(trust="confirm"))
        return seen
    if why := seen.poke.fault.message if seen and seen.poke.fault else isinstance(stand_in, str) and stand_in:
        current.check.task.log.info("A helper process will poke, since no source can stand in: %s", why)
    return result


def as_the_sensor_has_it(event: Event | None, current: Try) -> Event | None:
    """What a stand-in has found is not the sensor's result."""
    if not (isinstance(event, Found) and current.check.stand_in):
        return event
    official.take_as_found(current.check.task)
    return Found(None)


def _ask(stand_in: StandIn, current: Try) -> Result:
    return SourceCheck(
        source=lambda: stand_in.source,
        condition=lambda: stand_in.condition,
        own_hook=lambda: None,
        judge=lambda: None if stand_in.may_come_and_go else lambda answer, context: False,
        optional_conn_id=lambda: stand_in.optional_conn_id,
    ).poke(current)


def _is_an_outage_to_sit_out(seen: Poke, current: Try) -> bool:
    """A trigger has met it, and has woken the task only because a worker was due anyway."""
    state = current.state
    if state.outage_since is None or not (seen.fault and seen.fault.passing):
        return False
    return current.now() < min(state.deadline, worker.outage_limit(current.rules, state))
