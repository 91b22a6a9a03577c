"""Why a trigger cannot be relied on, so that a worker must poke in its place."""

from __future__ import annotations

from typing import Any, NamedTuple


class Trouble(NamedTuple):
    kind: str
    cause: str
    cure: str


def overridden(sensor: object, name: str) -> Trouble:
    return Trouble(
        "overridden",
        f"{type(sensor).__name__} overrides {name}, which the triggerer cannot run",
        "Move that logic into a callable argument or a Source.",
    )


def unstorable(name: str) -> Trouble:
    return Trouble(
        "unstorable",
        f"The condition's {name!r} holds a secret or a value that is not JSON, so it cannot be stored",
        "Keep secrets in the connection, and pass plain values.",
    )


def trigger_fault(error: str) -> Trouble:
    return Trouble(
        "trigger_fault",
        f"The triggerer could not check what this worker can ({error})",
        "Give the triggerer the worker's credentials, network route and packages.",
    )


SILENCED = Trouble("silenced", "The poke failed and silent_fail is set", "See the error above.")
NOTHING_TO_WATCH = Trouble(
    "nothing_to_watch", "The poke failed before there was anything to watch", "See the error above."
)
CRASHED = Trouble(
    "crashed",
    "The trigger could not run",
    "Install this version of airflow-deferral-provider on every triggerer, and see the triggerer's log.",
)
NO_TRIGGERER = Trouble("no_triggerer", "No triggerer is running", "Start one with `airflow triggerer`.")
FOREIGN = Trouble(
    "foreign",
    "The triggerer may not see the folder that this worker sees",
    "Mount it at the same path on every triggerer, or pass deferrable=False.",
)
UNREPORTED = Trouble(
    "unreported",
    "No triggerer reported on this wait",
    "Check that a triggerer is running, has capacity and serves this task's queue.",
)


def reported_by(event: dict[str, Any]) -> Trouble | None:
    """The trouble that a resume shows, if any."""
    if event.get("status") == "airflow":
        # "Trigger timeout" on Airflow 3, "Trigger/execution timeout" on 2.11, else "Trigger failure".
        return UNREPORTED if "timeout" in str(event["error"]).lower() else CRASHED
    return trigger_fault(event["error"]) if event.get("error") else None
