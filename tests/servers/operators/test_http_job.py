import asyncio
import json
import signal
import time
from contextlib import nullcontext
from datetime import timedelta
from threading import main_thread

import pytest

from airflow_deferral_provider._airflow import sdk, triggerer
from airflow_deferral_provider._airflow.sdk import (
    AirflowFailException,
    AirflowSensorTimeout,
    AirflowTaskTimeout,
)
from airflow_deferral_provider.operators import HttpJobOperator
from airflow_deferral_provider.testing import SensorRun, run_sensor
from dev.harness.process import free_port
from tests import backends
from tests.backends import job
from tests.support import answered, defer, fails, on, until, watch

pytestmark = on(backends.Http)
modes = pytest.mark.parametrize("deferrable", [False, True])


@pytest.fixture
def api(backend):
    server = backend.server
    server.reply("/jobs", 201, {"job": {"id": "a/b?"}})
    server.reply("/jobs/a/b?/cancel", 204)
    server.set_state = lambda state: server.reply("/jobs/a/b?", 200, {"state": state, "rows": 12})
    server.posts = lambda: [request.target for request in server.requests if request.method == "POST"]
    server.set_state("running")
    return server


@modes
def test_it_submits_waits_and_returns_the_final_body(backend, api, deferrable):
    run = run_sensor(job(backend, deferrable=deferrable), on_wait=lambda: api.set_state("done"))
    assert run.value == {"state": "done", "rows": 12}
    assert json.loads(api.requests[0].body) == {"day": "2"}
    assert (api.posts(), api.requests[1].target) == (["/jobs"], "/jobs/a%2Fb%3F")
    assert "rows" not in json.dumps(run.events)


def test_one_try_submits_one_job_whatever_resumes(backend, api):
    run = defer(job(backend))
    run.resume_without_event("Trigger timeout")
    with backend.proxy.failing("refuse"):
        run.resume_without_event("Trigger timeout")
    api.set_state("done")
    event = run.run_trigger()
    assert run.resume(event).state == run.resume(event).state == "success"
    run.xcoms.clear()
    assert isinstance(run.resume(event).error, AirflowFailException)
    assert api.posts() == ["/jobs"]


def test_the_idempotency_key_belongs_to_the_try(backend, api):
    for try_number in (1, 1, 2):
        run = SensorRun(job(backend, deferrable=True))
        run.ti.try_number = try_number
        run.start()
    first, again, retry = [r.headers["Idempotency-Key"] for r in api.requests if r.method == "POST"]
    assert first == again != retry


@pytest.mark.parametrize("reply", ["dropped", "silent", 504, "no id", "not JSON"])
def test_a_submit_whose_outcome_is_unknown_fails_without_retry(backend, api, reply, configure):
    configure(request_timeout=1)
    if reply == "dropped":
        api.handlers["/jobs"] = lambda request: None
    elif reply == "silent":
        backend.proxy.fail("hang")
    else:
        api.reply("/jobs", *{504: (504,), "no id": (200, {}), "not JSON": (200, "ok")}[reply])
    run = run_sensor(job(backend, soft_fail=True, silent_fail=True))
    assert isinstance(run.error, AirflowFailException)
    assert "may have been submitted" in str(run.error)
    assert len(api.posts()) <= 1


@modes
@pytest.mark.parametrize("obstacle", ["refused", "throttled"])
def test_a_submit_that_surely_did_not_arrive_is_repeated(backend, api, obstacle, deferrable, quick_rechecks):
    accept = api.handlers["/jobs"]
    api.reply("/jobs", 429)
    api.set_state("done")
    if obstacle == "refused":
        backend.redefine(port=free_port())
    mend = lambda: (backend.redefine(), api.handlers.update({"/jobs": accept}))  # noqa: E731
    assert run_sensor(job(backend, deferrable=deferrable), on_wait=mend).state == "success"


def test_a_refused_or_failed_job_may_be_retried_and_is_not_cancelled(backend, api):
    assert "'state': 'error'" in fails(job(backend, deferrable=True), on_wait=lambda: api.set_state("error"))
    api.reply("/jobs", 422)
    assert "422" in fails(job(backend))
    assert "not valid" in fails(job(backend, headers={"X": "a\nb"}))
    assert api.posts() == ["/jobs", "/jobs"]


@modes
def test_a_timeout_cancels_the_job(backend, api, deferrable):
    assert isinstance(
        run_sensor(job(backend, deferrable=deferrable, timeout=0.5)).error, AirflowSensorTimeout
    )
    assert api.posts() == ["/jobs", "/jobs/a%2Fb%3F/cancel"]


def test_execution_timeout_cancels_too_and_a_failed_cancel_is_announced(backend, api, logs):
    api.reply("/jobs/a/b?/cancel", 500)
    run = run_sensor(job(backend, deferrable=True, execution_timeout=timedelta(seconds=1)))
    assert isinstance(run.error, AirflowFailException)
    assert "may still be running" in logs.warnings[0]


async def test_a_triggerer_that_stops_cancels_nothing(backend, api):
    run = defer(job(backend))
    event = watch(run)
    await until(answered)
    event.cancel()
    await asyncio.gather(event, run.trigger().cleanup(), return_exceptions=True)
    assert api.posts() == ["/jobs"]


def test_reschedule_mode_is_refused(backend):
    with pytest.raises(ValueError, match="reschedule mode"):
        job(backend, mode="reschedule")


@pytest.mark.parametrize("afterwards", [404, 410, 200])
def test_a_final_status_that_can_be_read_only_once_counts(backend, api, afterwards, logs):
    run = defer(job(backend))
    api.set_state("done")
    event = run.run_trigger()
    api.reply("/jobs/a/b?", afterwards, {"state": "unknown"})
    assert (run.resume(event).state, run.value, api.posts()) == ("success", None, ["/jobs"])
    assert "is gone now" in logs.warnings[0]


@pytest.mark.parametrize("cancel_endpoint", [None, "jobs/{job_id}/cancel"])
@modes
def test_no_retry_submits_a_job_beside_one_that_may_be_running(backend, api, cancel_endpoint, deferrable):
    api.reply("/jobs/a/b?/cancel", 500)
    sensor = job(backend, cancel_endpoint=cancel_endpoint, deferrable=deferrable)
    run = run_sensor(sensor, on_wait=lambda: api.reply("/jobs/a/b?", 403))
    assert isinstance(run.error, AirflowFailException)
    assert "403 Forbidden. The task is not retried" in str(run.error)


def test_after_a_cancel_that_worked_the_task_may_be_retried(backend, api):
    assert "403" in fails(job(backend), on_wait=lambda: api.reply("/jobs/a/b?", 403))
    assert api.posts() == ["/jobs", "/jobs/a%2Fb%3F/cancel"]


def test_execution_timeout_during_the_submit_is_not_retried(backend, api, logs):
    def time_out(*_):
        raise AirflowTaskTimeout("Timeout")

    api.handlers["/jobs"] = lambda _: (
        signal.pthread_kill(main_thread().ident, signal.SIGUSR1) or time.sleep(1)
    )
    before = signal.signal(signal.SIGUSR1, time_out)
    try:
        run = run_sensor(job(backend))
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert isinstance(run.error, AirflowFailException)
    assert "stopped while submitting" in logs.warnings[0]
    assert api.requests[0].headers["Idempotency-Key"] in logs.at()[1]


@pytest.mark.parametrize("status", [204, 500])
def test_a_kill_in_place_of_a_resume_cancels_or_else_forbids_a_retry(backend, api, status, monkeypatch):
    api.reply("/jobs/a/b?/cancel", status)
    run = defer(job(backend))
    monkeypatch.setattr(sdk, "get_current_context", lambda: {"ti": run.ti})
    with pytest.raises(AirflowFailException) if status == 500 else nullcontext():
        run.sensor.on_kill()
    assert api.posts() == ["/jobs", "/jobs/a%2Fb%3F/cancel"]


@pytest.mark.parametrize(
    ("is_deferred", "in_try", "cancels"), [(False, 1, True), (True, 2, True), (True, 1, False)]
)
async def test_a_killed_trigger_cancels_unless_its_try_is_still_deferred(
    backend, api, is_deferred, in_try, cancels, monkeypatch
):
    """tests/e2e clears and marks a real task, and moves its trigger."""
    run = defer(job(backend))
    trigger = run.trigger()
    trigger.task_instance = run.ti
    current = json.loads(run.xcoms["deferral_state"]) | {"try_number": in_try}
    monkeypatch.setattr(triggerer, "state_of", lambda ti: "deferred" if is_deferred else None)
    monkeypatch.setattr(triggerer, "read_xcom", lambda ti, key: current)
    killing = asyncio.create_task(trigger.on_kill())
    while not killing.done():
        await asyncio.sleep(0.001)
        killing.cancel()  # as Airflow does, once a second
    assert api.posts() == ["/jobs"] + ["/jobs/a%2Fb%3F/cancel"] * cancels


def test_a_subclasses_poke_runs_before_the_submit_and_a_finished_job_is_not_cancelled(backend, api):
    class Late(HttpJobOperator):
        def poke(self, context):
            self.json = {"made": "late"}
            return super().poke(context)

        def execute(self, context):
            result = super().execute(context)
            self.on_kill()
            return result

    api.set_state("done")
    sensor = job(backend)
    sensor.__class__ = Late
    assert run_sensor(sensor).state == "success"
    assert (json.loads(api.requests[0].body), api.posts()) == ({"made": "late"}, ["/jobs"])


class Store(dict):
    """The task state store of Airflow 3.3. tests/e2e uses the real one."""

    set = dict.__setitem__
    delete = dict.__delitem__


def a_try(backend, store, number, max_tries=3):
    run = SensorRun(job(backend, deferrable=True), context={"task_state_store": store})
    run.ti.try_number, run.ti.max_tries = number, max_tries
    return run.start()


def test_a_retry_takes_up_the_job_of_a_worker_that_was_killed(backend, api):
    a_try(backend, store := Store(), 1)
    retry = a_try(backend, store, 2)
    api.set_state("done")
    assert (retry.finish().state, retry.xcoms["job_id"], api.posts()) == ("success", "a/b?", ["/jobs"])
    assert store == {}


@pytest.mark.parametrize("before", ["failed", "cancelled", "cleared"])
def test_otherwise_a_later_try_submits_a_new_job(backend, api, before):
    first = a_try(backend, store := Store(), 1)
    if before != "cleared":
        api.set_state("error") if before == "failed" else api.reply("/jobs/a/b?", 403)
        assert first.finish().state == "failed"
    a_try(backend, store, 2, max_tries=4 if before == "cleared" else 3)
    assert api.posts().count("/jobs") == 2


def test_a_retry_submits_nothing_if_the_worker_was_killed_during_the_submit(backend, api):
    store, at_the_kill, accept = Store(), Store(), api.handlers["/jobs"]
    api.handlers["/jobs"] = lambda request: at_the_kill.update(store) or accept(request)
    a_try(backend, store, 1)
    assert isinstance(a_try(backend, at_the_kill, 2).error, AirflowFailException)
    assert api.posts() == ["/jobs"]


@pytest.mark.parametrize("has_own_poke", [False, True])
@pytest.mark.parametrize("is_same_server", [False, True])
async def test_a_cleared_task_cancels_on_the_workers_server_whoever_pokes(
    backend, api, has_own_poke, is_same_server, monkeypatch
):
    class Own(HttpJobOperator):
        def poke(self, context):
            return super().poke(context)

    sensor = job(backend)
    sensor.__class__ = Own if has_own_poke else HttpJobOperator
    trigger = defer(sensor).trigger()
    monkeypatch.setattr(triggerer, "state_of", lambda ti: None)
    backend.redefine(**{} if is_same_server else {"port": api.port})
    await trigger.on_kill()
    assert api.posts() == ["/jobs"] + ["/jobs/a%2Fb%3F/cancel"] * is_same_server
