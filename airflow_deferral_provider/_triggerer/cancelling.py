"""Cancels the job of a deferred task that has been cleared or marked."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from typing import Any, TypedDict

from asgiref.sync import sync_to_async

from airflow_deferral_provider._airflow import triggerer
from airflow_deferral_provider._checks.blocking import find_source
from airflow_deferral_provider._checks.environment import environment
from airflow_deferral_provider._checks.runner import Runner
from airflow_deferral_provider._checks.secrets import digest_of
from airflow_deferral_provider._checks.threads import off_the_loop
from airflow_deferral_provider._contract import memory
from airflow_deferral_provider._status.store import WOKEN_KEY
from airflow_deferral_provider._triggerer.owner import Owner
from airflow_deferral_provider._triggerer.shared_source import OTHER_CONNECTION, look_up
from airflow_deferral_provider.sources import Condition, LastingFault

_TIMEOUT = 60.0


class Cancel(TypedDict):
    """It is stored."""

    request: Condition
    connection_digest: str | None
    #: The path of the source that sends the request. By default that is the one that is watched.
    source: str | None


async def cancel_job(owner: Owner, cancel: Cancel) -> None:
    # Airflow repeats its cancellation every second until this returns, which would cut the request short.
    cancelling = asyncio.create_task(_cancel_unless_deferred(owner, cancel))
    while not cancelling.done():
        with suppress(asyncio.CancelledError):
            await asyncio.shield(cancelling)


async def _cancel_unless_deferred(owner: Owner, cancel: Cancel) -> None:
    try:
        async with asyncio.timeout(_TIMEOUT):
            if await sync_to_async(_try_is_deferred)(owner.task_instance):
                owner.log.info("The task is still deferred, so its job goes on.")
                return
            if await sync_to_async(_was_woken_by_hand)(owner):
                owner.log.info("The task has been woken, so its job goes on.")
                return
            await _send(owner, cancel)
    except Exception as error:
        owner.log.warning("Could not cancel the job, which may still be running: %r", error)
    else:
        owner.log.info("Cancelled the job.")


def _try_is_deferred(ti: Any) -> bool:
    """True only if Airflow says that this try, and not a later one, is still deferred."""
    is_deferred = False
    with suppress(Exception):
        if is_deferred := triggerer.state_of(ti) == "deferred":
            return bool(triggerer.read_xcom(ti, memory.XCOM_KEY)["try_number"] == ti.try_number)
    return is_deferred


def _was_woken_by_hand(owner: Owner) -> bool:
    with suppress(Exception):
        return bool(triggerer.read_xcom(owner.task_instance, WOKEN_KEY)["of"] == owner.plan.status_id)
    return False


async def _send(owner: Owner, cancel: Cancel) -> None:
    """Raises unless the request is accepted."""
    here, request, path = environment.get(), cancel["request"], cancel["source"]
    source = await (off_the_loop(find_source, path) if path else owner.find_source())
    connection = await look_up(request.get("conn_id"))
    if cancel["connection_digest"] not in (None, digest_of(connection)):  # there, the id is another job's
        raise LastingFault(OTHER_CONNECTION.message)
    settings = await off_the_loop(here.settings, owner.request_timeout)
    answer = await Runner(source, connection, request.get("options") or {}, settings, here.clock).send_once(
        request
    )
    if answer.state != "found":
        raise LastingFault(answer.note)
