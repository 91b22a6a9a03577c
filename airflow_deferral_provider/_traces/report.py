"""
What one poke in a helper has come to, on its way to a worker.

It is pickled, since a poke's result can be anything. Only a report that was sealed with the try's own key is
unpickled, and both ends run the same DAG's code anyway.
"""

from __future__ import annotations

import io
import pickle
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from airflow_deferral_provider._airflow.dag_files import plain_module_name
from airflow_deferral_provider._checks import sealing
from airflow_deferral_provider._traces.machine import SavedFile
from airflow_deferral_provider._traces.snapshot import Place

#: For the result, the XComs and the attributes together, and as much again for files.
MAX_BYTES = sealing.MAX_RESULT_BYTES


class Report(NamedTuple):
    """It is stored, so a new field needs a default."""

    done: bool = False
    value: Any = None
    #: An exception with which the poke has skipped or failed the task.
    ending: BaseException | None = None
    #: That exception is a failure, or comes of an error, so a worker pokes too.
    has_failed: bool = False
    changes: Sequence[tuple[Place, Any]] = ()
    xcoms: Sequence[tuple[str, Any]] = ()
    files: Sequence[SavedFile] = ()
    #: A program has run, whose files may be anywhere.
    program: str | None = None
    #: The parts that cannot be pickled or are too large, in words.
    left_behind: Sequence[str] = ()
    output: str = ""


def sealed(report: Report, key: str) -> str:
    """Each part is pickled alone, so that one which cannot be costs no other."""
    parts: dict[str, Any] = report._asdict() | {"files": [tuple(file) for file in report.files]}
    left_behind, room = list(report.left_behind), MAX_BYTES

    def packed(what: str, value: Any) -> bytes | None:
        nonlocal room
        try:
            if len(data := pickle.dumps(value)) <= room:
                room -= len(data)
                return data
        except Exception:
            pass
        left_behind.append(what)
        return None

    parts["value"], parts["ending"] = packed("its result", report.value), packed("its error", report.ending)
    parts["xcoms"] = [(name, packed(f"the XCom {name}", value)) for name, value in report.xcoms]
    parts["changes"] = [(place, packed(place[1], value)) for place, value in report.changes]
    return sealing.encrypt(pickle.dumps(parts | {"left_behind": left_behind}), key)


def opened(token: str, key: str | None) -> Report:
    parts: Mapping[str, Any] = pickle.loads(sealing.decrypt(token, key))
    left_behind, gone = list(parts["left_behind"]), object()

    def unpacked(what: str, data: bytes | None, default: Any = gone) -> Any:
        try:
            return default if data is None else _Unpickler(io.BytesIO(data)).load()
        except Exception:
            left_behind.append(what)
            return default

    xcoms = [(name, unpacked(f"the XCom {name}", data)) for name, data in parts["xcoms"]]
    changes = [(place, unpacked(place[1], data)) for place, data in parts["changes"]]
    return Report(**{name: parts[name] for name in Report._fields if name in parts})._replace(
        value=unpacked("its result", parts["value"], None),
        ending=unpacked("its error", parts["ending"], None),
        xcoms=[each for each in xcoms if each[1] is not gone],
        changes=[each for each in changes if each[1] is not gone],
        files=[SavedFile(*file) for file in parts["files"]],
        left_behind=left_behind,
    )


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        """The name under which Airflow loads a DAG file depends on the file's path."""
        if module not in sys.modules and (plain := plain_module_name(module)) != module:
            loaded = (each for each in sys.modules if each != plain and plain_module_name(each) == plain)
            module = next(loaded, module)
        return super().find_class(module, name)
