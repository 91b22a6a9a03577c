"""Why a trigger cannot be relied on, so that a worker must poke in its place."""

from __future__ import annotations

from airflow_deferral_provider._contract.events import Crashed, Event, Recheck, TimedOut
from airflow_deferral_provider._contract.records import Stay, Trouble

#: A live triggerer takes a trigger within a second or two, and a dead one's within about 30 s.
UNCLAIMED_AFTER = 60.0


def unstorable(name: str) -> Trouble:
    cause = f"The condition's {name!r} holds a secret or a value that is not JSON, so it cannot be stored"
    return Trouble("unstorable", cause, "Keep secrets in the connection, and pass plain values.")


def no_helper(why: Stay) -> Trouble:
    return Trouble("no_helper", f"No helper process can poke for this sensor, because {why.reason}", why.cure)


SILENCED = Trouble("silenced", "The poke failed and silent_fail is set", "See the error above.")
NOTHING_TO_WATCH = Trouble(
    "nothing_to_watch", "The poke failed before there was anything to watch", "See the error above."
)
CRASHED = Trouble(
    "crashed",
    "The trigger could not run",
    "Install this version of airflow-deferral-provider on every triggerer, and see the triggerer's log.",
)
NO_TRIGGERER = Trouble(
    "no_triggerer",
    "No triggerer had a recent heartbeat when this task deferred",
    "Start one with `airflow triggerer`, or see whether the one that runs is overloaded.",
)
NO_HEARTBEAT = NO_TRIGGERER._replace(cause="No triggerer has a recent heartbeat")
CIRCLE = Trouble(
    "circle",
    "It is blocked by a circle of waits, none of which can end",
    "Release one wait of the circle, and mend its DAG.",
)
UNREPORTED = Trouble(
    "unreported",
    "No triggerer reported on this wait",
    "Check that a triggerer is running, has capacity and serves this task's queue.",
)
UNCLAIMED = UNREPORTED._replace(cause="No triggerer with a recent heartbeat has this wait")
UNCHECKED = Trouble(
    "trigger_fault",
    "The triggerer had no answer for this wait in time",
    "See whether the triggerer is overloaded, and whether it can reach the source.",
)
#: What a trigger reports if none of its checks has ended.
NO_ANSWER_YET = "no answer yet"
DISAGREEMENT = Trouble(
    "disagreement",
    "The triggerer found what this worker does not",
    "Check that both reach the same server, with the same connection and rights.",
)
NOT_REPEATED = Trouble(
    "wrong_hint",
    "The poke was true in the triggerer and is not on this worker",
    "Check that it does not depend on the machine that it runs on.",
)
TOO_SLOW = Trouble(
    "too_slow",
    "A poke in a helper process has outlasted request_timeout",
    "Mend the poke, or raise [deferral] request_timeout if it needs longer.",
)
UNREPEATABLE = Trouble(
    "unrepeatable",
    "The check may change something, and a worker must see its result",
    "To wait in the triggerer, use a check that only reads, or leave out your function.",
)
UNREAD = Trouble("unread", "What the trigger found could not be read again", "See the error above.")


def reported_by(event: Event | None) -> Trouble | None:
    match event:
        case TimedOut():
            return UNREPORTED
        case Crashed():
            return CRASHED
        case Recheck(error=str(error)):
            if error == NO_ANSWER_YET:
                return UNCHECKED
            cause = f"This worker reached the source, but the triggerer could not ({error})"
            lasting = "Check that the triggerer has the worker's credentials and packages."
            cure = event.cure or (lasting if event.outage_since is None else UNCHECKED.cure)
            return Trouble(UNCHECKED.kind, cause, cure)
    return None


def doubt_in(event: Event | None) -> Trouble | None:
    return Trouble("doubt", *event.doubt) if isinstance(event, Recheck) and event.doubt else None
