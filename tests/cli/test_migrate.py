import io
import json
import os

import pytest

from airflow_deferral_provider.cli import main
from airflow_deferral_provider.cli._migrate.rewrite import OURS, rewrite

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


@pytest.mark.parametrize(("before", "after"), CASES.values(), ids=CASES)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_rewrites_and_then_changes_nothing(before, after, line_end):
    before, after = before.replace("\n", line_end), after.replace("\n", line_end)
    assert rewrite(before, imports_only=False) == (after, [], [])
    assert rewrite(after, imports_only=False) == (after, [], [])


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
        rewrite(f"from {module} import {name}\n{name}({arguments})\n", imports_only=False),
        name.removesuffix("Async"),
    )
    assert (result.text, result.left) == (
        f"from {OURS} import {ours}\n{ours}({arguments}, deferrable=True)\n",
        [],
    )


def test_imports_only_still_makes_an_async_class_defer():
    module = "airflow.sensors.date_time"
    result = rewrite(
        f"{IMPORT}{CALL}from {module} import DateTimeSensorAsync\nDateTimeSensorAsync()\n", imports_only=True
    )
    assert result.text == f"{MOVED}{CALL}from {OURS} import DateTimeSensor\nDateTimeSensor(deferrable=True)\n"
    assert [(line, "timeout" in note) for line, note in result.notes] == [(4, True)]
    both = (
        f"from {module} import DateTimeSensor, DateTimeSensorAsync\nDateTimeSensor()\nDateTimeSensorAsync()\n"
    )
    assert rewrite(both, imports_only=True).text == (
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
    result = rewrite(text, imports_only=False)
    assert result.text == text
    assert [(at, reason in why) for at, why in result.left] == [(line, True)]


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
    assert [os.path.basename(item["file"]) for item in report["left"]] == ["broken.py", "full.py", "wide.py"]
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
