import base64
import errno
import glob
import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_deferral_provider._backends.file.paths import Walk
from tests import backends
from tests.support import fails, is_absent, on, succeeds

pytestmark = on(backends.File)


@pytest.mark.parametrize(
    ("arguments", "near_miss", "arrives", "expected"),
    [
        ({"filepath": "data.csv"}, "data.csv.tmp", "data.csv", "data.csv"),
        ({"filepath": "a #1 é%+.csv"}, "a", "a #1 é%+.csv", "a #1 é%+.csv"),
        ({"filepath": "*.zip"}, "a.txt", "a.zip", "a.zip"),
        ({"filepath": "in/part[0-9].csv"}, "in/partx.csv", "in/part1.csv", "in/part1.csv"),
        ({"filepath": "in"}, "inn/a", "in/deep/a", "in"),
        ({"filepath": "**/a.csv"}, "x/y/a.csv", "x/a.csv", "x/a.csv"),
        ({"filepath": "**/a.csv", "recursive": True}, "x/y/b.csv", "x/y/a.csv", "x/y/a.csv"),
    ],
)
def test_what_matches(backend, mode, arguments, near_miss, arrives, expected):
    (backend.folder / "in" / "empty").mkdir(parents=True)
    backend.put(near_miss)
    assert is_absent(backend.sensor(**arguments))
    found = succeeds(backend.sensor(**mode, **arguments), on_wait=lambda: backend.put(arrives))
    assert found == [str(backend.folder / expected)]


def test_an_absolute_path_object_ignores_the_base(backend):
    backend.redefine(extra={"path": "/nowhere"})
    backend.arrive()
    backend.check(succeeds(backend.sensor(filepath=backend.folder / "data.csv")))


def test_matches_are_sorted_and_cut_above_max_map_length(backend, configure, logs):
    configure("core", max_map_length=3)
    for name in "cab":
        backend.put(name)
    assert succeeds(backend.sensor(filepath="*")) == [str(backend.folder / name) for name in "abc"]
    assert logs.warnings == []
    for name in "def":
        backend.put(name)
    assert len(succeeds(backend.sensor(filepath="*"))) == 4
    assert "cut at 4" in logs.warnings[0]


def test_a_folder_that_cannot_be_read_is_not_taken_for_empty(backend, monkeypatch):
    def refuse(path):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(os, "scandir", refuse)  # root may read anything
    assert "Permission denied" in fails(backend.sensor(filepath="*.csv", timeout=0, soft_fail=True))


def test_a_name_that_is_not_utf_8_is_returned_as_its_bytes(backend, mode):
    path = os.path.join(os.fsencode(backend.folder), b"caf\xe9.csv")
    [found] = succeeds(
        backend.sensor(**mode, filepath="*.csv"), on_wait=lambda: backend.put(os.fsdecode(path))
    )
    assert base64.b64decode(found["base64"]) == path


def test_a_file_that_a_link_also_leads_to_counts_once(backend):
    backend.put("2026-03-01/a.csv")
    (backend.folder / "latest").symlink_to("2026-03-01")
    assert is_absent(backend.sensor(filepath="*/a.csv", min_count=2))
    backend.put("2026-03-02/a.csv")
    assert len(succeeds(backend.sensor(filepath="*/a.csv", min_count=2))) == 2


@pytest.mark.parametrize("filepath", ["*.csv", "**/*.csv", "."])
def test_links_that_lead_in_circles_hide_no_match_and_do_not_hang(backend, mode, filepath):
    for name, target in {
        "self.csv": "self.csv",
        "again": ".",
        "once_more": ".",
        "gone.csv": "nowhere",
    }.items():
        (backend.folder / name).symlink_to(target)
    found = succeeds(backend.sensor(**mode, filepath=filepath, recursive=True), on_wait=backend.arrive)
    assert found == [os.path.join(backend.folder, "." if filepath == "." else "data.csv")]


@pytest.mark.parametrize("filepath", ["*/a.csv", "*/*.csv", "**/a.csv", "."])
def test_a_closed_folder_below_a_wildcard_is_an_outage_unless_the_rest_will_do(
    backend, filepath, monkeypatch
):
    def closing(call):
        def closed(path, **options):  # root may read anything, so no mode would do
            parts = Path(path).parts
            if {"eu", "lost+found"} & set(parts if call is os_scandir else parts[:-1]):
                raise PermissionError(errno.EACCES, "Permission denied", path)
            return call(path, **options)

        return closed

    sensor = lambda: backend.sensor(filepath=filepath, recursive=True, timeout=0, soft_fail=True)  # noqa: E731
    (backend.folder / "lost+found").mkdir()
    os_scandir = os.scandir
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", closing(os_scandir))
        patch.setattr(os, "stat", closing(os.stat))
        assert is_absent(sensor())
        (backend.folder / "eu").mkdir()
        assert "Permission denied" in fails(sensor())
        backend.put("us/a.csv")
        assert len(succeeds(sensor())) == 1


def test_without_circles_a_pattern_matches_what_glob_does(backend, monkeypatch):
    for name in ("a", "ab/b", "ab/.b/a", "b/a/b/a", "b/ab", ".a/b"):
        backend.put(name)
    (backend.folder / "link").symlink_to("b/a")
    monkeypatch.chdir(backend.folder)
    parts = st.sampled_from(["a", "b", "*", "**", "a*", ".*", "?", "[ab]", "link", "."])

    @settings(max_examples=500)
    @given(
        st.sampled_from(["", f"{backend.folder}/"]), st.lists(parts, min_size=1, max_size=4), st.booleans()
    )
    def check(base, parts, recursive):
        pattern = base + "/".join(parts)
        ours = {path for path in Walk().expand(pattern, recursive) if os.path.exists(path)}
        assert ours == set(filter(os.path.exists, glob.glob(pattern, recursive=recursive)))

    check()


def test_an_empty_filepath_means_the_connections_folder(backend, mode):
    assert succeeds(backend.sensor(**mode, filepath=""), on_wait=backend.arrive) == [f"{backend.folder}/"]
