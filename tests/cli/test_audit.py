import itertools
import json
import random
import re
import sys
import textwrap
import zipfile
from pathlib import Path

import pytest
from airflow import settings

from airflow_deferral_provider._adoption.antichain import heaviest
from airflow_deferral_provider.cli import main
from tests.versions import AIRFLOW, STANDARD

HEADER = f"""\
from datetime import UTC, date, datetime, time, timedelta
from airflow.decorators import task, task_group
from airflow_deferral_provider._airflow.sdk import DAG, BaseOperator, BaseSensorOperator
from airflow.providers.common.sql.sensors.sql import SqlSensor as OfficialSql
from airflow.providers.http.sensors.http import HttpSensor as OfficialHttp
from {STANDARD}.operators.empty import EmptyOperator
from {STANDARD}.operators.trigger_dagrun import TriggerDagRunOperator
from {STANDARD}.sensors.date_time import DateTimeSensorAsync
from {STANDARD}.sensors.external_task import ExternalTaskSensor as OfficialExternal
from {STANDARD}.sensors.filesystem import FileSensor as OfficialFile
from {STANDARD}.sensors.python import PythonSensor
from airflow_deferral_provider.operators import HttpJobOperator
from airflow_deferral_provider.sensors import *
OK = dict(timeout=600, deferrable=True)
def poker(name, **more): return PythonSensor(task_id=name, python_callable=bool, timeout=600, **more)
"""


def dag(body, arguments="schedule=None", name="d"):
    body = textwrap.indent(textwrap.dedent(body), "    ")
    return f"with DAG({name!r}, start_date=datetime(2024, 1, 1, tzinfo=UTC), {arguments}):\n{body}\n"


@pytest.fixture
def audit(tmp_path, capsys):
    def audit(code=None, *options):
        if code:
            (tmp_path / "dag.py").write_text(HEADER + code)
        status = main(["audit", str(tmp_path), "--json", *options])
        return {"status": status, **json.loads(capsys.readouterr().out)}

    return audit


@pytest.fixture
def found(audit):
    def found(code, *options, rule=None):
        report = audit(code, *options)
        assert report["import_errors"] == report["unjudged"] == []
        return [each for each in report["findings"] if rule in (None, each["rule"])]

    return found


def sql(query):
    return f'SqlSensor(task_id="t", conn_id="db", sql={query!r}, **OK)'


def key(value, more="**OK"):
    return f'S3KeySensor(task_id="t", bucket_key={value}, {more})'


JOB = 'HttpJobOperator(task_id="t", submit_endpoint="a", success_when="b", timeout=60, deferrable={})'
HTTP = 'OfficialHttp(task_id="t", endpoint="a", {}, **OK)'
TRIGGER = 'TriggerDagRunOperator(task_id="t", trigger_dag_id="a", {})'
KEY = '"s3://b/k"'


@pytest.mark.parametrize(
    ("body", "rules"),
    [
        (key(KEY), ""),
        (key(KEY, "timeout=60"), "holds-slot"),
        (key(KEY, "mode='reschedule', timeout=60"), "could-defer"),
        (key(KEY, "mode='reschedule', **OK"), ""),
        (key(KEY, "deferrable=True"), "no-timeout"),
        (key(KEY, "deferrable=True, timeout=timedelta(days=7)"), ""),
        (key(KEY, "deferrable=True, execution_timeout=timedelta(hours=1)"), ""),
        (key(KEY, "mode='reschedule', execution_timeout=timedelta(hours=1)"), "could-defer no-timeout"),
        (key(KEY, "poke_interval=5, **OK"), ""),
        (key(KEY, "poke_interval=5, timeout=60"), "fast-poll holds-slot"),
        (HTTP.format("poke_interval=5"), "fast-poll"),
        (HTTP.format("poke_interval=5, exponential_backoff=True"), ""),
        (key(KEY, "soft_fail=True, **OK"), "soft-fail"),
        (HTTP.format("method='GET'"), ""),
        (HTTP.format("response_check=bool"), "holds-slot"),
        (
            'OfficialSql(task_id="t", conn_id="c", sql="SELECT 1", success=bool, default_args=OK)',
            "holds-slot",
        ),
        ('DateTimeSensorAsync(task_id="t", target_time="{{ ts }}", soft_fail=True)', ""),
        ('FileSensor(task_id="t", filepath="/a", poke_interval=1, **OK)', ""),
        ('OfficialFile(task_id="t", filepath="/a", poke_interval=1, **OK)', "local-file"),
        ('FileSensor(task_id="t", filepath="/a", timeout=60)', "holds-slot"),
        ("deferrable(PythonSensor)(task_id='t', python_callable=bool, timeout=60)", ""),
        ("task.deferrable_sensor(timeout=60)(lambda x: x).override(task_id='t').expand(x=[1, 2])", ""),
        ("task.deferrable_sensor(lambda: 1, task_id='t', timeout=60, run_as_user='etl')()", "falls-back"),
        ("CheckSensor(task_id='t', check=bool, run_as_user='etl', **OK)", "falls-back"),
        (key(KEY, "run_as_user='etl', **OK"), ""),
        (JOB.format(False), "could-defer"),
        (JOB.format(True), ""),
        (TRIGGER.format("wait_for_completion=True"), "could-defer"),
        (TRIGGER.format("wait_for_completion=True, deferrable=True"), ""),
        (TRIGGER.format(""), ""),
        ('S3KeySensor.partial(task_id="t", **OK).expand(bucket_key=["s3://b/k"])', ""),
        (
            'S3KeySensor.partial(task_id="t").expand_kwargs(EmptyOperator(task_id="e").output)',
            "holds-slot no-timeout",
        ),
        ("task.sensor(timeout=60)(lambda x: x).override(task_id='t').expand(x=[1, 2])", "holds-slot"),
        (sql("SELECT count(*) FROM events"), "costly-sql"),
        (sql("SELECT count(*) FROM `p.d.events` LIMIT 1 -- where next?"), "costly-sql"),
        (sql("SELECT count(*) FROM events WHERE day = '{{ ds }}'"), ""),
        (sql("SELECT count(*) FROM events_{{ ds_nodash }}"), ""),
        (sql("SELECT count(*) FROM events {{ params.filter }}"), ""),
        (sql("SELECT 1 FROM events LIMIT 1"), ""),
        (sql("SELECT EXISTS (SELECT 1 FROM events)"), ""),
        (sql("SELECT is_ready()"), ""),
        (sql("not ( sql '"), ""),
        (sql("SELECT 1 FROM events WHERE day = CURRENT_DATE - 1"), "wall-clock"),
        (sql("SELECT 1 FROM events WHERE at > now() - interval '1 hour'"), ""),
        (key('"s3://b/{{ macros.datetime.now().date() }}"'), "wall-clock"),
        (key('f"s3://b/{datetime.now():%F}"'), "wall-clock"),
        ("day = date.today() - timedelta(1)\nname = f's3://b/{day}'\n" + key("name"), "wall-clock"),
        ("def day(): return str(date.today())\n" + key("'s3://b/' + day()"), "wall-clock"),
        (f"def make(name): {key('name')}\nmake(f's3://b/{{date.today()}}')", "wall-clock"),
        (f"name = date.today()\ndef make(name): {key('name')}\nmake({KEY})", ""),
        (key('"s3://b/{{ ds }}"', "newer_than=datetime.now(UTC), **OK"), ""),
    ],
)
def test_rules_on_one_task(found, body, rules):
    assert sorted(each["rule"] for each in found(dag(body))) == rules.split()


def test_deferrable_from_default_args_counts_only_where_it_works(found):
    code = dag(f"poker('p')\n{key(KEY, 'timeout=60')}", "schedule=None, default_args={'deferrable': True}")
    [finding] = found(code)
    assert finding["task"] == "p"
    assert "ignores deferrable=True" in finding["message"]


def test_default_deferrable(found, configure):
    configure("operators", default_deferrable=True)
    assert [each["task"] for each in found(dag(f"poker('p')\n{key(KEY, 'timeout=60')}"))] == ["p"]


def test_custom_sensors_are_judged_by_their_code(found):
    code = """
    class Idle(BaseSensorOperator):
        deferrable = True
    class Always(OfficialHttp):
        def execute(self, context): self.defer(trigger=None, method_name="x")
    class Polite(BaseSensorOperator):
        def __init__(self, **kwargs): super().__init__(mode="reschedule", **kwargs)
    Idle(task_id="idle", timeout=600)
    Always(task_id="always", endpoint="a", timeout=600)
    Polite.partial(task_id="polite", timeout=600).expand(soft_fail=[False])
    """
    idle, polite = found(dag(code))
    assert (idle["task"], idle["rule"]) == ("idle", "holds-slot")
    assert "every 60 s: up to 11 starts" in polite["message"]


def test_the_line_is_where_the_task_is_built(found):
    code = dag("""
    class Mine(PythonSensor):
        def __init__(self, **kwargs):
            super().__init__(python_callable=bool, timeout=60, **kwargs)
    def factory():
        return Mine(task_id="factory")  # factory
    factory()
    for name in ["loop"]:
        Mine(  # loop
            task_id=name,
        )
    @task.sensor(timeout=60)
    def decorated(): ...
    decorated()  # decorated
    mapped = PythonSensor.partial(  # mapped
        task_id="mapped", python_callable=bool, timeout=60
    ).expand(op_args=[[1]])
    EmptyOperator(task_id="e") >> mapped
    """)
    lines = (HEADER + code).splitlines()
    marks = {each["task"]: lines[each["line"] - 1].partition("# ")[2] for each in found(code)}
    assert marks == {name: name for name in ("factory", "loop", "decorated", "mapped")}


MAPPED = "PythonSensor.partial(task_id='m', python_callable=bool, {}).expand(op_args={})"
IN_THE_POOL = "task(lambda: 1).override(task_id='load', pool='p')()"
BRANCH = "task.branch(lambda: 'a').override(task_id='pick')()"


@pytest.mark.parametrize(
    ("body", "options", "limit"),
    [
        ("[poker(n) for n in 'abc']", [], "max_active_tasks (3)"),
        ("[poker(n) for n in 'ab']", [], None),
        ("poker('a') >> EmptyOperator(task_id='e') >> [poker('b'), poker('c')]", [], None),
        ("poker('a') >> poker('b') >> poker('c'); poker('d'); poker('e')", [], "max_active_tasks (3)"),
        ("[poker(n, mode='reschedule') for n in 'abc']", [], None),
        (f"{BRANCH} >> [poker(n) for n in 'abc']", [], None),
        (f"{BRANCH} >> EmptyOperator(task_id='e') >> [poker(n) for n in 'abc']", [], "max_active_tasks (3)"),
        (MAPPED.format("", "[[1], [2], [3]]"), [], "max_active_tasks (3)"),
        (MAPPED.format("max_active_tis_per_dag=2", "[[1], [2], [3]]"), [], None),
        (MAPPED.format("", "EmptyOperator(task_id='e').output"), [], None),
        ("@task_group\ndef g(x): poker('a')\ng.expand(x=[1, 2, 3])", [], "max_active_tasks (3)"),
        ("[poker(n, pool='p') for n in 'abc']", [], None),
        ("[poker(n, pool='p') for n in 'abc']", ["--pool", "p=2"], None),
        (f"[poker(n, pool='p') for n in 'abc']; {IN_THE_POOL}", ["--pool", "p=2"], "the pool p (2 slots)"),
        ("[poker(n, pool_slots=64) for n in 'ab']", [], "the pool default_pool (128 slots)"),
    ],
)
def test_deadlock(found, body, options, limit):
    findings = found(dag(body, "schedule=None, max_active_tasks=3"), *options, rule="deadlock")
    assert [each["message"].partition(" fill ")[2] for each in findings] == ([f"{limit}."] if limit else [])


@pytest.mark.parametrize(("other", "count"), [("0 0 * * *", 1), ("0 6 * * *", 0)])
def test_dags_on_one_schedule_share_parallelism(found, configure, other, count):
    configure("core", parallelism=2)
    code = dag("poker('a')", "schedule='@daily'") + dag("poker('a')", f"schedule={other!r}", "e")
    assert len(found(code, rule="deadlock")) == count


def test_the_heaviest_antichain_against_brute_force():
    rng = random.Random(1)
    for _ in range(200):
        weights = {name: rng.randint(0, 4) for name in "abcdefg"}
        after = {}
        for name in reversed(weights):
            after[name] = {far for near in after if rng.random() < 0.3 for far in (near, *after[near])}
        subsets = [set(names) for n in range(8) for names in itertools.combinations(weights, n)]
        free = [names for names in subsets if not any(after[name] & names for name in names)]
        result = set(heaviest(weights, after))
        assert result in free
        assert sum(map(weights.get, result)) == max(sum(map(weights.get, names)) for names in free)


@pytest.mark.parametrize(
    ("theirs", "ours", "arguments", "expected"),
    [
        ("'0 2 * * *'", "'0 2 * * *'", "external_task_id='load'", None),
        ("'0 2 * * *'", "'0 2 * * *'", "external_task_id='loads'", "perhaps to load."),
        ("'0 2 * * *'", "'0 2 * * *'", "external_task_id='{{ params.t }}'", None),
        ("'0 2 * * *'", "'0 2 * * *'", "external_task_group_id='g'", "no task group g"),
        (
            "'0 2 * * *'",
            "'30 5 * * *'",
            "execution_delta=timedelta(hours=3)",
            "timedelta(hours=3, minutes=30)",
        ),
        ("'0 2 * * *'", "'30 5 * * *'", "execution_delta=timedelta(hours=27.5)", None),
        ("'0 2 * * *'", "'30 5 * * *'", "execution_date_fn=lambda day: day", None),
        ("'@daily'", "'@hourly'", "", "execution_date_fn"),
        ("'@daily'", "'@hourly'", "soft_fail=True", None),
        ("'@hourly'", "'@daily'", "", None),
        ("None", "'@daily'", "", None),
        ("timedelta(days=1), catchup=True", "'0 1 * * *'", "", "timedelta(hours=1)"),
    ],
)
@pytest.mark.parametrize("kind", ["OfficialExternal", "ExternalTaskSensor"])
def test_never_matches(found, kind, theirs, ours, arguments, expected):
    code = dag("EmptyOperator(task_id='load')", f"schedule={theirs}", "up")
    code += dag(f"{kind}(task_id='t', external_dag_id='up', {arguments})", f"schedule={ours}")
    texts = [each["message"] + each["cure"] for each in found(code, rule="never-matches")]
    assert [expected in text and "asset" in text for text in texts if expected] == [True] * len(texts)
    assert len(texts) == bool(expected)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("'0 2 * * *'", []),
        ("'0 3 * * *'", ["03:00 UTC, and up has none."]),
        ("'0 2,3 * * *', external_window=timedelta(1)", ["03:00 UTC, and up has none."]),
    ],
)
def test_external_schedule_must_be_the_upstreams(found, schedule, expected):
    code = dag("EmptyOperator(task_id='load')", "schedule='0 2 * * *'", "up")
    code += dag(
        f"ExternalTaskSensor(task_id='t', external_dag_id='up', external_schedule={schedule}, **OK)",
        "schedule='@daily'",
    )
    assert [each["message"][-27:] for each in found(code)] == expected


UPSTREAM = """
EmptyOperator(task_id='a'); EmptyOperator(task_id='b')
task(lambda x: x).override(task_id='mapped').expand(x=[1, 2])
@task_group
def g(x): EmptyOperator(task_id='c')
g.expand(x=[1, 2])
"""


@pytest.mark.parametrize(
    ("arguments", "on_2", "on_3"),
    [
        ("external_task_ids=['a', 'b']", None, None),
        ("external_task_id='a', failed_states=['failed']", "ignores failed_states", None),
        ("external_task_id='a', timeout=60", "ignores timeout", None),
        ("external_task_ids=['a', 'b'], failed_states=['failed']", "ignores", "once all of its tasks"),
        ("external_task_group_id='g', skipped_states=['skipped']", "ignores", "every task of the group"),
        ("external_task_id='mapped'", "mapped task mapped", "mapped task mapped"),
        ("external_task_id='g.c'", "mapped task g.c", "mapped task g.c"),
    ],
)
def test_the_official_sensor_is_an_error_where_deferring_makes_it_wrong(found, arguments, on_2, on_3):
    calls = [("OfficialExternal", True), ("OfficialExternal", False), ("ExternalTaskSensor", True)]
    body = "\n".join(
        f"{kind}(task_id='t{n}', external_dag_id='up', deferrable={deferrable}, {arguments})"
        for n, (kind, deferrable) in enumerate(calls)
    )
    findings = found(dag(UPSTREAM, name="up") + dag(body))
    expected = on_3 if AIRFLOW >= (3, 0) else on_2
    errors = [
        (each["task"], each["rule"], expected in each["message"])
        for each in findings
        if each["level"] == "error"
    ]
    assert errors == [("t0", "wrong-when-deferred", True)] * bool(expected)
    [holding] = [each for each in findings if each["rule"] == "holds-slot"]
    assert "deferrable(ExternalTaskSensor)" in holding["cure"]


def test_never_matches_says_which_run_does_not_exist(found):
    code = dag("EmptyOperator(task_id='load')", "schedule='0 2 * * *'", "up")
    code += dag("ExternalTaskSensor(task_id='t', external_dag_id='up', **OK)", "schedule='0 15 * * *'")
    [finding] = found(code)
    assert re.search(
        r"up has no run at (\S+) 15:00 UTC, .* before that is at \1 02:00 UTC", finding["message"]
    )


def test_an_upstream_outside_the_folder_is_no_finding_and_a_similar_name_no_cure(audit):
    code = dag("EmptyOperator(task_id='load')", name="sales_v2")
    report = audit(code + dag("ExternalTaskSensor(task_id='t', external_dag_id='sales_v1', **OK)"))
    assert (report["status"], report["findings"]) == (0, [])
    assert [(each["task"], "sales_v1" in each["reason"]) for each in report["unjudged"]] == [("t", True)]
    assert "sales_v2" not in json.dumps(report)


def test_our_own_examples_draw_no_finding(capsys):
    status = main(["audit", str(Path(__file__).parents[2] / "docs/examples"), "--json"])
    report = json.loads(capsys.readouterr().out)
    assert (status, report["findings"], report["dags"] > 10) == (0, [], True)


def test_counts_come_first_and_equal_findings_are_shown_once(tmp_path, capsys):
    code = dag("[poker(f'p{n}') for n in range(3)]") + dag(key(KEY, "timeout=60"), name="e")
    (tmp_path / "dag.py").write_text(HEADER + code)

    def lines(*options):
        assert main(["audit", str(tmp_path), *options]) == 1
        return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines() if line.strip()]

    def tasks(lines):
        return [re.search(r" (\w\.\w+.*?) \w+Sensor", line)[1] for line in lines if line.startswith("dag.py")]

    grouped = lines()
    assert grouped[:2] == ["1 file, 2 DAGs, 4 tasks: 4 warnings.", "Findings by rule"]
    assert "holds-slot warning 4 2" in grouped[:5]
    assert (tasks(grouped), "--all" in grouped[-1]) == (["d.p0 and 2 more", "e.t"], True)
    assert tasks(lines("--all")) == ["d.p0", "d.p1", "d.p2", "e.t"]


def test_broken_files_are_reported_and_the_rest_go_on(audit, tmp_path):
    for name, line in {"a": "raise SystemExit(3)", "b": "def (", "c": "1 / 0"}.items():
        (tmp_path / f"{name}.py").write_text(f"# airflow dag\n{line}\n")
    report = audit(dag(key(KEY)))
    a, b, c = report["import_errors"]
    assert (report["status"], report["dags"]) == (1, 1)
    assert (a["file"], a["error"]) == ("a.py", "SystemExit: 3")
    assert (b["line"], b["error"]) == (2, "SyntaxError: invalid syntax")
    assert c == {"file": "c.py", "line": 2, "error": "ZeroDivisionError: division by zero"}


def test_airflowignore_zip_files_and_neighbours(audit, tmp_path):
    (tmp_path / ".airflowignore").write_text("old\n")
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "x.py").write_text(HEADER + dag("poker('a')", name="old"))
    (tmp_path / "audited_factory.py").write_text(HEADER)
    with zipfile.ZipFile(tmp_path / "z.zip", "w") as archive:
        body = "poker('a')\npoker('b')  # deferral: ignore[holds-slot]"
        archive.writestr("audited_zip.py", HEADER + dag(body, name="zipped"))
    report = audit("from audited_factory import poker\n" + dag("poker('a')"))
    assert [(each["file"], each["dag"]) for each in report["findings"]] == [
        ("audited_factory.py", "d"),
        ("z.zip/audited_zip.py", "zipped"),
    ]


def test_no_database_is_needed_or_created(audit):
    path = Path(settings.engine.url.database)
    path.unlink(missing_ok=True)  # another test's query may have left an empty one
    settings.engine.dispose()
    code = "from airflow.models import Pool\nPool.get_pool('x')\n" + dag(key(KEY))
    assert audit(code)["dags"] == 1
    assert not path.exists()


@pytest.mark.parametrize(
    ("option", "left"),
    [("holds-slot", 0), ("holds-slot:a.b", 1), ("holds-slot:a.b.g.x", 2), ("soft-fail", 3)],
)
def test_the_ignore_option(audit, option, left):
    report = audit(dag("poker('g.x'); poker('y')", name="a.b") + dag("poker('y')"), "--ignore", option)
    assert (len(report["findings"]), report["ignored"], report["status"]) == (left, 3 - left, bool(left))


@pytest.mark.parametrize(
    "encode",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: f"# coding: latin-1\n{text}".encode("latin-1"),
    ],
    ids=["plain", "bom-crlf", "latin-1"],
)
def test_ignore_comments(found, tmp_path, encode):
    code = dag("""
    poker("same")  # café, deferral: ignore[soft-fail, holds-slot]
    poker("next")
    # deferral: ignore[holds-slot]
    poker("above")
    poker(
        "inside",  # deferral: ignore[holds-slot]
    )
    poker("string", doc="# deferral: ignore[holds-slot]")
    poker("other")  # deferral: ignore[no-timeout]
    @task.sensor(timeout=60)  # deferral: ignore[holds-slot]
    def decorated(): ...
    decorated()
    """)
    (tmp_path / "dag.py").write_bytes(encode(HEADER + code))
    assert [each["task"] for each in found(None)] == ["next", "other", "string"]


def test_misuse(tmp_path, capsys, monkeypatch):
    def refusal(*arguments):
        assert main(["audit", *map(str, arguments)]) == 2
        return capsys.readouterr().err

    assert "does not exist" in refusal(tmp_path / "nothing")
    assert "no rule 'slots'" in refusal(tmp_path, "--ignore", "slots")
    assert "NAME=SLOTS" in refusal(tmp_path, "--pool", "p")
    (tmp_path / "dag.py").write_text(HEADER + dag("poker('a')  # deferral: ignore[slots]"))
    assert "dag.py:17: there is no rule 'slots'" in refusal(tmp_path)
    monkeypatch.setitem(sys.modules, "sqlglot", None)
    assert "pip install 'airflow-deferral-provider[cli]'" in refusal(tmp_path)


@pytest.mark.parametrize("most_rows", [200, 0])
def test_a_note_is_printed_with_its_cure_and_exits_0(tmp_path, capsys, monkeypatch, most_rows):
    monkeypatch.setattr("airflow_deferral_provider.cli._audit.output._MAX_TABLE_ROWS", most_rows)
    (tmp_path / "[b].py").write_text(HEADER + dag(key(KEY, "soft_fail=True, **OK")))
    assert main(["audit", str(tmp_path / "[b].py")]) == 0
    out = capsys.readouterr().out
    for text in ("soft-fail (note)", "[b].py:17", "Cure: If someone", "1 file, 1 DAG, 1 task: 1 note."):
        assert text in out


UNABLE = """
class InHouse(BaseSensorOperator):
    def poke(self, context): return False
class SqsSensor(InHouse): pass
class Looping(InHouse):
    def execute(self, context):
        while not self.poke(context): pass
""" + dag("""
    for kind in (InHouse, SqsSensor, Looping):
        kind(task_id=kind.__name__, timeout=60)
    task.sensor(lambda: 1, task_id="decorated", timeout=60)()
""")


def test_each_sensor_that_cannot_defer_is_told_its_way_in(found):
    cures = {each["task"]: each["cure"] for each in found(UNABLE, rule="holds-slot")}
    assert cures["InHouse"] == "Add dag.InHouse to [deferral] adopt_sensors, or use deferrable(InHouse)."
    assert cures["decorated"].endswith("adopt_sensors, or use @task.deferrable_sensor.")
    assert "consumes what it finds" in cures["SqsSensor"]
    assert "call super().execute(context)" in cures["Looping"]


def test_under_adoption_only_what_still_holds_a_slot_is_reported(found, configure):
    configure(adopt_sensors="*")
    messages = {each["task"]: each["message"] for each in found(UNABLE)}
    assert messages.keys() == {"SqsSensor", "Looping"}
    assert "stays in poke mode, because its execute() does not call super()" in messages["Looping"]


def test_the_official_sensors_are_told_to_be_adopted_and_then_nothing_is_wrong(found, configure):
    code = dag(UPSTREAM, name="up") + dag("""
        OfficialExternal(task_id="other", external_dag_id="up", external_task_id="mapped", timeout=60)
        OfficialSql(task_id="sql", conn_id="db", sql="SELECT 1", success=bool, timeout=60)
        OfficialHttp(task_id="http", endpoint="a", response_check=bool, **OK)
    """)
    cures = [each["cure"] for each in found(code)]
    assert len(cures) == 3
    assert all(re.match(r"Add airflow\.\S+ to \[deferral\] adopt_sensors", cure) for cure in cures)
    configure(adopt_sensors="*")
    assert found(code) == []


def test_a_sensor_that_adoption_leaves_is_told_why_and_what_would_let_it_defer(found, configure):
    pooled = UNABLE.replace("kind.__name__,", "kind.__name__, pool='sensors',")
    [before] = [each for each in found(pooled, rule="holds-slot") if each["task"] == "InHouse"]
    assert "Adoption would leave it as it is, because it is in the pool sensors" in before["cure"]
    configure(adopt_sensors="*")
    [after] = [each for each in found(pooled, rule="holds-slot") if each["task"] == "InHouse"]
    assert "stays in poke mode, because it is in the pool sensors" in after["message"]
    assert after["cure"].endswith("add sensors to [deferral] adopt_pools.")


SUBCLASS = """
from airflow.providers.amazon.aws.operators.ecs import EcsRunTaskOperator
class Checked(EcsRunTaskOperator):
    def execute(self, context):
        {}
"""
ECS = "Checked(task_id='t', task_definition='a', cluster='b', overrides={{}}, deferrable={})"


@pytest.mark.parametrize(
    ("body", "loses_code"),
    [
        ("result = super().execute(context)\nassert result == 'ok'", True),
        ("return len(super().execute(context))", True),
        ("if super().execute(context) != 'ok':\n    raise ValueError", True),
        ("if self.cluster:\n    EcsRunTaskOperator.execute(self, context)\nself.publish()", True),
        ("try:\n    super().execute(context)\nfinally:\n    self.tidy()", True),
        ("self.prepare()\nreturn super().execute(context)", False),
        ("result = super().execute(context)\nself.log.info('Done')\nreturn result", False),
        ("super().execute(context)\nself.check()\n\bdef execute_complete(self, context, event): ...", False),
    ],
)
def test_code_after_the_bases_execute_is_wrong_when_deferred(found, body, loses_code):
    subclass = SUBCLASS.format(body.replace("\n", "\n        ").replace("    \b", ""))
    assert [each["rule"] for each in found(subclass + dag(ECS.format(False)))] == ["could-defer"]
    rules = [(each["rule"], each["level"]) for each in found(subclass + dag(ECS.format(True)))]
    assert rules == [("wrong-when-deferred", "error")] * loses_code


STEPS = """
from airflow.providers.amazon.aws.operators.emr import EmrAddStepsOperator
class Checked(EmrAddStepsOperator):
    def execute(self, context):
        return len(super().execute(context))
STEP = dict(job_flow_id="j-1", wait_for_completion=True, steps=[{}])
""" + dag("""
EmrAddStepsOperator(task_id="plain", **STEP)
Checked(task_id="checked", **STEP)
Checked(task_id="asks", deferrable=True, **STEP)
EmrAddStepsOperator.partial(task_id="mapped", **STEP).expand(aws_conn_id=["a", "b"])
""")


def test_each_job_operator_is_adopted_or_has_its_reason_and_cure(found, configure):
    def report(option):
        configure(adopt_operators=option)
        return {each["task"]: f"{each['rule']}: {each['message']} {each['cure']}" for each in found(STEPS)}

    off, on, named = report(""), report("*"), report("*, dag.Checked")
    assert "operators.emr.EmrAddStepsOperator to [deferral] adopt_operators" in off["plain"]
    assert "Adoption would leave it, because it is mapped" in off["mapped"]
    assert "It is not adopted, because it is mapped" in on["mapped"]
    assert on["plain"].startswith("adopted: ")
    for name, rule in (("checked", "could-defer"), ("asks", "wrong-when-deferred")):
        assert re.match(rf"{rule}: .* add dag.Checked to \[deferral\] adopt_operators", on[name])
        assert named[name].startswith("adopted: ")


@pytest.mark.parametrize(
    ("body", "polls"),
    [
        ("while not ready():\n    time.sleep(5)", True),
        ("from time import sleep\nfor _ in range(9):\n    if ready(): return\n    sleep(5)", True),
        ("for item in items():\n    time.sleep(1)", False),
        ("while True:\n    try: return ready()\n    except OSError: time.sleep(1)", False),
        ("time.sleep(5)", False),
    ],
)
def test_a_function_that_polls_is_pointed_to_a_sensor(found, body, polls):
    findings = found(dag(f"@task\ndef wait():\n{textwrap.indent(body, '    ')}\nwait()"))
    assert [(each["rule"], "HttpJobOperator" in each["cure"]) for each in findings] == [
        ("sleep-loop", True)
    ] * polls


def test_a_time_on_the_clock_counts_as_a_timeout(found):
    assert [each["rule"] for each in found(dag(key(KEY, "deferrable=True")))] == ["no-timeout"]
    assert found(dag(key(KEY, "deferrable=True, timeout_at='06:00'"))) == []
