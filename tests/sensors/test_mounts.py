"""A triggerer that does not see the worker's folder."""

import shutil

import pytest

from airflow_deferral_provider._backends.file import view
from tests import backends
from tests.support import answered, defer, on, until, watch

pytestmark = on(backends.File)


@pytest.fixture
def elsewhere(backend, tmp_path_factory):
    """Runs a trigger with another folder, or none, under the worker's folder's name."""

    def run_trigger(run, *files, exists=True):
        away = tmp_path_factory.mktemp("away") / "worker"
        backend.folder.rename(away)
        if exists:
            backend.folder.mkdir()
        for name in files:
            backend.put(name)
        try:
            return run.run_trigger()
        finally:
            shutil.rmtree(backend.folder, ignore_errors=True)
            away.rename(backend.folder)

    return run_trigger


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("rechecks", [0, 2])
def test_workers_find_what_the_triggerer_cannot_see(
    backend, elsewhere, exists, rechecks, quick_rechecks, logs
):
    run = defer(backend.sensor(timeout=3600))
    for _ in range(rechecks):
        assert run.resume(elsewhere(run, exists=exists)).state == "deferred"
    backend.arrive()
    backend.check(run.resume(elsewhere(run, exists=exists)).value)
    [warning] = logs.warnings
    assert "Mount it" in warning


def test_a_file_that_only_the_triggerer_has_does_not_count(backend, elsewhere):
    run = defer(backend.sensor(timeout=3600))
    assert run.resume(elsewhere(run, "data.csv")).state == "deferred"
    assert run.triggers[1][1]["rejected"]


async def test_a_shared_folder_needs_no_rechecks(backend, wall_clock):
    run = defer(backend.sensor(filepath="a/b/data.csv", timeout=3600))
    backend.put("a/other.csv")
    event = watch(run)
    await until(answered)
    wall_clock.advance(1000)
    backend.put("a/b/data.csv")
    assert (await event)["status"] == "found"


def test_across_machines_the_inode_and_change_time_must_agree(backend):
    seen = view.describe(str(backend.folder / "x")) | {"machine": "another", "device": "another"}
    assert view.is_shared(str(backend.folder), seen)
    assert not view.is_shared(str(backend.folder), seen | {"changed": "1"})
    assert not view.is_shared(str(backend.folder), seen | {"inode": "1"})
