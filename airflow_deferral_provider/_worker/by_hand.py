"""A worker's part when somebody has asked for a check, or has released the wait."""

from __future__ import annotations

from airflow_deferral_provider._airflow import sdk
from airflow_deferral_provider._checks import poke_request, sealing
from airflow_deferral_provider._checks.faults import fault_of
from airflow_deferral_provider._contract import events
from airflow_deferral_provider._contract.records import Poke
from airflow_deferral_provider._worker import helpers_poke
from airflow_deferral_provider._worker.check import Try
from airflow_deferral_provider._worker.deployment import deployment
from airflow_deferral_provider._worker.own_code import OwnCode

#: Beyond the time that a check may take, for the triggerer to notice that its trigger is no longer wanted.
_GRACE = 15.0


def what_the_trigger_found(asked: events.ByHand, current: Try) -> events.Event | None:
    """If its check has an effect, it may have taken something just then, which no poke would find again."""
    if asked.last_word_key is None or not deployment.get().triggerer_may_be_alive():
        return None
    patience = current.environment.settings(current.check.request_timeout).request_timeout + _GRACE
    stored = helpers_poke.wait_for_an_event(
        current, poke_request.LAST_WORD_KEY, asked.last_word_key, patience
    )
    event = sealing.unseal(stored, current.state.effect_key)
    return None if isinstance(event, events.Recheck) else event


def last_poke(release: events.Release, found: events.Event | None, current: Try, own_code: OwnCode) -> Poke:
    """To learn what has come. Whatever it raises, the wait is released."""
    if isinstance(found, events.Found):
        return Poke(done=True, value=found.value)
    would_start_a_job = current.check.job and not current.state.started_work
    if would_start_a_job or (release.value is not None and found is None):
        return Poke()
    current.is_released = True
    try:
        return helpers_poke.poke_after(found, current, own_code).poke
    except (Exception, sdk.AirflowTaskTimeout) as error:
        return Poke(fault=fault_of(error), error=error)
