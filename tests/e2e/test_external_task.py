"""ExternalTaskSensor on a real metadata database, in this process."""

import asyncio
import pkgutil
import time
from datetime import timedelta
from functools import partial
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_deferral_provider._airflow.external_task import RUN_IDS_KEY, OfficialSensor
from airflow_deferral_provider._airflow.sdk import AirflowSensorTimeout, AirflowSkipException
from airflow_deferral_provider._airflow.upstream import upstream
from airflow_deferral_provider.sensors import ExternalTaskSensor
from airflow_deferral_provider.testing import FakeDag, run_sensor
from airflow_deferral_provider.testing._context import TaskInstance
from dev.harness.airflow import AIRFLOW_3
from tests.e2e.upstream import HOUR, NOON, RUNS, ingest_in
from tests.official import ends_as_in_poke_mode, triggers_of, unedited
from tests.servers.triggers.test_stored import RELEASES, deferred_as_stored
from tests.support import answered, defer, fails, make, succeeds, until, watch
from tests.versions import AIRFLOW

pytestmark = [pytest.mark.e2e, pytest.mark.timeout(400)]

CONTEXT = {"logical_date": NOON}
FAILING = {"failed_states": ["failed"]}
LOADS = {"external_task_group_id": "loads"}


@pytest.fixture(scope="module")
def database(e2e_postgres):
    with ingest_in(e2e_postgres) as ingest:
        yield ingest


@pytest.fixture
def ingest(database):
    database.reset()
    return database


def sensor(**arguments):
    return make(ExternalTaskSensor, **{"external_dag_id": "ingest", **arguments})


def once(**arguments):
    return run_sensor(sensor(timeout=0, **arguments), context=CONTEXT)


def at(*hours):
    return {"execution_date_fn": lambda date: [date + n * HOUR for n in hours]}


def outcome(kind, arguments, **options):
    task = make(kind, external_dag_id="ingest", timeout=0, **arguments)
    if kind is ExternalTaskSensor:
        error = run_sensor(task, context=CONTEXT, **options).error
    else:
        api = AIRFLOW_3 and pkgutil.resolve_name("airflow.sdk.execution_time.task_runner:RuntimeTaskInstance")
        calls = {
            name: getattr(api, name, None) for name in ("get_ti_count", "get_dr_count", "get_task_states")
        }
        ti, error = SimpleNamespace(**calls, xcom_push=lambda **_: None), None
        try:
            task.execute({**CONTEXT, "execution_date": NOON, "ti": ti})
        except Exception as raised:
            error = raised
    return type(error).__name__ if error else "success"


@st.composite
def scenes(draw):
    target = draw(st.sampled_from(["dag", "task", "tasks", "group"]))
    states = ["success", "failed", "running", "queued" if target == "dag" else "skipped"]
    likely = st.sampled_from([*states, "success", "success", "success", *[None] * (target != "dag")])
    names = ["extract", "finalise", "checks.rows", "checks.deep.sums"]
    world = {run: {name: draw(likely) for name in (["dag"] if target == "dag" else names)} for run in RUNS}
    lists = ["allowed_states", "skipped_states", "failed_states", None]
    roles = {state: draw(st.sampled_from(lists)) for state in states[1:]}
    roles["success"] = draw(st.sampled_from([lists[0]] * 5 + lists[1:3]))
    arguments = {name: [state for state in states if roles[state] == name] for name in lists[:3]}
    if not arguments["allowed_states"]:
        arguments = {}
    hours = draw(st.lists(st.sampled_from([0, 0, 1, 1, 2, 2, 3]), min_size=1, max_size=3, unique=True))
    arguments |= at(*hours) if len(hours) > 1 else {"execution_delta": -hours[0] * HOUR}
    arguments |= {
        "dag": {},
        "task": {"external_task_id": draw(st.sampled_from([*names, "unknown"]))},
        "tasks": {"external_task_ids": names[:2]},
        "group": {"external_task_group_id": "checks"},
    }[target]
    return world, arguments | {"soft_fail": draw(st.booleans())}


def test_outcomes_are_those_of_the_official_sensor_and_of_a_fake_dag(ingest):
    seen = set()

    @settings(max_examples=40)
    @given(scenes())
    def compare(scene):
        world, arguments = scene
        fake = FakeDag("ingest")
        for run_id, states in world.items():
            ingest.set_run(states["dag"], run_id) if "dag" in states else ingest.set(states, run_id)
            fake.set_run(RUNS[run_id], states.get("dag"), tasks=states, run_id=run_id)
        official = arguments
        if AIRFLOW_3 and "external_task_group_id" in arguments:
            # There it misses one failure in a group, but not one among the same tasks by name.
            names = ["checks.rows", "checks.deep.sums"]
            official = arguments | {"external_task_group_id": None, "external_task_ids": names}
        ours = outcome(ExternalTaskSensor, arguments)
        assert ours.replace("TaskGroup", "Task") == outcome(OfficialSensor, official)
        assert ours == outcome(ExternalTaskSensor, arguments, upstream=fake)
        seen.add(ours)

    compare()
    assert seen > {"success", AirflowSensorTimeout.__name__, AirflowSkipException.__name__}


@pytest.mark.parametrize(
    ("arguments", "states", "expected"),
    [
        ({"external_task_ids": ["extract", "finalise"]}, {"finalise": "failed"}, "finalise has failed"),
        ({"external_task_group_id": "checks"}, {"checks.deep.sums": "failed"}, "checks.deep.sums has failed"),
        ({"external_task_id": "load"}, {"load": ["success", "failed"]}, "load_1 has failed"),
        ({"external_task_id": "load"}, {"load": ["success"] * 2}, {"load_0": "success", "load_1": "success"}),
        ({"external_task_id": "load"}, {"load": ["success", "removed"]}, {"load_0": "success"}),
        ({"external_task_id": "load"}, {"load_0": "failed", "load": ["success"]}, {"load_0": "success"}),
        ({"external_task_id": "load_0"}, {"load": ["failed"], "load_0": "success"}, {"load_0": "success"}),
        (LOADS, {"load": ["failed"], "load_0": "success"}, "load[0] has failed"),
        (LOADS, {"load": ["success"], "load_0": "failed"}, ": load_0 has failed"),
        (LOADS, {"load": ["success"], "load_0": "success"}, {"load[0]": "success", "load_0": "success"}),
        ({"external_task_ids": ["load", "load_0"]}, {"load": ["failed"]}, "load[0] has failed"),
    ],
)
def test_every_mode_is_right_where_the_official_trigger_is_not(ingest, mode, arguments, states, expected):
    waiting = sensor(**arguments, **FAILING, **mode)
    run = run_sensor(waiting, context=CONTEXT, on_wait=lambda: ingest.set(states))
    if isinstance(expected, str):
        assert (run.state, expected in str(run.error)) == ("failed", True), run.error
    else:
        assert run.value == {"run0": expected}, run.error
    assert [event.get("error") for event in run.events] == [None] * ("deferrable" in mode)


@pytest.mark.parametrize(
    ("arguments", "state"),
    [
        ({**FAILING, "soft_fail": True}, "skipped"),
        ({"skipped_states": ["failed"]}, "skipped"),
        (FAILING, "failed"),
    ],
)
def test_a_failed_run_skips_or_fails(ingest, mode, arguments, state):
    run = run_sensor(sensor(**arguments, **mode), context=CONTEXT, on_wait=lambda: ingest.set_run("failed"))
    assert (run.state, "ingest has failed" in str(run.error)) == (state, True)


def test_it_returns_the_runs_and_keeps_their_ids_for_its_link(ingest, mode):
    ingest.set_run("failed", "run2")
    waiting = sensor(allowed_states=["success", "failed"], **at(0, 2, 0), **mode)
    run = run_sensor(waiting, context=CONTEXT, on_wait=lambda: ingest.set_run("success"))
    assert run.value == {"run0": "success", "run2": "failed"}
    assert not RUN_IDS_KEY or run.xcoms[RUN_IDS_KEY] == ["run0", "run2"]


async def test_a_task_that_is_cleared_before_the_worker_looks_is_awaited_again(ingest, quick_rechecks):
    run = defer(sensor(external_task_id="finalise"), context=CONTEXT)
    ingest.set({"finalise": "success"})
    event = await watch(run)
    ingest.set({"finalise": None})
    assert run.resume(event).state == "deferred"
    watching = watch(run)
    ingest.set({"finalise": "failed"})
    await until(lambda: watching.done() or "finalise has failed" in [answer.note for answer in answered()])
    ingest.set({"finalise": "success"})
    assert run.resume(await watching).value == {"run0": {"finalise": "success"}}


@pytest.mark.parametrize(
    ("arguments", "note"),
    [
        ({"external_task_id": "finalise"}, "finalise is running"),
        ({"external_task_ids": ["finalise", "extract"]}, "extract has not started; finalise is running"),
        ({"external_task_id": "load"}, "load_1 is up for retry"),
        ({"external_task_id": "typo"}, "the run of ingest has no task typo"),
        (
            {"external_task_id": "finalise", **at(0, 1)},
            "finalise of run0 is running; finalise of run1 has not started",
        ),
        ({}, "ingest is running"),
        (at(0, 1, 2), "of the runs of ingest, 3 running"),
        (
            at(0, 1, 4, 5),
            "no run of ingest at 2026-02-14 16:00 UTC, nor at 1 more of the 4 dates; "
            "the nearest is at 2026-02-14 14:00 UTC",
        ),
        (
            {"execution_delta": 7 * HOUR},
            "no run of ingest at 2026-02-14 05:00 UTC; the nearest is at 2026-02-14 12:00 UTC, "
            "which execution_delta=timedelta(0) would match",
        ),
        (
            {"execution_delta": -0.75 * HOUR},
            "no run of ingest at 2026-02-14 12:45 UTC; the nearest is at 2026-02-14 13:00 UTC, "
            "which execution_delta=-timedelta(hours=1) would match",
        ),
        (
            {"external_dag_id": "typo"},
            "no run of typo at 2026-02-14 12:00 UTC; no other run with a logical date has started either",
        ),
    ],
)
def test_the_log_and_a_timeout_say_what_it_sees(ingest, logs, arguments, note):
    ingest.set({"finalise": "running", "load": ["success", "up_for_retry"]})
    assert f"({note})" in str(once(**arguments).error)
    assert f"Not yet: {note}." in logs.at("INFO")


def test_a_run_that_has_not_started_does_not_spoil_the_hint(ingest):
    ingest.db.query("UPDATE dag_run SET state = 'queued', start_date = NULL WHERE run_id = 'run2'")
    hour = "13" if (3, 0) <= AIRFLOW < (3, 2) else "14"
    assert f"the nearest is at 2026-02-14 {hour}:00 UTC" in str(once(execution_delta=-5 * HOUR).error)
    assert once(allowed_states=["queued"], execution_delta=-2 * HOUR).value == {"run2": "queued"}


def test_the_delta_that_it_suggests_matches(ingest):
    ingest.set_run("success", "run2")
    context = {"logical_date": NOON + timedelta(days=1, minutes=30)}
    message = str(run_sensor(sensor(timeout=0), context=context).error)
    delta = eval(message.partition("execution_delta=")[2].partition(" would")[0])
    assert succeeds(sensor(execution_delta=delta), context=context) == {"run2": "success"}


def test_a_run_without_a_logical_date_goes_by_run_after(ingest):
    ingest.set_run("success", "run1")
    context = {"logical_date": None, "dag_run": SimpleNamespace(run_after=RUNS["run1"])}
    assert succeeds(sensor(), context=context) == {"run1": "success"}


def test_a_window_waits_for_each_run_in_it(ingest, mode):
    for run_id in ("run0", "run2"):
        ingest.set_run("success", run_id)
    waiting = sensor(external_schedule="@hourly", external_window=3 * HOUR, **mode)
    options = {
        "context": {"logical_date": NOON + 2.5 * HOUR},
        "on_wait": lambda: ingest.set_run("success", "run1"),
    }
    assert succeeds(waiting, **options) == dict.fromkeys(RUNS, "success")


@pytest.mark.parametrize("target", [{}, LOADS, {"external_task_id": "load"}])
def test_no_dates_select_nothing(ingest, target):
    assert once(**target, **FAILING, **at()).value == {}


def test_many_dates_and_names_fit_airflows_requests(ingest):
    assert "nor at 996 more of the 1000 dates" in str(once(external_task_id="load", **at(*range(1000))).error)
    names = [f"{'x' * 240}{n}" for n in range(300)]
    ingest.set({"load": "failed"})
    assert "load has failed" in str(once(external_task_ids=[*names, "load"], **FAILING).error)


def test_check_existence_fails_on_what_airflow_can_tell(ingest):
    missing = [
        ({"external_task_id": "typo"}, "has no task typo"),
        ({"external_task_group_id": "typo"}, "group typo"),
    ]
    if not (3, 0) <= AIRFLOW < (3, 2):
        missing.append(({"external_dag_id": "typo"}, "the DAG typo does not exist"))
    for arguments, message in missing:
        waiting = sensor(check_existence=True, soft_fail=True, **arguments)
        assert message in fails(waiting, context=CONTEXT, on_wait=pytest.fail)
    assert isinstance(once(check_existence=True, **LOADS).error, AirflowSensorTimeout)
    unknown_group = {"external_task_group_id": "typo", "execution_delta": HOUR}
    ours, theirs = (outcome(kind, unknown_group) for kind in (ExternalTaskSensor, OfficialSensor))
    assert (ours == "AirflowSensorTimeout") == (theirs == "AirflowSensorTimeout") == (not AIRFLOW_3)


async def test_waits_on_one_run_share_one_call_for_each_round(ingest, monkeypatch):
    from airflow_deferral_provider._backends.external_task import ExternalTaskSource

    rounds, look = [], ExternalTaskSource._check_in_thread

    def counted(source, conditions):
        before = len(ingest.calls)
        answers = look(source, conditions)
        rounds.append((len(conditions), len([call for call in ingest.calls[before:] if call != "SELECT 1"])))
        return answers

    names = ["extract", "finalise", "load", "checks.rows"]
    for waits in (
        [{"external_task_id": name} for name in names],
        [{"external_task_id": name, "execution_delta": HOUR} for name in names],
        [{**LOADS, "execution_delta": HOUR}, {"execution_delta": HOUR}],
        [{}, FAILING],
    ):
        runs = [defer(sensor(**arguments), context=CONTEXT) for arguments in waits]
        with monkeypatch.context() as patch:
            patch.setattr(ExternalTaskSource, "_check_in_thread", counted)
            rounds.clear()
            watching = [watch(run) for run in runs]
            await until(lambda runs=runs: [size for size, _ in rounds].count(len(runs)) >= 4)
        assert [calls for size, calls in rounds if size == len(runs)][2:4] == [1, 1]
        for task in watching:
            task.cancel()
        await asyncio.gather(*watching, return_exceptions=True)


def test_an_outage_of_the_database_is_waited_out(ingest, logs, mode):
    name, admin = ingest.db.database, ingest.db.postgres.execute
    ingest.set_run("success")
    upstream("ingest").count_runs([NOON])
    admin(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    try:
        admin("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s", [name])
        back = {"on_wait": lambda: admin(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")}
        assert succeeds(sensor(**mode), context=CONTEXT, **back) == {"run0": "success"}
    finally:
        admin(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    assert "gives no answer" in logs.warnings[0]


@pytest.mark.parametrize("wait", [wait for release in RELEASES for wait in release.get("waits_on_dags", ())])
def test_a_stored_wait_resumes(ingest, wall_clock, wait):
    wall_clock.advance(wait["at"] - time.time())
    run = deferred_as_stored(sensor(external_task_id="finalise", deferrable=True), wait)
    run.context = CONTEXT
    ingest.set({"finalise": "success"})
    assert (run.finish().value, run.worker_runs) == ({"run0": {"finalise": "success"}}, 1)
    assert run.events == [wait["found"]]


def test_a_direct_poke_works_as_in_users_own_tests(ingest):
    waiting = sensor()
    assert not waiting.poke(CONTEXT)
    ingest.set_run("success")
    assert waiting.poke(CONTEXT)
    assert waiting.external_dates_filter == "2026-02-14T12:00:00+00:00"


@st.composite
def histories(draw):
    """Each step sets some states. `load` is a mapped task."""
    _, arguments = draw(scenes())
    if arguments.keys().isdisjoint(["external_task_id", "external_task_ids", "external_task_group_id"]):
        changes = st.fixed_dictionaries({"dag": st.sampled_from(["success"] * 3 + ["failed", "queued"])})
    else:
        state = st.sampled_from(["success"] * 4 + ["failed", "skipped", "running"])
        names = ["extract", "finalise", "checks.rows", "checks.deep.sums"]
        tasks = dict.fromkeys(names, state) | {"load": st.lists(state, min_size=1, max_size=3)}
        changes = st.fixed_dictionaries(tasks)
        if "external_task_id" in arguments and draw(st.booleans()):
            arguments["external_task_id"] = "load"
    step = st.fixed_dictionaries(dict.fromkeys(RUNS, changes))
    return arguments | {"check_existence": draw(st.booleans())}, draw(st.lists(step, min_size=1, max_size=3))


@pytest.mark.exhaustive
def test_an_adopted_official_sensor_ends_as_it_does_in_poke_mode(ingest, configure, monkeypatch):
    configure(adopt_sensors="*")
    if AIRFLOW_3:
        api = pkgutil.resolve_name("airflow.sdk.execution_time.task_runner:RuntimeTaskInstance")
        for name in ("get_ti_count", "get_dr_count", "get_task_states"):
            monkeypatch.setattr(TaskInstance, name, staticmethod(getattr(api, name)), raising=False)
    seen = set()

    def apply(step):
        for run_id, states in step.items():
            ingest.set_run(states["dag"], run_id) if "dag" in states else ingest.set(states, run_id)

    @settings(max_examples=40)
    @given(histories())
    def compare(history):
        arguments, steps = history
        sensor = unedited("ExternalTaskSensor", external_dag_id="ingest", **arguments)
        steps = [ingest.reset, *(partial(apply, step) for step in steps)]
        ending, run = ends_as_in_poke_mode(sensor, steps, logical_date=NOON)
        assert set(triggers_of(run)[:3]) <= {
            "ExternalTaskTrigger"
        }  # after three wakes in vain, a helper pokes
        seen.add((ending.state, bool(run.triggers)))

    compare()
    assert seen >= {("success", True), ("failed", True), ("skipped", True)}
