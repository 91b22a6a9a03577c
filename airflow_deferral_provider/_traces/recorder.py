"""Records what a poke leaves behind."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from airflow_deferral_provider._airflow import sensors
from airflow_deferral_provider._contract.plain import fingerprint
from airflow_deferral_provider._traces.machine import Machine, watching
from airflow_deferral_provider._traces.snapshot import Snapshot, spelled


@dataclass
class Traces:
    before: Snapshot
    after: Snapshot
    machine: Machine
    #: The last value that it has pushed under each key.
    xcoms: dict[str, Any] = field(default_factory=dict)
    #: False if there was too much to compare.
    is_complete: bool = False

    @property
    def digests_of_xcoms(self) -> dict[str, str]:
        return {key: fingerprint(value) for key, value in self.xcoms.items()}

    def what_has_changed(self, pushed: Mapping[str, str]) -> str:
        """In words, if anything has. ``pushed`` has the digests of the XComs that earlier pokes pushed."""
        has_new_xcoms = not self.digests_of_xcoms.items() <= pushed.items()
        return spelled(self.after.changed_since(self.before)) or ("its XComs" if has_new_xcoms else "")


class Recorder:
    """Make it once the templates are rendered, and before any of the task's own code runs."""

    def __init__(self, sensor: Any, context: Any, is_outside: Callable[[Any], bool]) -> None:
        self._sensor, self._context, self._is_outside = sensor, context, is_outside
        self._users_part = sensors.UsersPart(context, sensor)
        self.parsed = self.snapshot()

    def snapshot(self) -> Snapshot:
        return Snapshot(self._sensor, self._users_part, self._is_outside)

    @contextmanager
    def poking(
        self, before: Snapshot | None = None, *, pushes: bool, hidden: Collection[str] = ()
    ) -> Iterator[Traces]:
        """
        The traces are complete once the block has ended.

        :param pushes: whether XComs are really pushed. If not, only this poke can pull them.
        :param hidden: the keys of XComs that it is not to find.
        """
        if before is None:
            with suppress(Exception):
                before = self.snapshot()
        with watching() as machine:
            traces = Traces(before or self.parsed, before or self.parsed, machine)
            try:
                with (
                    _noting_xcoms((self._context or {}).get("ti"), traces.xcoms, pushes, hidden),
                    sensors.keeping_the_context_out(self._sensor, self._context),
                ):
                    yield traces
            finally:
                with suppress(Exception):
                    traces.after, traces.is_complete = self.snapshot(), before is not None


@contextmanager
def _noting_xcoms(ti: Any, pushed: dict[str, Any], pushes: bool, hidden: Collection[str]) -> Iterator[None]:
    if not hasattr(ti, "__dict__"):
        yield
        return
    real_push, real_pull, own = ti.xcom_push, ti.xcom_pull, dict(vars(ti))

    def xcom_push(key: str, value: Any, *args: Any, **kwargs: Any) -> None:
        pushed[key] = value
        with suppress(Exception):  # the poke may go on to change it
            pushed[key] = copy.deepcopy(value)
        if pushes:
            real_push(key, value, *args, **kwargs)

    def xcom_pull(
        task_ids: Any = None, dag_id: Any = None, key: Any = "return_value", *args: Any, **kwargs: Any
    ) -> Any:
        if task_ids in (None, ti.task_id) and dag_id in (None, ti.dag_id) and key in {*pushed, *hidden}:
            return pushed.get(key, kwargs.get("default"))
        return real_pull(task_ids, dag_id, key, *args, **kwargs)

    stand_ins = {"xcom_push": xcom_push} | ({} if pushes else {"xcom_pull": xcom_pull})
    vars(ti).update(stand_ins)
    try:
        yield
    finally:
        for name in stand_ins:
            del vars(ti)[name]
        vars(ti).update({name: own[name] for name in stand_ins if name in own})
