import importlib
import io
import json
import os
import subprocess
import sys
import textwrap

import pytest

from airflow_deferral_provider._adoption.classes import path_of
from airflow_deferral_provider.cli import main
from airflow_deferral_provider.cli._migrate.official import OURS
from airflow_deferral_provider.cli._migrate.rewrite import rewrite
from airflow_deferral_provider.cli._migrate.source import EditableFile
from tests.versions import STANDARD

PythonSensor = importlib.import_module(f"{STANDARD}.sensors.python").PythonSensor
S3 = "airflow.providers.amazon.aws.sensors.s3"
IMPORT = f"from {S3} import S3KeySensor\n"
MOVED = f"from {OURS} import S3KeySensor\n"
CALL, DEFERRING = 'S3KeySensor(task_id="a")\n', 'S3KeySensor(task_id="a", deferrable=True)\n'

CASES = {
    "plain": (IMPORT + CALL, MOVED + DEFERRING),
    "alias": (
        "from airflow.sensors.sql import SqlSensor as Wait  # noqa\nWait()\n",
        f"from {OURS} import SqlSensor as Wait  # noqa\nWait(deferrable=True)\n",
    ),
    "first of several": (
        f"from {S3} import S3KeySensor, Other\n{CALL}",
        f"{MOVED}from {S3} import Other\n{DEFERRING}",
    ),
    "last of several, in a function": (
        f"def f():\n\tfrom {S3} import Other, S3KeySensor\n\t{CALL}",
        f"def f():\n\t{MOVED}\tfrom {S3} import Other\n\t{DEFERRING}",
    ),
    "one on each line": (
        f"from {S3} import (\n    S3KeySensor,\n    Other,  # stays\n)\n{CALL}",
        f"{MOVED}from {S3} import (\n    Other,  # stays\n)\n{DEFERRING}",
    ),
    "after a colon": (
        f"if True: from {S3} import Other, S3KeySensor\n{CALL}",
        f"if True: {MOVED[:-1]}; from {S3} import Other\n{DEFERRING}",
    ),
    "module": (f"import {S3}\n{S3}.{CALL}", f"import {OURS}\n{OURS}.{DEFERRING}"),
    "module by another name": (f"import {S3} as s3\ns3.{CALL}", f"import {OURS}\n{OURS}.{DEFERRING}"),
    "module that is still needed": (
        f"from airflow.providers.amazon.aws.sensors import s3\ns3.Other()\ns3.{CALL}",
        f"import {OURS}\nfrom airflow.providers.amazon.aws.sensors import s3\ns3.Other()\n{OURS}.{DEFERRING}",
    ),
    "module whose root is still needed": (
        f"import {S3}\nairflow.DAG('d')\n{S3}.{CALL}",
        f"import {OURS}\nimport {S3}\nairflow.DAG('d')\n{OURS}.{DEFERRING}",
    ),
    "either version": (
        f"try:\n    {IMPORT}except ImportError:\n"
        f"    from airflow.sensors.s3_key_sensor import S3KeySensor\n{CALL}",
        f"try:\n    {MOVED}except ImportError:\n    {MOVED}{DEFERRING}",
    ),
    "arguments on their own lines": (
        IMPORT + "x = (S3KeySensor(\n    task_id='é',  # why\n    retries=(1)  # too\n))\n",
        MOVED
        + "x = (S3KeySensor(\n    task_id='é',  # why\n    retries=(1),  # too\n    deferrable=True\n))\n",
    ),
    "a trailing comma": (
        IMPORT + "S3KeySensor(\n  task_id='a',\n)",
        MOVED + "S3KeySensor(\n  task_id='a',\n  deferrable=True,\n)",
    ),
    "mapped": (
        IMPORT + "S3KeySensor.partial(task_id='a').expand(bucket_key=[])\n",
        MOVED + "S3KeySensor.partial(task_id='a', deferrable=True).expand(bucket_key=[])\n",
    ),
    "already decided": (
        IMPORT + "S3KeySensor(deferrable=False)\n",
        MOVED + "S3KeySensor(deferrable=False)\n",
    ),
    "an annotation, a string and a shadow": (
        IMPORT + f"a: S3KeySensor = {CALL}'S3KeySensor()'\ndef f(S3KeySensor): S3KeySensor()\n",
        MOVED + f"a: S3KeySensor = {DEFERRING}'S3KeySensor()'\ndef f(S3KeySensor): S3KeySensor()\n",
    ),
}


def rewritten(text, imports_only=False):
    return rewrite(EditableFile(text), imports_only=imports_only)


@pytest.mark.parametrize(("before", "after"), CASES.values(), ids=CASES)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_rewrites_and_then_changes_nothing(before, after, line_end):
    before, after = before.replace("\n", line_end), after.replace("\n", line_end)
    assert rewritten(before)[:3] == (after, [], [])
    assert rewritten(after)[:3] == (after, [], [])


@pytest.mark.parametrize(
    ("module", "name", "arguments"),
    [
        ("airflow.sensors.external_task", "ExternalTaskSensor", "failed_states=[], poll_interval=5"),
        ("airflow.sensors.external_task_sensor", "ExternalTaskSensor", "execution_date_fn=f"),
        ("airflow.providers.standard.sensors.external_task", "ExternalTaskSensor", "check_existence=True"),
        ("astronomer.providers.core.sensors.external_task", "ExternalTaskSensorAsync", "poke_interval=5"),
        ("airflow.sensors.time_sensor", "TimeSensorAsync", "target_time=t, end_from_trigger=True"),
        ("airflow.providers.standard.sensors.time", "TimeSensor", "start_from_trigger=True"),
        ("airflow.sensors.time_delta", "TimeDeltaSensorAsync", "delta=d"),
        ("airflow.sensors.time_delta_sensor", "TimeDeltaSensor", "delta=d"),
        ("airflow.providers.standard.sensors.time_delta", "TimeDeltaSensor", "end_from_trigger=True"),
    ],
)
def test_waits_on_other_dags_and_times_move(module, name, arguments):
    result, ours = (
        rewritten(f"from {module} import {name}\n{name}({arguments})\n"),
        name.removesuffix("Async"),
    )
    assert (result.text, result.left) == (
        f"from {OURS} import {ours}\n{ours}({arguments}, deferrable=True)\n",
        [],
    )


def test_imports_only_still_makes_an_async_class_defer():
    module = "airflow.sensors.date_time"
    result = rewritten(
        f"{IMPORT}{CALL}from {module} import DateTimeSensorAsync\nDateTimeSensorAsync()\n", imports_only=True
    )
    assert result.text == f"{MOVED}{CALL}from {OURS} import DateTimeSensor\nDateTimeSensor(deferrable=True)\n"
    assert [(line, "timeout" in note) for line, note in result.notes] == [(4, True)]
    both = (
        f"from {module} import DateTimeSensor, DateTimeSensorAsync\nDateTimeSensor()\nDateTimeSensorAsync()\n"
    )
    assert rewritten(both, imports_only=True).text == (
        f"from {OURS} import DateTimeSensor, DateTimeSensor as DateTimeSensorAsync\n"
        "DateTimeSensor()\nDateTimeSensorAsync(deferrable=True)\n"
    )


@pytest.mark.parametrize(
    ("text", "line", "reason"),
    [
        (IMPORT + CALL + "class Mine(S3KeySensor): pass\n", 3, "subclassed"),
        (IMPORT + "S3KeySensor(poll_interval=5)\n", 2, "unknown argument: poll_interval"),
        (IMPORT + "S3KeySensor(**common)\n", 2, "** arguments"),
        (IMPORT + CALL + "default_args = {'deferrable': False}\n", 2, "from default_args"),
        (IMPORT + "make(S3KeySensor)\n", 2, "as a value"),
        (IMPORT, 1, "not used here"),
        (f"from {S3} import *\n{CALL}", 1, "star import"),
        (
            f"try:\n    {IMPORT}except ImportError:\n    from mine import S3KeySensor\n{CALL}",
            5,
            "something else",
        ),
        ("from airflow.sensors.filesystem import FileSensor\nFileSensor()\n", 2, "worker's own disk"),
    ],
)
def test_what_cannot_be_moved_safely_is_left_and_listed(text, line, reason):
    result = rewritten(text)
    assert result.text == text
    assert [(at, reason in why) for at, why in result.left] == [(line, True)]


SQL, EXTERNAL = "airflow.sensors.sql", "airflow.sensors.external_task"


@pytest.mark.parametrize(
    ("module", "call", "is_refused"),
    [
        (S3, "S3KeySensor(bucket_key=[])", True),
        (S3, "S3KeySensor(bucket_key='')", True),
        (S3, "S3KeySensor(bucket_key='s3://b/k', bucket_name='b')", True),
        (S3, "S3KeySensor(bucket_key='s3://b/(', use_regex=True)", True),
        (S3, "S3KeySensor.partial(task_id='a').expand(bucket_key=['s3://b/k', ''])", True),
        (SQL, "SqlSensor(conn_id='db', sql=['SELECT 1', 'SELECT 2'])", True),
        (SQL, "SqlSensor(conn_id='db', sql='SELECT 1', success='yes')", True),
        (EXTERNAL, "ExternalTaskSensor(external_dag_id='up', allowed_states=['done'])", True),
        ("airflow.sensors.date_time", "DateTimeSensor(target_time='01/02/2024')", True),
        (S3, "S3KeySensor(bucket_key='key')", False),
        (S3, "S3KeySensor(bucket_key=keys, bucket_name='b')", False),
        (SQL, "SqlSensor(conn_id='db', sql='check.sql')", False),
        (SQL, "SqlSensor.partial(conn_id='db').expand(sql=['SELECT 1', 'SELECT 2'])", False),
        (EXTERNAL, "ExternalTaskSensor(external_task_id=t, failed_states=['upstream_failed'])", False),
        ("airflow.sensors.date_time", "DateTimeSensor(target_time='{{ ds }}T06:00')", False),
    ],
)
def test_a_call_whose_literal_arguments_would_be_refused_is_left(module, call, is_refused):
    text = f"from {module} import {call.partition('(')[0].partition('.')[0]}\n{call}\n"
    result = rewritten(text)
    assert [each.outcome for each in result.sensors] == ["left" if is_refused else "moved"]
    assert (result.text == text) == is_refused


@pytest.mark.parametrize(
    ("head", "encoding"),
    [("# é\r\n\x0c\n", "utf-8"), ("# é\n", "utf-8-sig"), ("# coding: latin-1\n# é\n", "latin-1")],
)
def test_a_diff_first_then_a_write_that_keeps_bytes_modes_and_links(tmp_path, head, encoding, capsys):
    dags, real = tmp_path / "dags", tmp_path / "real.py"
    dags.mkdir()
    real.write_bytes(before := (head + IMPORT + CALL).encode(encoding))
    real.chmod(0o750)
    for name in ("a.py", "b.py"):
        (dags / name).symlink_to(real)
    assert main(["migrate", str(dags)]) == 1
    assert f"+{MOVED}" in capsys.readouterr().out
    assert real.read_bytes() == before

    assert main(["migrate", str(dags), "--write"]) == 0
    assert real.read_bytes() == (head + MOVED + DEFERRING).encode(encoding)
    assert (real.stat().st_mode & 0o777, (dags / "a.py").is_symlink()) == (0o750, True)
    assert main(["migrate", str(dags)]) == 0


def test_files_that_cannot_be_read_or_written_are_listed_and_the_rest_go_on(tmp_path, capsys, monkeypatch):
    (tmp_path / "broken.py").write_text(IMPORT + "def (")
    (tmp_path / "wide.py").write_text(IMPORT + CALL, "utf-16")
    for name in ("full.py", "good.py"):
        (tmp_path / name).write_text(IMPORT + CALL)
    replace = os.replace

    def disk_full(source, target):
        if target.name == "full.py":
            raise OSError("No space left on device")
        replace(source, target)

    monkeypatch.setattr(os, "replace", disk_full)
    assert main(["migrate", str(tmp_path), "--write", "--json"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert {os.path.basename(item["file"]) for item in report["left"]} == {"broken.py", "full.py", "wide.py"}
    assert [each["outcome"] for each in report["sensors"]] == ["left", "moved"]
    assert [(tmp_path / name).read_text() for name in ("full.py", "good.py")] == [
        IMPORT + CALL,
        MOVED + DEFERRING,
    ]
    assert len(list(tmp_path.iterdir())) == 4


def test_a_missing_folder_is_misuse(tmp_path, capsys):
    assert main(["migrate", str(tmp_path / "typo")]) == 2
    assert "typo does not exist" in capsys.readouterr().err


def test_a_diff_is_shown_in_a_locale_that_lacks_its_letters(tmp_path, monkeypatch):
    (tmp_path / "dag.py").write_text(f"# é\n{IMPORT}{CALL}", "utf-8")
    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(shown := io.BytesIO(), "ascii"))
    assert main(["migrate", str(tmp_path)]) == 1
    assert b"# \\xe9" in shown.getvalue()


def test_an_ascii_locale_changes_nothing(tmp_path):
    (path := tmp_path / "dag.py").write_text(f"# é\n{IMPORT}{CALL}", "utf-8")
    program = "import sys; from airflow_deferral_provider.cli import main; sys.exit(main())"
    done = subprocess.run(
        [sys.executable, "-c", program, "migrate", tmp_path, "--write"],
        env=os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"},
        capture_output=True,
    )
    assert (done.returncode, path.read_text("utf-8")) == (0, f"# é\n{MOVED}{DEFERRING}"), done


COMMON = """
from airflow.sensors.base import BaseSensorOperator, poke_mode_only
class WaitForVendor(BaseSensorOperator): ...
class Looping(WaitForVendor):
    def execute(self, context):
        while not self.poke(context): ...
@poke_mode_only
class Counting(WaitForVendor): ...
"""
#: Each line that builds a sensor ends with what becomes of it, and then with what does under adoption.
EVERY_KIND = f"""
from airflow.decorators import task
from airflow.providers.amazon.aws.sensors.sqs import SqsSensor
from airflow.providers.google.cloud.sensors import gcs
from airflow.providers.sftp.sensors.sftp import SFTPSensor as Sftp
from airflow.sensors.filesystem import FileSensor
from airflow.sensors.python import PythonSensor
from {OURS} import RedisKeySensor, deferrable
from common import Counting, Looping, WaitForVendor
{IMPORT}
S3KeySensor(task_id="a")  # moved moved
gcs.GCSObjectExistenceSensor(task_id="a")  # by-hand done
gcs.GCSObjectExistenceSensor(task_id="a", deferrable=True)  # done done
Sftp.partial(task_id="a").expand(path=[])  # by-hand done
PythonSensor(task_id="a")  # adoptable done
deferrable(PythonSensor)(task_id="a")  # done done
RedisKeySensor(task_id="a")  # done done
WaitForVendor(task_id="a")  # adoptable done
Looping(task_id="a")  # left left
Counting(task_id="a")  # left left
SqsSensor(task_id="a")  # left left
FileSensor(task_id="a")  # left left
@task.sensor  # adoptable done
def ready(): ...
"""


@pytest.fixture
def migrate(tmp_path, capsys):
    def migrate(*options, **files):
        for name, text in files.items():
            (path := tmp_path / f"{name}.py").parent.mkdir(parents=True, exist_ok=True)
            path.write_text(textwrap.dedent(text))
        return main(["migrate", str(tmp_path), *options]), capsys.readouterr().out

    return migrate


@pytest.mark.parametrize("adopted", [False, True])
def test_every_sensor_is_accounted_for(migrate, configure, adopted):
    configure(adopt_sensors="*" if adopted else "")
    status, out = migrate("--json", common=COMMON, dag=EVERY_KIND)
    marks = {n: line.partition("  # ")[2].split() for n, line in enumerate(EVERY_KIND.split("\n"), 1)}
    sensors = json.loads(out)["sensors"]
    assert [(each["line"], each["outcome"]) for each in sensors] == [
        (line, outcomes[adopted]) for line, outcomes in marks.items() if outcomes
    ]
    assert status == 1
    assert all(each["reason"] for each in sensors)


def test_sensors_without_a_replacement_are_findings_with_their_way_in(migrate, configure):
    dag = """
    from airflow.providers.google.cloud.sensors.gcs import GCSObjectExistenceSensor
    from common import WaitForVendor
    GCSObjectExistenceSensor(task_id="a")
    WaitForVendor(task_id="b")
    WaitForVendor(task_id="c")
    """
    status, out = migrate(common=COMMON, dag=dag)
    assert status == 1
    for text in (
        "ObjectStorageSensor",
        "common.WaitForVendor",
        "Found 3 sensors in 2 Python files: 2 for adopt_sensors, 1 to replace by hand.",
    ):
        assert text in out
    configure(adopt_sensors="*")
    assert migrate()[0] == 0
    configure(adopt_dags="sales_*")
    assert migrate()[0] == 1


def test_a_folder_without_sensors_says_so(migrate):
    assert migrate(dag="sensor_count = 3") == (0, "Found no sensor in 1 Python file.\n")


@pytest.fixture
def sensors_in(migrate):
    return lambda files: json.loads(migrate("--json", **files)[1])["sensors"]


BASE = "from airflow.sensors.base import BaseSensorOperator\n"
VENDOR = BASE + "class Vendor(BaseSensorOperator): ...\n"
PYTHON = "from airflow.sensors.python import PythonSensor\n"


@pytest.mark.parametrize(
    ("files", "path"),
    [
        ({"team/dag": VENDOR + "Vendor()"}, "dag.Vendor"),
        ({"a/dag": "class Vendor: ...", "b/dag": VENDOR + "Vendor()"}, "dag.Vendor"),
        ({"dags/lib/waits": VENDOR, "dag": "from lib.waits import Vendor\nVendor()"}, "lib.waits.Vendor"),
        ({"lib/waits": VENDOR, "dag": "import lib.waits\nlib.waits.Vendor()"}, "lib.waits.Vendor"),
        ({"lib/__init__": VENDOR, "dag": "from lib import *\nVendor()"}, "lib.Vendor"),
        (
            {
                "lib/waits": VENDOR,
                "lib/__init__": "from .waits import Vendor as V",
                "dag": "import lib\nlib.V()",
            },
            "lib.waits.Vendor",
        ),
        (
            {"lib/waits": VENDOR + "Vendor()", "lib/__init__": "from . import waits", "dag": "import lib"},
            "lib.waits.Vendor",
        ),
        ({"dag": "from acme import Base\nclass JobSensor(Base): ...\nJobSensor()"}, "dag.JobSensor"),
        (
            {"dag": "from acme import JobSensor\nclass JobSensor(JobSensor): ...\nJobSensor()"},
            "dag.JobSensor",
        ),
        ({"dag": PYTHON + "PythonSensor()"}, path_of(PythonSensor)),
        ({"dag": f"from {PythonSensor.__module__} import *\nPythonSensor()"}, path_of(PythonSensor)),
        ({"lib": PYTHON, "dag": "from lib import PythonSensor\nPythonSensor()"}, path_of(PythonSensor)),
    ],
)
def test_the_path_to_adopt_is_the_one_that_airflow_will_know(sensors_in, files, path):
    assert [each["reason"].split()[:2] for each in sensors_in(files)] == [["Add", path]]


def test_imports_that_go_in_a_circle_or_out_of_sight_leave_the_sensor_listed(sensors_in):
    files = {
        "a": "from b import *",
        "b": "from a import *\nfrom acme import *",
        "dag": "from a import *\nJobSensor()",
    }
    assert [(each["outcome"], "do not show" in each["reason"]) for each in sensors_in(files)] == [
        ("left", True)
    ]


@pytest.mark.parametrize(
    "text",
    [
        "isinstance(task, (PythonSensor, int))",
        "isinstance(task, PythonSensor | int)",
        "type(task) in [PythonSensor]",
        "type(task) is PythonSensor",
        "class Mine(PythonSensor[int]): ...",
        "Sensors = list[PythonSensor]",
        "T = typing.TypeVar('T', bound=PythonSensor)",
        "mock.patch.object(PythonSensor, 'poke')",
        "def f(PythonSensor): PythonSensor()",
        "def MakeSensor(): ...\nMakeSensor()",
        "import abc\nclass HeatSensor(abc.ABC): ...\nHeatSensor()",
    ],
)
def test_what_builds_no_task_is_not_counted(sensors_in, text):
    assert sensors_in({"dag": PYTHON + text}) == []


def test_a_wrapped_class_counts_once_under_any_name(sensors_in):
    lib = f"{PYTHON}from {OURS} import deferrable\nQuietSensor = deferrable(PythonSensor)\nQuietSensor()"
    found = sensors_in({"lib": lib, "dag": "from lib import QuietSensor\nQuietSensor()"})
    assert [(each["line"], each["outcome"]) for each in found] == [(3, "done")]


@pytest.mark.parametrize(
    ("body", "outcome"),
    [
        ("def execute(self, context): raise TaskDeferred()", "done"),
        ("def execute(self, context): self.go()\n  def go(self): self.defer()", "done"),
        (
            "def execute(self, context): self.defer() if self.deferrable else super().execute(context)",
            "adoptable",
        ),
        ("def execute(self, context): time.sleep(60)", "left"),
    ],
)
def test_the_code_of_a_base_class_counts_too(sensors_in, body, outcome):
    child = "class Child(Parent):\n  def execute(self, context): super().execute(context)\nChild()"
    found = sensors_in({"dag": f"{BASE}class Parent(BaseSensorOperator):\n  {body}\n{child}"})
    assert [each["outcome"] for each in found] == [outcome]


def test_an_official_sensor_with_a_trigger_of_its_own_is_pointed_to_it(sensors_in, monkeypatch):
    files = {"dag": "from airflow.providers.amazon.aws.sensors.sqs import SqsSensor\nSqsSensor()"}
    assert [(each["outcome"], "deferrable=True" in each["reason"]) for each in sensors_in(files)] == [
        ("left", True)
    ]
    monkeypatch.setenv("AIRFLOW__OPERATORS__DEFAULT_DEFERRABLE", "True")
    assert [each["outcome"] for each in sensors_in(files)] == ["done"]


def test_a_sensor_that_cannot_be_moved_is_finished_once_it_is_adopted(migrate, configure):
    dag = IMPORT + "class Mine(S3KeySensor): ...\nMine()\n" + CALL
    status, out = migrate(dag=dag)
    assert (status, "2 for adopt_sensors" in out) == (1, True)
    configure(adopt_sensors="*")
    status, out = migrate()
    assert (status, "2 with nothing to do" in out) == (0, True)


def test_it_says_that_a_sensor_need_not_move_to_defer(migrate):
    assert "With [deferral] adopt_sensors = *, the official ones" in migrate(dag=IMPORT + CALL)[1]


def test_a_diff_keeps_its_long_lines_and_tabs(migrate):
    comment = "#\t" + "a long remark, " * 30 + "indeed"
    assert f" {comment}" in migrate(dag=f"{comment}\n{IMPORT}{CALL}")[1].split("\n")
