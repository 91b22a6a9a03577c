"""Hands a wait over to a trigger."""

from __future__ import annotations

from datetime import timedelta
from typing import NamedTuple

from airflow.triggers.base import BaseTrigger

from airflow_deferral_provider._airflow.worker import stock_timer
from airflow_deferral_provider._checks import sealing
from airflow_deferral_provider._checks.blocking import find_source
from airflow_deferral_provider._contract import pause, troubles
from airflow_deferral_provider._contract.records import Defer, Poke, State, Trouble
from airflow_deferral_provider._triggerer.cancelling import Cancel
from airflow_deferral_provider._worker.check import InHelper, InTriggerer, Result, Try
from airflow_deferral_provider._worker.deployment import deployment
from airflow_deferral_provider.triggers.conditions import source_path, trigger_for

#: The part of a try's state that a helper gets.
_FOR_A_HELPER = (
    *("started_at", "deadline", "arguments", "started_work", "seen", "effect_key"),
    *("pins_of_the_parse", "pins_of_changes", "pushed"),
)


class Handover(NamedTuple):
    trigger: BaseTrigger
    #: After this, Airflow wakes the task if nothing else has.
    timeout: timedelta


def arrange_watch(current: Try, result: Result) -> tuple[Poke, InTriggerer | Trouble]:
    """
    Returns the poke with the trust that a trigger gets, and what that trigger is to run, or why none can.

    Where a check must not be repeated, it adds to the try's state the key that seals the trigger's answer.
    """
    poke, meanwhile = result
    if current.check.has_effect():
        # What it finds cannot be read again, so nothing may be left for a worker to confirm.
        if poke.trust != "counts" or current.rules.quiet_period:
            return poke._replace(trust="confirm"), troubles.UNREPEATABLE
        poke = poke._replace(trust="final")
    if poke.trust in ("final", "earned"):
        current.state = current.state._replace(effect_key=current.state.effect_key or sealing.new_key())
    if isinstance(meanwhile, InHelper):
        passed_on = {name: getattr(current.state, name) for name in _FOR_A_HELPER}
        passed_on |= {"silenced": poke.silenced, "awaited": current.rules.awaited}
        return poke, deployment.get().ask_for_a_helper(current.context, passed_on, _request_timeout(current))
    return poke, meanwhile


def build(current: Try, step: Defer, watch: InTriggerer | Trouble | None, status_id: str | None) -> Handover:
    job, cancel = current.check.job, None
    if job and step.state is not State.ON_A_TIMER and (stored := job.cancel_request_to_store()):
        cancel = Cancel(
            request=stored[0], connection_digest=stored[1], source=source_path(find_source(job.source()))
        )
    # Last of all, because min_deferral must count from the end of this run.
    plan, timeout = pause.on_leaving(current.rules, step.plan._replace(status_id=status_id), current.now())
    if plan.checks_once:
        plan = plan._replace(last_word_key=sealing.new_key())
    if step.state is State.ON_A_TIMER:
        trigger = stock_timer(plan.recheck_at)
    else:
        assert isinstance(watch, InTriggerer)
        trigger = trigger_for(
            find_source(watch.source),
            condition=watch.condition,
            connection_digest=watch.connection_digest,
            request_timeout=watch.request_timeout,
            cancel_job=cancel,
            **plan._asdict(),
        )
        if plan.trust == "final":  # the trigger lets a check that is in flight end
            timeout += _request_timeout(current)
    return Handover(trigger, timedelta(seconds=timeout))


def _request_timeout(current: Try) -> float:
    return current.environment.settings(current.check.request_timeout).request_timeout
