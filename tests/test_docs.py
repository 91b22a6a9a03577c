import importlib
import re
import runpy
from datetime import UTC, datetime
from pathlib import Path

import pytest

from airflow_deferral_provider._airflow.sdk import DAG
from airflow_deferral_provider._contract.plain import is_plain
from airflow_deferral_provider.sensors import BaseDeferrableSensor
from airflow_deferral_provider.sensors.adopted import Adopted

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = sorted(ROOT.glob("docs/examples/*.py"))
BLOCKS = [
    pytest.param(block, id=f"{page.name}-{n}")
    for page in PAGES
    if page.name != "asset-watchers.md"
    for n, block in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
]


@pytest.fixture
def built(monkeypatch):
    """Every sensor that gets built."""
    sensors, add_task = [], DAG.add_task

    def note(dag, task):
        sensors.extend([task] if isinstance(task, BaseDeferrableSensor | Adopted) else [])
        add_task(dag, task)

    monkeypatch.setattr(DAG, "add_task", note)
    return sensors


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_example_dags_load_and_the_docs_point_to_them(path, built):
    runpy.run_path(str(path))
    assert built
    assert any(f"examples/{path.name}" in page.read_text() for page in PAGES)


@pytest.mark.parametrize("block", BLOCKS)
def test_code_in_the_docs_builds_valid_conditions(block, built):
    with DAG("docs"):
        exec("from airflow_deferral_provider.sensors import *\n" + block, {"__name__": "example"})
    assert built or "def test_" in block
    for sensor in built:
        end = datetime(2024, 2, 1, tzinfo=UTC)
        context = {"ds": "2024-01-31", "logical_date": end, "data_interval_end": end}
        sensor.render_template_fields(context)
        if isinstance(sensor, BaseDeferrableSensor):
            sensor.read_context(context, end)
            assert is_plain(sensor.condition())


@pytest.mark.airflow_3_3
def test_the_asset_watcher_in_the_docs_loads():
    [block] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/asset-watchers.md").read_text(), re.DOTALL)
    exec(block, namespace := {"__name__": "example"})
    assert namespace["exports"].watchers[0].trigger.serialize()[1]["bucket_key"]


def test_the_custom_sensor_in_the_docs_passes_its_own_test(tmp_path, monkeypatch):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)
    (tmp_path / "lock_files.py").write_text(blocks[1])
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("lock_files").test_it_waits_for_the_lock_to_go(tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
