"""Waits on one connection do not starve each other. Progress is counted in checks, and not in seconds."""

import asyncio
import itertools
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from airflow_deferral_provider._backends.file import FileSource, paths
from airflow_deferral_provider._checks import blocking, hung_calls
from airflow_deferral_provider._checks.time_limit import TimeLimit
from airflow_deferral_provider._triggerer.scheduler import Scheduler
from airflow_deferral_provider.sensors import CheckSensor
from airflow_deferral_provider.sources import Answer, PassingFault, Source
from airflow_deferral_provider.triggers.conditions import trigger_for
from tests import backends, checks
from tests.support import answered, defer, fails, first_event, make, on, until, watch


def watch_at_once(sensor):
    """Without the worker's poke, which would hang too."""
    source = blocking.find_source(sensor.source_class)
    condition = {name: value for name, value in sensor.condition().items() if name != "view"}
    trigger = trigger_for(source, condition=condition, poke_interval=0.1, outage_since=2**32)
    return asyncio.create_task(first_event(trigger))


def entries():
    return [entry for group in Scheduler.current().groups.values() for entry in group.entries.values()]


def faulted():
    return sum(entry.faults > 0 for entry in entries())


@on(backends.PostgresSql)
async def test_waits_on_a_locked_table_leave_room_for_one_on_another(backend, configure):
    configure(request_timeout=2)
    locked = f"{backend.name}_locked"
    backend.execute(f"CREATE TABLE {locked} (job text)")
    statements = [f"SELECT 1 FROM {locked} WHERE job = '{'x' * n}'" for n in range(30)]
    stuck = [watch_at_once(backend.sensor(sql=sql, parameters=None)) for sql in statements]
    event = watch_at_once(backend.sensor())
    await until(lambda: len(answered()) == 31)
    with closing(backend.server.connect()) as connection, connection.cursor() as cursor:
        cursor.execute(f"BEGIN; LOCK TABLE {locked}")
        await until(lambda: len(backend.execute("SELECT 1 FROM pg_locks WHERE NOT granted")) == 3)
        backend.arrive()
        assert (await event)["status"] == "found"
        assert faulted() <= 6  # three time out together, so that is two request_timeouts on a busy machine
    assert not any(task.done() for task in stuck)


@on(backends.Http)
@pytest.mark.parametrize("status", [429, 503])
async def test_a_throttled_endpoint_slows_only_its_own_waits(backend, status):
    def requests(path):
        return sum(request.target.startswith(path) for request in backend.server.requests)

    backend.server.reply("/api/v1/busy", status)
    busy = [backend.sensor(endpoint="api/v1/busy", request_params={"n": n}) for n in range(120)]
    stuck = [watch_at_once(sensor) for sensor in busy]
    event = watch_at_once(backend.sensor(endpoint="api/v1/ready"))
    [group] = await until_there(lambda: list(Scheduler.current().groups.values()))
    limits = await until_there(
        lambda: group.backend._runner and group.backend._runner.limits.throttles._limits
    )
    await until(
        lambda: any(
            limit._lowered_to < 5 for limit in group.backend._runner.limits.throttles._limits.values()
        )
    )
    busy_before, ready_before = requests("/api/v1/busy"), requests("/api/v1/ready")
    await until(lambda: requests("/api/v1/ready") >= ready_before + 10)
    assert requests("/api/v1/busy") < busy_before + 120
    assert {lane.name for lane in limits} == {"busy"}
    backend.server.reply("/api/v1/ready", 200)
    assert (await event)["status"] == "found"
    assert not any(task.done() for task in stuck)


async def until_there(get):
    await until(get)
    return get()


class Gate(Source):
    """A condition whose name is in `closed` hangs in a thread."""

    closed = ()

    async def check(self, condition):
        return await self.in_thread(self.look, condition["name"])

    def look(self, name):
        self.calls.append(name)
        if name in self.closed:
            self.opened.wait()
        return Answer.found(name)


@pytest.fixture
async def gate(configure, monkeypatch):
    configure(request_timeout=0.05)
    times = itertools.count()  # each check begins a second after the one before
    monkeypatch.setattr(
        "airflow_deferral_provider._checks.runner.Batch",
        lambda *given: hung_calls.Batch(*given[:2], next(times)),
    )
    runner = blocking.runner_for(Gate, None, {})
    runner.source.calls, runner.source.opened = [], threading.Event()
    yield runner
    runner.source.opened.set()
    await runner.close()


async def test_retries_of_a_hung_call_take_ever_fewer_threads_and_go_on_once_it_returns(gate):
    gate.source.closed = ["hung"]
    for _ in range(200):
        [outcome] = await gate.check([{"name": "hung"}])
        assert isinstance(outcome, PassingFault)
    await until(lambda: len(gate.source.calls) == len([0, 1, 3, 9, 27, 81]))
    gate.source.opened.set()
    await until(lambda: not gate.limits.hung._calls)
    gate.limits.time = TimeLimit(60)
    assert await gate.check([{"name": "hung"}]) == [Answer.found("hung")]


async def test_hung_calls_leave_their_neighbours_threads_and_have_a_limit(gate):
    gate.source.closed = names = [str(n) for n in range(hung_calls.MAX_HUNG)]
    await asyncio.gather(*(gate.check([{"name": name}], "bad") for name in names))
    gate.limits.time = TimeLimit(60)
    assert await gate.check([{"name": "fine"}], "good") == [Answer.found("fine")]
    *refusals, retry = [await gate.check([{"name": "one more"}], "bad") for _ in range(65, 3 * 63 + 1)]
    assert all("no more are started" in str(refusal) for refusal in refusals)
    assert retry == [Answer.found("one more")]


async def test_calls_beyond_the_number_of_threads_wait_for_one(gate):
    gate.source.closed = ["held"]
    calls = asyncio.gather(*(gate.source.in_thread(gate.source.look, "held") for _ in range(100)))
    await until(lambda: len(gate.source.calls) == 24)
    gate.source.opened.set()
    assert await calls == [Answer.found("held")] * 100
    assert gate._threads._started <= 24


@on(backends.File)
async def test_a_path_that_hangs_leaves_its_batch(backend, configure, monkeypatch):
    configure(request_timeout=0.5)
    files_at, mounted = paths.Walk.files_at, threading.Event()

    def on_a_dead_mount(walk, path, **options):
        if path.endswith("dead.csv"):
            mounted.wait()
        return files_at(walk, path, **options)

    monkeypatch.setattr(paths.Walk, "files_at", on_a_dead_mount)
    backend.put("dead.csv")
    backend.arrive()
    hung, event = watch_at_once(backend.sensor(filepath="dead.csv")), watch_at_once(backend.sensor())
    assert (await event)["status"] == "found"
    assert not hung.done()
    mounted.set()
    assert (await hung)["status"] == "found"


@on(backends.File)
async def test_a_walk_stops_when_nobody_awaits_it(backend, configure):
    configure(request_timeout=0.2)
    for depth in range(35):  # no circle, and yet billions of paths
        (backend.folder / str(depth)).mkdir()
        for name in "ab":
            (backend.folder / str(depth) / name).symlink_to(f"../{depth + 1}")
    condition = backend.sensor(filepath="0/**/*.csv", recursive=True).condition()
    runner = blocking.runner_for(FileSource, blocking.look_up(condition["conn_id"]), condition)
    await runner.open()
    [outcome] = await runner.check([condition])
    assert "request_timeout" in str(outcome)
    await until(lambda: not runner.limits.hung._calls)
    await runner.close()


@on(backends.File, backends.Custom)
async def test_a_wait_starts_though_another_trigger_has_filled_the_default_executor(backend):
    run, loop, released = defer(backend.sensor()), asyncio.get_running_loop(), threading.Event()
    loop.set_default_executor(ThreadPoolExecutor(1))
    loop.run_in_executor(None, released.wait)
    backend.arrive()
    try:
        assert (await asyncio.wait_for(watch(run), 60))["status"] == "found"
    finally:
        released.set()


def test_an_async_check_that_hangs_in_a_thread_does_not_hold_its_worker(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    arguments = {"check": checks.read_async, "check_kwargs": {"path": str(pipe)}}
    assert "request_timeout" in fails(make(CheckSensor, **arguments, timeout=0, request_timeout=0.2))
    pipe.write_text("")  # lets the thread go
