"""What a check comes to: an answer, or a fault."""

from __future__ import annotations

from functools import lru_cache
from types import TracebackType
from typing import Any, Literal, NamedTuple

from airflow_deferral_provider import _json
from airflow_deferral_provider._errors import LastingFault, PassingFault

Condition = dict[str, Any]


class Answer(NamedTuple):
    """What a source says about a condition. Made by :meth:`found`, :meth:`not_yet` or :meth:`failed`."""

    state: Literal["found", "not_yet", "failed"]
    value: Any = None
    note: str = ""
    #: Changes whenever what is there changes.
    fingerprint: str | None = None
    until: float | None = None
    #: What only the sensor needs, such as the input of the user's callable. Set on a worker only.
    details: Any = None
    #: The triggerer may be looking at something other than what the worker sees.
    foreign: bool = False

    @classmethod
    def found(cls, value: Any = None) -> Answer:
        """The condition holds, and the task returns ``value`` as JSON."""
        value = _json.readable(value)
        return cls("found", value, fingerprint=_json.fingerprint(value))

    @classmethod
    @lru_cache(maxsize=64)  # nearly every answer is one of a few
    def not_yet(cls, note: str = "") -> Answer:
        """The condition does not hold. A timeout's message quotes ``note``."""
        return cls("not_yet", note=note)

    @classmethod
    def failed(cls, note: str) -> Answer:
        """The awaited work has failed, so the task fails with ``note``."""
        return cls("failed", note=note, fingerprint=_json.fingerprint(note))

    @property
    def is_fault(self) -> bool:
        return False


class Fault(NamedTuple):
    """An error from a source, in words that are safe to store and show."""

    message: str
    passing: bool
    until: float | None = None

    @property
    def is_fault(self) -> bool:
        return True

    def as_error(self, traceback: TracebackType | None) -> Exception:
        error = PassingFault(self.message, self.until) if self.passing else LastingFault(self.message)
        return error.with_traceback(traceback)
