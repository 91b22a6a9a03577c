"""Real helper processes, given pokes that misbehave. tests/e2e/test_adoption.py has the rest of Airflow."""

import asyncio
import json
import os
import runpy
import signal
import textwrap
import time
import uuid
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import psutil
import pytest

from airflow_deferral_provider._checks import blocking, poke_request
from airflow_deferral_provider._checks.poke_request import PokeRequest
from airflow_deferral_provider._triggerer.helpers import long_pokes, pool, source
from airflow_deferral_provider._triggerer.helpers.source import HelperSource
from dev.harness.contexts import PASSED_ON, as_a_worker_takes_it_down
from tests.servers.triggers.test_stored import RELEASES, deferred_as_stored
from tests.support import until

pytestmark = [pytest.mark.slow, pytest.mark.airflow_3_3]

HEADER = """\
import ctypes, logging, os, socket, subprocess, sys, time
from pathlib import Path
from airflow.sdk import DAG, BaseHook, get_current_context, get_parsing_context, task
HERE = Path(__file__).parent
"""
DAY = datetime(2025, 3, 4, tzinfo=UTC)


class Triggerer:
    def __init__(self, folder, runner):
        self.folder, self._runner = folder, runner
        self.bundle = None, None

    def write(self, file="dag.py", top="", mode="reschedule", **pokes):
        """A DAG with one sensor for each body of a function."""
        tasks = "".join(
            f"@task.deferrable_sensor(mode={mode!r})\n"
            f"def {name}(ds=None):\n{textwrap.indent(body, '    ')}\n{name}()\n"
            for name, body in pokes.items()
        )
        (self.folder / file).write_text(
            f"{HEADER}{top}with DAG('d') as dag:\n{textwrap.indent(tasks, '    ')}"
        )

    async def poke(self, task_id, file="dag.py", timeout=60, dag_id="d", wait=None):
        """An answer or a fault. Unless it is given a wait's id, it is the first poke of a deferral."""
        context, passed_on = (
            json.dumps(as_a_worker_takes_it_down(dag_id, task_id, DAY)),
            json.dumps(PASSED_ON),
        )
        request = PokeRequest(wait or uuid.uuid4().hex, *self.bundle, file, context, passed_on, timeout)
        [result] = await self._runner.check([request._asdict()])
        return self._runner.fault(result) if isinstance(result, Exception) else result


def processes():
    """The fork server, and then its helpers and their forks."""
    found = []
    for process in psutil.Process().children(recursive=True):
        try:
            found += [process] if "provider._helpers " in " ".join(process.cmdline()) else []
        except psutil.NoSuchProcess:
            continue
    return found


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def triggerer(tmp_path, configure):
    configure("core", dags_folder=tmp_path)

    @asynccontextmanager
    async def triggerer(**settings):
        configure(**settings)
        runner = blocking.runner_for(HelperSource, None, {})
        await runner.open()
        try:
            yield Triggerer(tmp_path, runner)
        finally:
            await runner.close()
        await until(lambda: not processes())

    return triggerer


MISDEEDS = {
    "exits": ("os._exit(3)", "exited with status 3"),
    "quits": ("sys.exit(3)", "SystemExit: 3"),
    "crashes": ("ctypes.string_at(0)", "died (Segmentation fault)"),
    "eats": ("heap = b'x' * 600 * 2**20; time.sleep(1000)", "used more than 512 MiB"),
    "raises": ("next(iter([]))", "StopIteration"),
}


async def test_a_poke_that_misbehaves_harms_no_other(triggerer):
    async with triggerer() as here:
        here.write(
            healthy="return ds == '2025-03-04'", **{name: body for name, (body, _) in MISDEEDS.items()}
        )
        assert (await here.poke("healthy")).state == "found"
        for name, (_, message) in MISDEEDS.items():
            bad, good = await asyncio.gather(here.poke(name), here.poke("healthy"))
            assert (message in bad.message, good.state) == (True, "found"), (name, bad)
        await until(lambda: len(processes()) == 2)


HANGS = {
    "sleeps": "time.sleep(1000)",
    "spins": "while True: pass",
    "floods": "while True: print('x' * 9999); os.write(2, b'y' * 9999)",
    "waits": "child = subprocess.Popen(['sleep', '1000'], start_new_session=True)\n"
    "(HERE / 'pid').write_text(str(child.pid))\nchild.wait()",
}


async def test_pokes_that_hang_go_on_without_their_triggers_until_their_tasks_end(triggerer, monkeypatch):
    monkeypatch.setattr(source, "GRACE", 0.5)
    monkeypatch.setattr(poke_request, "SIGN_OF_LIFE", 0.1)
    async with triggerer(max_helpers=8) as here:
        here.write(**HANGS)
        here.write("other.py", healthy="return True")
        await here.poke("healthy", "other.py")
        answers = await asyncio.gather(*(here.poke(name, timeout=1) for name in HANGS))
        assert {answer.value["status"] for answer in answers} == {"poking"}
        assert "too many other pokes" in (await here.poke("sleeps")).message
        assert (await here.poke("healthy", "other.py")).state == "found"
        await until((here.folder / "pid").exists)
        assert len(processes()) >= 2 + len(HANGS)

        monkeypatch.setattr(long_pokes, "_is_over", lambda *_: True)
        await until(lambda: len(processes()) == 2 and is_gone(int((here.folder / "pid").read_text())))


LEAVES = {
    "a variable": ("os.environ['LEFT'] = '1'", "'LEFT' in os.environ"),
    "a folder": ("os.chdir('/')", "os.getcwd() == '/'"),
    "an argument": ("seen.append(1)", "seen"),
    "a global": ("SEEN.append(1)", "SEEN"),
    "a socket": ("sys.left = socket.socket()", "hasattr(sys, 'left')"),
    "a timeout": ("socket.setdefaulttimeout(1)", "socket.getdefaulttimeout()"),
}


async def test_what_a_poke_does_to_its_process_reaches_no_other(triggerer):
    async with triggerer() as here:
        for number, (deed, is_left) in enumerate(LEAVES.values()):
            body = f"def wait(seen):\n    if {is_left}: return True\n    {deed}\n"
            sensor = f"@task.deferrable_sensor(mode='reschedule')\n{body}"
            text = f"{HEADER}SEEN = []\n{sensor}with DAG('d'): wait([])"
            (here.folder / f"{number}.py").write_text(text)
            states = [(await here.poke("wait", f"{number}.py", wait="one")).state for _ in range(3)]
            assert states == ["not_yet"] * 3, deed


async def test_a_fork_goes_on_only_to_the_same_code(triggerer):
    async with triggerer() as here:
        here.write(patches="print(os.getpid()); time.patched = True", other="return hasattr(time, 'patched')")
        first, second = [(await here.poke("patches", wait="one")).output for _ in range(2)]
        assert first == second
        assert (await here.poke("other", wait="one")).state == "not_yet"


async def test_no_fork_uses_a_connection_that_its_file_has_opened(triggerer, redis):
    async with triggerer() as here:
        top = f"SERVER = socket.create_connection(('127.0.0.1', {redis.port}))\n"
        here.write(top=top, wait="SERVER.sendall(b'PING\\r\\n'); return SERVER.recv(9)")
        assert "BrokenPipeError" in (await here.poke("wait")).message


FACTORY = """
wanted = get_parsing_context().dag_id
with open(HERE / 'built', 'a') as file:
    for name in [wanted] if wanted else 'abc':
        file.write(name)
        with DAG(name) as globals()[name]:
            task.deferrable_sensor(lambda: False, task_id='wait')()
"""


async def test_a_file_is_parsed_once_for_all_waits_and_builds_only_their_dags(triggerer):
    async with triggerer() as here:
        (here.folder / "dag.py").write_text(HEADER + FACTORY)
        for dag_id in "aab":
            answers = await asyncio.gather(*(here.poke("wait", dag_id=dag_id) for _ in range(10)))
            assert {answer.state for answer in answers} == {"not_yet"}
        assert (here.folder / "built").read_text() == "ab"


async def test_a_file_that_is_slow_to_load_or_kills_its_helper_holds_up_no_other(triggerer, monkeypatch):
    monkeypatch.setattr(pool, "SLOW_LOAD", 0.0)
    async with triggerer() as here:
        here.write(healthy="return True")
        here.write("deadly.py", top="os._exit(3)\n", wait="pass")
        top = "(HERE / 'begun').touch()\nwhile not (HERE / 'go').exists(): time.sleep(0.05)\n"
        here.write("slow.py", top=top, wait="return True")
        await here.poke("healthy")
        slow = asyncio.create_task(here.poke("wait", "slow.py"))
        await until((here.folder / "begun").exists)
        assert (await here.poke("healthy")).state == "found"
        (here.folder / "go").touch()
        assert (await slow).state == "found"
        deadly, healthy = await asyncio.gather(here.poke("wait", "deadly.py"), here.poke("healthy"))
        assert ("exited with status 3" in deadly.message, healthy.state) == (True, "found")


REMOTE_BUNDLE = """
import shutil
from airflow.dag_processing.bundles.base import BaseDagBundle

class Copied(BaseDagBundle):
    supports_versioning = True
    path = property(lambda self: self.versions_dir / self.version if self.version else self.base_dir / "now")
    get_current_version = refresh = lambda self: None

    def initialize(self):
        shutil.copytree({folder!r}, self.path, dirs_exist_ok=True)
"""


@pytest.fixture
def bundles(tmp_path, tmp_path_factory, configure, monkeypatch):
    """The folder that holds this machine's copies of a bundle named "remote"."""
    home = tmp_path_factory.mktemp("bundles")
    (home / "remote_bundle.py").write_text(REMOTE_BUNDLE.format(folder=str(tmp_path)))
    monkeypatch.syspath_prepend(home)
    listed = json.dumps([{"name": "remote", "classpath": "remote_bundle.Copied", "kwargs": {}}])
    configure("dag_processor", dag_bundle_config_list=listed, dag_bundle_storage_path=home)
    configure("dag_processor", stale_bundle_cleanup_min_versions=2, stale_bundle_cleanup_age_threshold=0)
    return home / "remote"


async def test_a_remote_bundle_is_as_new_as_the_workers(triggerer, bundles):
    async with triggerer() as here:
        here.bundle = "remote", None
        for body, state in (("return False", "not_yet"), ("return True", "found")):
            here.write(wait=body)
            assert (await here.poke("wait")).state == state


async def test_old_versions_of_a_bundle_are_cleaned_up(triggerer, bundles):
    async with triggerer(max_helpers=1) as here:
        here.write(wait="return True")
        for version in "1234":
            here.bundle = "remote", version
            assert (await here.poke("wait")).state == "found"
        assert sorted(each.name for each in (bundles / "versions").iterdir()) == ["3", "4"]


async def test_pokes_are_ended_and_refused_before_the_containers_memory_runs_out(
    triggerer, tmp_path_factory, monkeypatch
):
    cgroup = tmp_path_factory.mktemp("cgroup")
    (cgroup / "sitecustomize.py").write_text(
        "import pathlib, airflow_deferral_provider._helpers.container as it\n"
        f"it.CGROUPS = pathlib.Path('{cgroup}')"
    )
    monkeypatch.syspath_prepend(cgroup)
    (cgroup / "memory.max").write_text(f"{1000 * 2**20}\n")
    (cgroup / "memory.stat").write_text(f"anon 1\ninactive_file {100 * 2**20}\n")

    def use(mib):
        (cgroup / "next").write_text(f"{(mib + 100) * 2**20}\n")
        (cgroup / "next").replace(cgroup / "memory.current")

    async with triggerer() as here:
        use(500)
        here.write(grows="(HERE / 'begun').touch(); time.sleep(1000)", healthy="return True")
        growing = asyncio.create_task(here.poke("grows"))
        await until((here.folder / "begun").exists)
        use(880)
        assert "was ended, because the triggerer's container is short" in (await growing).message
        assert "short of memory" in (await here.poke("healthy")).message
        use(500)
        assert (await here.poke("healthy")).state == "found"


async def test_output_is_masked_and_bounded(triggerer, define):
    define({"conn_type": "generic", "password": "poke-s3cret-pw"})
    async with triggerer() as here:
        here.write(
            chatty="print('with', BaseHook.get_connection('source').password)\n"
            "get_current_context()['task'].log.warning('%d left', 3)",
            named="get_current_context()['task'].log.info('Calling', api_key='tell-nobody')\n"
            "logging.info('with %s', {'password': 'tell-nobody'})",
            verbose="print('é' * 10**6)",
        )
        assert (await here.poke("chatty")).output.endswith("\nwith ***\nWARNING - 3 left")
        output = (await here.poke("named")).output
        assert ("Calling api_key=***" in output, "tell-nobody" in output) == (True, False)
        assert (await here.poke("verbose")).output.endswith("é" * 1800 + " [cut]")
        assert len((await here.poke("verbose")).output) == len(" [cut]") + 2000


async def test_a_changed_file_or_module_is_loaded_afresh(triggerer):
    async with triggerer() as here:
        (here.folder / "beside.py").write_text("READY = False")
        here.write(wait="import beside\nreturn beside.READY")
        assert (await here.poke("wait")).state == "not_yet"
        (here.folder / "beside.py").write_text("READY = True")
        assert (await here.poke("wait")).state == "found"
        here.write(wait="return False")
        assert (await here.poke("wait")).state == "not_yet"


async def test_where_no_helper_can_do_it_the_fault_names_the_cause_and_the_cure(triggerer):
    async with triggerer() as here:
        here.write(
            swallows="try: get_current_context()['prev_start_date_success'].year\nexcept Exception: pass"
        )
        (here.folder / "broken.py").write_text("import only_on_workers")
        for task_id, file, cause, cure in [
            ("any", "absent.py", "it has no DAG file", "the same DAG files"),
            ("any", "broken.py", "No module named 'only_on_workers'", "the workers' packages"),
            ("other", "dag.py", "has no task d.other", "the workers' DAG files"),
            ("swallows", "dag.py", "may not ask Airflow for GetPrevSuccessfulDagRun", "Only workers"),
        ]:
            fault = await here.poke(task_id, file)
            assert (cause in fault.message, cure in fault.cure, fault.passing) == (True, True, False), fault


async def test_helpers_go_when_idle_and_outlive_no_fork_server(triggerer, monkeypatch):
    async with triggerer() as here:
        here.write(wait="return False")
        await here.poke("wait")
        fork_server, helper, *_ = processes()
        os.kill(fork_server.pid, signal.SIGKILL)
        await until(lambda: is_gone(helper.pid))
        monkeypatch.setattr(pool, "MAX_IDLE", 0.1)
        assert (await here.poke("wait")).state == "not_yet"
        await until(lambda: not processes())


async def test_a_helper_that_cannot_start_says_why(triggerer, monkeypatch):
    async with triggerer() as here:
        monkeypatch.setenv("AIRFLOW__LOGGING__LOGGING_CONFIG_CLASS", "nowhere.CONFIG")
        assert "a helper process cannot start" in (await here.poke("any")).message


@pytest.mark.parametrize(
    "wait", [wait for release in RELEASES for wait in release.get("waits_in_helpers", ())]
)
def test_a_stored_wait_resumes(wait, tmp_path, configure, wall_clock):
    configure("core", dags_folder=tmp_path)
    Triggerer(tmp_path, None).write(wait="return ds == '2025-03-04'", mode="poke")
    wall_clock.advance(wait["at"] - time.time())
    sensor = runpy.run_path(str(tmp_path / "dag.py"))["dag"].get_task("wait")
    run = deferred_as_stored(sensor, wait)
    run.context = {"ds": "2025-03-04"}
    assert (run.finish().state, run.worker_runs) == ("success", 1)
    assert run.events[0].get("error") is None


async def test_dag_files_that_share_a_helper_keep_their_own_modules_and_environment(triggerer):
    async with triggerer() as here:
        for team in ("a", "b", "c"):
            (here.folder / team).mkdir()
            (here.folder / team / "team_config.py").write_text(f"TEAM = {team!r}")
            own_module = "" if team == "c" else "sys.path.append(str(HERE))\nfrom team_config import TEAM\n"
            here.write(
                f"{team}/dag.py",
                top=f"TEAM = os.environ['TEAM'] = {team!r}\n{own_module}",
                wait=f"return TEAM == os.environ['TEAM'] == {team!r}",
            )
        assert [(await here.poke("wait", f"{team}/dag.py")).state for team in "acabcb"] == ["found"] * 6
