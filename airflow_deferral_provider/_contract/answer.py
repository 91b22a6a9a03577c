"""What a check comes to: an answer, or a fault."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, Literal, NamedTuple

from airflow_deferral_provider._contract import plain

Condition = dict[str, Any]


class Answer(NamedTuple):
    """
    What a source says about a condition.

    Make one with ``found``, ``not_yet`` or ``failed``. Each takes the fields from
    ``fingerprint`` on as keywords. Times are seconds since the epoch.
    """

    state: Literal["found", "not_yet", "failed"]
    value: Any = None
    note: str = ""
    #: A short text that changes whenever what is there changes. By default, a digest of the value or note.
    fingerprint: str | None = None
    #: There is no point in asking again before this time.
    until: float | None = None
    #: The time from which the condition holds, past or future, where the source knows it. Nothing polls then.
    holds_from: float | None = None
    #: For the sensor's judge. Worth setting on a worker only.
    details: Any = None
    #: False keeps the value out of the trigger's event, so that a worker reads it again.
    storable: bool = True
    #: From a worker: keys to add to the condition that the trigger gets.
    for_trigger: Condition | None = None
    #: From the triggerer: why a worker might see something else, and the cure. A worker then confirms.
    doubt: tuple[str, str] | None = None
    #: From the triggerer: what the check logged elsewhere, masked, for the task's log.
    output: str = ""
    #: What the source holds, to be shown, masked, for as long as it does not end the wait.
    shown: Any = None
    #: From a worker: what it can add to the note, which the triggerer could not find out.
    remark: str = ""
    #: From a worker: what the task returns if it goes on without the rest.
    so_far: Any = None
    #: By the times of modification, nothing that was found has changed within the quiet period.
    is_at_rest: bool = False
    #: False once ``trimmed`` has left a part of the value out.
    is_whole: bool = True

    @classmethod
    def found(cls, value: Any = None, **fields: Any) -> Answer:
        """The condition holds, and the task returns ``value`` as JSON."""
        value = plain.readable(value)
        return cls("found", value, **{"fingerprint": plain.fingerprint(value), **fields})

    @classmethod
    def not_yet(cls, note: str = "", **fields: Any) -> Answer:
        """The condition does not hold. ``note`` says why, in the task's log and in the list of waits."""
        if not fields:
            return _bare_not_yet(note)
        return cls("not_yet", note=note, **{"until": fields.get("holds_from"), **fields})

    @classmethod
    def failed(cls, note: str, **fields: Any) -> Answer:
        """The awaited work has failed, so the task fails with ``note``."""
        return cls("failed", note=note, **{"fingerprint": plain.fingerprint(note), **fields})

    def trimmed(self) -> Answer:
        """With no more of the value than an event takes. The triggerer has no use for the rest."""
        part = None if self.value is None else plain.shrunk(self.value)
        return self if part is self.value else self._replace(value=part, is_whole=False)

    @property
    def is_fault(self) -> bool:
        return False


@lru_cache(maxsize=64)  # nearly every answer is one of a few
def _bare_not_yet(note: str) -> Answer:
    return Answer("not_yet", note=note)


class Fault(NamedTuple):
    """An error, in words that are safe to store and show. It has the fields of ``PassingFault``."""

    message: str
    passing: bool
    until: float | None = None
    missing: bool = False
    #: What to do if only the triggerer has this fault, where that is known.
    cure: str | None = None
    output: str = ""

    @property
    def is_fault(self) -> bool:
        return True
