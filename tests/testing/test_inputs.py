"""What a test gives `run_sensor` in Airflow's place, and what it can read afterwards."""

from datetime import UTC, datetime, timedelta

import pendulum
import pytest
from airflow.decorators import task, task_group
from airflow.timetables.interval import CronDataIntervalTimetable

from airflow_deferral_provider._airflow import sdk
from airflow_deferral_provider._airflow.sdk import DAG, PokeReturnValue
from airflow_deferral_provider.sensors import CheckSensor, ExternalTaskSensor, FileSensor, TimeDeltaSensor
from airflow_deferral_provider.testing import FakeClock, FakeDag, SensorRun, run_sensor
from tests.support import fails, make, succeeds

DAY = datetime(2024, 1, 31, 5, tzinfo=UTC)
RUN_ID = "scheduled__2024-01-31T05:00:00+00:00"


def rendered(template, **options):
    with DAG(
        "sales", start_date=DAY, schedule=CronDataIntervalTimetable("0 6 * * *", "Europe/Berlin")
    ) as dag:
        dag.params["region"] = "eu"
        sensor = make(CheckSensor, check=lambda text: text, check_kwargs={"text": template})
    return succeeds(sensor, **options)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ ds }} {{ ds_nodash }}", "2024-01-31 20240131"),
        ("{{ ts }} {{ ts_nodash }}", "2024-01-31T05:00:00+00:00 20240131T050000"),
        ("{{ data_interval_start.isoformat() }}", "2024-01-31T05:00:00+00:00"),
        ("{{ data_interval_end.in_timezone('Europe/Berlin').isoformat() }}", "2024-02-01T06:00:00+01:00"),
        ("{{ macros.ds_add(ds, -1) }} {{ dag_run.logical_date | ds }}", "2024-01-30 2024-01-31"),
        ("{{ dag.dag_id }} {{ ti.dag_id }} {{ params.region }} {{ dag_run.conf }}", "sales sales eu {}"),
        ("{{ var.value.folder }} {{ conn.source.host }}", "inbox example.invalid"),
    ],
)
def test_a_logical_date_gives_the_usual_values(template, expected, monkeypatch, define):
    monkeypatch.setenv("AIRFLOW_VAR_FOLDER", "inbox")
    define({"conn_type": "http", "host": "example.invalid"})
    assert rendered(template, logical_date=DAY) == expected


@pytest.mark.parametrize(
    "options",
    [
        {"logical_date": "2024-01-31"},
        {"logical_date": pendulum.datetime(2024, 2, 1, tz="Europe/Berlin")},
        {"context": {"logical_date": DAY}},
        {"context": {"ds": "2024-01-31"}, "logical_date": "2020-01-01"},
        {"clock": FakeClock(DAY)},
    ],
)
def test_the_date_may_come_from_the_context_or_the_clock(options):
    assert rendered("{{ ds }}", **options) == "2024-01-31"


def test_a_sensor_outside_a_dag_has_a_data_interval_too():
    sensor = make(TimeDeltaSensor, delta=timedelta(hours=1))
    assert succeeds(sensor, logical_date=DAY) == "2024-01-31T06:00:00+00:00"


@pytest.fixture
def dag(tmp_path):
    @task
    def regions():
        return ["eu", "us"]

    @task.deferrable_sensor(timeout=3600)
    def loaded(region, table, ds=None):
        index = sdk.get_current_context()["ti"].map_index
        return PokeReturnValue((tmp_path / region).exists(), f"{table} {region} {ds} {index}")

    @task_group
    def per_region(region):
        loaded(region, "orders")

    with DAG("mapped", schedule=None) as dag:
        loaded.partial(table="orders").expand(region=regions())
        loaded.override(task_id="by_kwargs").expand_kwargs(regions())
        per_region.expand(region=regions())
        FileSensor.partial(task_id="file", deferrable=True).expand(filepath=regions())
    return dag


@pytest.mark.parametrize(
    ("task_id", "more"), [("loaded", {}), ("by_kwargs", {"table": "orders"}), ("per_region.loaded", {})]
)
def test_a_mapped_task_runs_for_the_item_that_it_is_given(dag, tmp_path, task_id, more):
    options = {"on_wait": (tmp_path / "us").touch, "clock": FakeClock(DAY)}
    run = run_sensor(dag.get_task(task_id), item={"region": "us", **more}, **options)
    assert (run.value, run.worker_runs) == ("orders us 2024-01-31 0", 2)


def test_so_does_a_mapped_class(dag, tmp_path, define):
    define({"conn_type": "fs", "extra": {"path": str(tmp_path)}}, "fs_default")
    options = {"on_wait": (tmp_path / "2024-01-31").touch, "clock": FakeClock(DAY)}
    found = succeeds(dag.get_task("file"), item={"filepath": "{{ ds }}"}, **options)
    assert found == [str(tmp_path / "2024-01-31")]


@pytest.mark.parametrize(
    ("task_id", "item", "message"),
    [
        ("loaded", None, "loaded is mapped. Pass the arguments of one instance"),
        ("per_region.loaded", None, "per_region.loaded is mapped"),
        ("loaded", {"regoin": "eu"}, "mapped over 'region', which item lacks"),
        ("per_region.loaded", {}, "mapped over 'region', which item lacks"),
        ("regions", {"region": "eu"}, "regions is not mapped"),
    ],
)
def test_an_item_that_does_not_fit_is_refused(dag, task_id, item, message):
    with pytest.raises(ValueError, match=message):
        run_sensor(dag.get_task(task_id), item=item)


def test_the_test_gives_what_earlier_tasks_have_returned():
    @task(multiple_outputs=True)
    def submit():
        return {}

    @task.deferrable_sensor
    def done(job, whole, ti=None):
        ti.xcom_push(key="own", value=1)
        ti.xcom_pull("submit").clear()  # Each pull gets a value of its own.
        pulled = [
            ti.xcom_pull("submit"),
            ti.xcom_pull("submit", key="own", default=0),
            ti.xcom_pull(key="own"),
        ]
        return PokeReturnValue(True, [job, whole, *pulled, *ti.xcom_pull(["submit"], key="id")])

    with DAG("chain", schedule=None) as dag:
        submitted = submit()
        done(submitted["id"], submitted)
    job = {"id": 7}
    assert succeeds(dag.get_task("done"), results={"submit": job}) == [7, job, job, 0, 1, 7]


def waiting_for_ingest(**arguments):
    return make(ExternalTaskSensor, external_dag_id="ingest", failed_states=["failed"], **arguments)


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ({}, "success"),
        ({"external_task_id": "load"}, {"load_0": "success", "load_1": "success"}),
        ({"external_task_group_id": "checks"}, {"checks.rows": "success"}),
        ({"external_task_group_id": "all"}, dict.fromkeys(["load_0", "load_1", "checks.rows"], "success")),
    ],
)
def test_the_test_gives_the_upstreams_runs_and_changes_them(mode, target, expected):
    ingest = FakeDag("ingest", groups={"all": ["load", "checks.rows"]})
    ingest.set_run(DAY, tasks={"load": ["success", "running"], "checks.rows": None})

    def finish():
        ingest.set_run(DAY, "success", tasks={"load": ["success"] * 2})
        ingest.set_run(DAY, tasks={"checks.rows": "success"})

    options = {"logical_date": DAY, "upstream": [FakeDag("another"), ingest], "on_wait": finish}
    run = run_sensor(waiting_for_ingest(**target, **mode), **options)
    assert (run.value, run.worker_runs) == ({RUN_ID: expected}, 1 if mode.get("mode") == "poke" else 2)


@pytest.mark.parametrize(
    ("tasks", "answer"),
    [({"a": "success"}, "b has not started"), ({"a": "success", "b": []}, "b is skipped")],
)
def test_a_run_has_every_task_of_its_groups(tasks, answer):
    ingest = FakeDag("ingest", groups={"both": ["a", "b"]})
    ingest.set_run(DAY, tasks=tasks)
    sensor = waiting_for_ingest(external_task_group_id="both", deferrable=True)
    assert SensorRun(sensor, logical_date=DAY, upstream=ingest).start().status["answer"] == answer


def test_a_wrong_date_gets_the_same_hint_as_on_airflow():
    ingest = FakeDag("ingest")
    ingest.set_run(DAY - timedelta(hours=7), "success")
    run = SensorRun(waiting_for_ingest(deferrable=True), logical_date=DAY, upstream=ingest).start()
    assert run.status["answer"].endswith("which execution_delta=timedelta(hours=7) would match")


def test_an_upstream_that_was_not_given_is_named():
    assert "pass upstream=FakeDag('ingest')" in fails(waiting_for_ingest(), upstream=FakeDag("another"))


@pytest.mark.parametrize("arguments", [{"state": "succeeded"}, {"tasks": {"load": ["succeeded"]}}])
def test_a_state_that_airflow_does_not_have_is_refused(arguments):
    with pytest.raises(ValueError, match="succeeded"):
        FakeDag("ingest").set_run(DAY, **arguments)


def test_the_status_and_the_xcoms_are_public(tmp_path):
    path, clock = tmp_path / "READY", FakeClock(DAY)
    sensor = make(CheckSensor, check=lambda: path.exists() and "v1", deferrable=True)
    run = SensorRun(sensor, clock=clock)
    assert (run.status, run.xcoms) == ({}, {})
    assert (run.start().status["deadline"], list(run.xcoms)) == (DAY.timestamp() + 60, ["deferral_state"])
    assert run.status["awaited"].startswith("the check ")
    path.touch()
    assert run.finish().xcoms["return_value"] == "v1"
