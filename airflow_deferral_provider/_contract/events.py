"""What wakes a deferred task. Airflow stores and logs a trigger's events, so they are small and masked."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from airflow_deferral_provider._contract.plain import readable, shrunk
from airflow_deferral_provider._contract.records import Seen

VERSION = 1
#: As an answer's ``until``: no check may follow before a worker has had the event. It is in the year 3000.
NEVER = 32_503_680_000.0
_DOUBT = ("The triggerer may not see what this worker sees", "Give it the worker's mounts.")


@dataclass(frozen=True)
class Found:
    """The condition held. Unless the value is complete, a worker reads it again."""

    value: Any
    complete: bool = True


@dataclass(frozen=True)
class Failed:
    """The source said so to a check that has an effect, which a worker must not repeat."""

    note: str


@dataclass(frozen=True)
class Poked:
    """A helper's poke was true, or has left something behind that a worker must take over."""

    #: Sealed. ``_traces.report`` has its form.
    report: str
    #: It was the helper's first, and its next one has been false.
    is_confirmed: bool = False


@dataclass(frozen=True)
class StillPoking:
    """A helper's poke takes long. It is not cut off, and a worker is to wait for its end."""

    #: What it comes to will be in an XCom, encrypted with this.
    key: str
    #: It has outlasted ``request_timeout``, and not just its trigger.
    is_overdue: bool


@dataclass(frozen=True)
class Recheck:
    """A worker should poke."""

    #: Why the trigger's last check had no answer, if it had none.
    error: str | None = None
    outage_since: float | None = None
    #: The fingerprint of what the trigger saw, if that is why it woke the task.
    saw: str | None = None
    doubt: tuple[str, str] | None = None
    seen: Seen | None = None
    #: Of an error in the trigger's own code.
    traceback: str | None = None
    #: For ``error``.
    cure: str | None = None
    #: The source has asked to be left alone until then, and a worker is due before that only as a routine.
    until: float | None = None


@dataclass(frozen=True)
class TimedOut:
    """From Airflow: no trigger sent an event in time."""


@dataclass(frozen=True)
class Crashed:
    """From Airflow: the trigger could not be loaded, or raised."""

    traceback: str | None = None


@dataclass(frozen=True)
class CheckNow:
    """From a user: a worker should poke."""

    user: str
    #: From the trigger's ``Plan``.
    last_word_key: str | None = None


@dataclass(frozen=True)
class Release:
    """From a user: the task is to succeed."""

    user: str
    reason: str
    #: As JSON, what it is to return in place of what has come.
    value: str | None = None
    last_word_key: str | None = None


TriggersEvent = Found | Failed | Poked | StillPoking | Recheck
ByHand = CheckNow | Release
Event = TriggersEvent | ByHand | TimedOut | Crashed


def dump_by_hand(event: ByHand) -> dict[str, Any]:
    return {"version": VERSION, "status": "release" if isinstance(event, Release) else "check", **vars(event)}


def dump(event: TriggersEvent, mask: Callable[[Any], Any]) -> dict[str, Any]:
    if isinstance(event, Poked | StillPoking):
        return {
            "version": VERSION,
            "status": "poked" if isinstance(event, Poked) else "poking",
            **vars(event),
        }
    if isinstance(event, Found):
        safe = mask(shrunk(value := readable(event.value)))
        # As text: Airflow's serializers take some keys, such as "__type", for their own.
        complete = event.complete and safe == value
        stored = {"status": "found", "json": json.dumps(safe), "complete": complete}
        extras: dict[str, Any] = {}
    elif isinstance(event, Failed):
        stored, extras = {"status": "failed", "note": mask(event.note)}, {}
    else:
        stored = {"status": "recheck", "error": event.error, "outage_since": event.outage_since}
        extras = {"saw": event.saw, "seen": event.seen, "traceback": event.traceback, "cure": event.cure}
        extras["until"] = event.until
        if event.doubt:
            extras = {"foreign": True, "foreign_fingerprint": event.saw, "doubt": list(event.doubt)}
    stored |= {name: value for name, value in extras.items() if value}
    return {"version": VERSION, **readable(stored)}


def parse(stored: Any) -> Event | None:
    """None for what says only "poke": a timer's event, an official trigger's, or one of a later format."""
    match stored:
        case {"status": "airflow", "error": error}:
            # "Trigger timeout" on Airflow 3, "Trigger/execution timeout" on 2.11, else "Trigger failure".
            return TimedOut() if "timeout" in str(error).lower() else Crashed(stored.get("traceback"))
        case {"version": 1, "status": "found"}:
            return Found(json.loads(stored["json"]), stored["complete"])
        case {"version": 1, "status": "failed"}:
            return Failed(stored["note"])
        case {"version": 1, "status": "poked"}:
            return Poked(stored["report"], stored["is_confirmed"])
        case {"version": 1, "status": "poking"}:
            return StillPoking(stored["key"], stored["is_overdue"])
        case {"version": 1, "status": "check"}:
            return CheckNow(stored["user"], stored["last_word_key"])
        case {"version": 1, "status": "release"}:
            return Release(stored["user"], stored["reason"], stored["value"], stored["last_word_key"])
        case {"version": 1, "status": "recheck"}:
            cause, cure = stored.get("doubt") or _DOUBT
            return Recheck(
                stored.get("error"),
                stored.get("outage_since"),
                saw=stored.get("saw") or stored.get("foreign_fingerprint"),
                doubt=(cause, cure) if stored.get("foreign") else None,
                seen=stored.get("seen"),
                traceback=stored.get("traceback"),
                cure=stored.get("cure"),
                until=stored.get("until"),
            )
    return None


def arrival(item: Any, mask: Callable[[Any], Any]) -> Any:
    """An asset event's payload."""
    return mask(shrunk(readable(item)))
