"""What a job operator's class alone says about deferring it."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any, NamedTuple

from airflow_deferral_provider._adoption import execute
from airflow_deferral_provider._adoption.classes import why_it_cannot_be_subclassed
from airflow_deferral_provider._adoption.jobs.known import KNOWN, Known
from airflow_deferral_provider._airflow.operators import code_of, methods_of
from airflow_deferral_provider._airflow.sdk import BaseOperator, BaseSensorOperator
from airflow_deferral_provider._airflow.sensors import attributes_set_by, is_cached_property, own_classes
from airflow_deferral_provider._contract.records import Stay

#: Of the methods that every operator has, these belong to the wait.
_OF_THE_WAIT = ("on_kill", "defer", "resume_execution")


class JobClass(NamedTuple):
    #: The class that starts the job and can defer. It is Airflow's, unless no class of Airflow's can.
    official: type
    #: Those between the task's class and that one.
    own: tuple[type, ...]

    @staticmethod
    def of(cls: Any) -> JobClass | None:
        """None unless it is an operator that defers only if it is told to."""
        if issubclass(cls, BaseSensorOperator) or not code_of(cls).can_defer or code_of(cls).always_defers:
            return None
        classes = own_classes(cls)
        deferring = [each for each in classes if issubclass(each, BaseOperator) and code_of(each).can_defer]
        if not deferring:
            return None
        official = next(filter(_is_airflows, deferring), deferring[-1])
        return JobClass(official, tuple(classes[: classes.index(official)]))

    @property
    def has_been_read(self) -> bool:
        return _is_airflows(self.official) and self.official.__name__ in KNOWN

    @property
    def known(self) -> Known:
        """An official subclass has the faults of its base."""
        names = (each.__name__ for each in self.official.__mro__ if _is_airflows(each))
        return next((KNOWN[name] for name in names if name in KNOWN), Known())

    @property
    def executes(self) -> list[tuple[str, Any]]:
        """Each ``execute()`` above the official one, after the name of its class."""
        return [(each.__name__, vars(each)["execute"]) for each in self.own if "execute" in vars(each)]

    @property
    def class_with_code_around_the_call(self) -> str | None:
        return next((name for name, method in self.executes if not execute.only_calls_its_base(method)), None)

    @property
    def goes_on_after_the_call(self) -> bool:
        return any(execute.goes_on(method) for _, method in self.executes)

    def mentions(self, attribute: str) -> bool:
        return any(attribute in methods_of(each).names for each in self.own)

    @property
    def why_it_must_not_defer(self) -> Stay | None:
        if stay := next(filter(None, map(self._why_its_class_stays, self.own)), None):
            return stay
        for name, method in self.executes:
            if obstacle := execute.why_the_call_cannot_be_left(method):
                cure = "Call super().execute(context) directly, and catch its errors with `except Exception`."
                return Stay(f"{name}.execute() {obstacle}", cure)
        return None

    def _why_its_class_stays(self, owner: type) -> Stay | None:
        if stay := why_it_cannot_be_subclassed(owner):
            return stay
        if methods_of(owner).defer or {"execute_complete", "trigger_reentry"} & vars(owner).keys():
            return Stay(
                f"{owner.__name__} has code of its own for a deferral", "Pass deferrable=True to use it."
            )
        if name := next(self._replaced_parts_of_the_wait(owner), None):
            reason = f"{owner.__name__} overrides {name}, which a deferred wait may skip or do otherwise"
            return Stay(reason, "Move that code to execute(), before or after super().execute(context).")
        return None

    def _replaced_parts_of_the_wait(self, owner: type) -> Iterator[str]:
        for name, member in vars(owner).items():
            is_code = inspect.isroutine(member) or isinstance(member, property | type)
            is_harmless = hasattr(BaseOperator, name) or "openlineage" in name or name in self.known.starting
            if name in _OF_THE_WAIT or (is_code and hasattr(self.official, name) and not is_harmless):
                yield name
            # Such as its hook, which no trigger would use.
            for attribute in sorted(attributes_set_by(member)):
                if is_cached_property(self.official, attribute) and not hasattr(BaseOperator, attribute):
                    yield attribute


def _is_airflows(cls: type) -> bool:
    return cls.__module__.startswith("airflow.")
