import importlib
import inspect
import re
import runpy
from datetime import UTC, datetime
from pathlib import Path

import pytest

from airflow_deferral_provider import __version__
from airflow_deferral_provider._adoption.adopted import Adopted
from airflow_deferral_provider._airflow.sdk import DAG
from airflow_deferral_provider._contract.plain import is_plain
from airflow_deferral_provider.sensors import BaseDeferrableSensor

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
EXAMPLES = sorted(ROOT.glob("docs/examples/*.py"))


def python_in(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


BLOCKS = [
    pytest.param(block, id=f"{page.name}-{n}")
    for page in PAGES
    for n, block in enumerate(python_in(page))
    if not re.search("AssetWatcher|def test_|BaseNotifier", block)  # other tests run those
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
    assert built
    for sensor in built:
        end = datetime(2024, 2, 1, tzinfo=UTC)
        context = {"ds": "2024-01-31", "logical_date": end, "data_interval_end": end}
        sensor.render_template_fields(context)
        if isinstance(sensor, BaseDeferrableSensor):
            sensor.read_context(context, end)
            assert is_plain(sensor.condition())


@pytest.mark.airflow_3_3
def test_the_asset_watcher_in_the_docs_loads():
    [block] = python_in(ROOT / "docs/guides/asset-watchers.md")
    exec(block, namespace := {"__name__": "example"})
    assert namespace["exports"].watchers[0].trigger.serialize()[1]["bucket_key"]


@pytest.mark.parametrize("name", ["extending", "testing"])
def test_the_tests_in_the_docs_pass(name, tmp_path_factory, monkeypatch):
    block = "\n".join(python_in(ROOT / f"docs/guides/{name}.md"))
    folder = tmp_path_factory.mktemp(name)
    (folder / f"docs_on_{name}.py").write_text(block)
    monkeypatch.syspath_prepend(folder)
    module = importlib.import_module(f"docs_on_{name}")
    tests = [test for called, test in vars(module).items() if called.startswith("test_")]
    assert tests
    for test in tests:
        test(*(tmp_path_factory.mktemp(name) for _ in inspect.signature(test).parameters))


@pytest.mark.parametrize("page", sorted(ROOT.glob("*.md")), ids=lambda page: page.name)
def test_links_outside_the_manual_lead_somewhere(page):
    """The build of the site checks those inside it."""
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = ROOT / (path or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_the_docs_name_this_version():
    assert f"## {__version__}\n" in (ROOT / "CHANGELOG.md").read_text()
    wheels = re.findall(r"provider-([\d.]+)-py3", (ROOT / "docs/guides/installing.md").read_text())
    assert set(wheels) == {__version__}
