"""Why a user's poke must stay where it is, as running it shows. The classifier has the other reasons."""

from __future__ import annotations

from airflow_deferral_provider._contract.records import Stay

CLOCKS_OF_A_PROCESS = frozenset(
    f"{name}{unit}" for name in ("monotonic", "perf_counter", "process_time") for unit in ("", "_ns")
)
_REMEMBER_ELSEWHERE = "Keep what one poke must tell the next in a database or a Variable."

TOO_MUCH = Stay(
    "its poke can reach more values than can be compared",
    "Load large tables inside the poke, and not when the DAG is parsed.",
)
OWN_CLOCK = Stay(
    "it measures time by a clock that only one process has",
    "Use time.time(), or leave the limit to the sensor's timeout.",
)


def changed(what: str) -> Stay:
    """In a helper, so that the next may do so again."""
    return Stay(f"its poke has changed {what}, which the next poke may need", _REMEMBER_ELSEWHERE)


def has_just_changed(what: str) -> Stay:
    return changed(what)._replace(cure="It defers after a poke that changes nothing.")


def unstorable(what: str) -> Stay:
    reason = f"its code has set {what} to an object, a secret or a large value, which cannot be stored"
    return Stay(reason, "Keep that in a local variable. Storing a text takes a [core] fernet_key.")


def iterates(path: str) -> Stay:
    return Stay(f"its poke can reach an iterator ({path}), which only one process has", _REMEMBER_ELSEWHERE)


def made_once(what: str) -> Stay:
    reason = f"its code may make the client {what} only once, and no other process would have it"
    return Stay(reason, "Make the client in each poke, or in a cached_property.")


def other_key(what: str) -> Stay:
    reason = f"This machine cannot decrypt the value that an earlier run has given {what}"
    return Stay(reason, "Give all workers and triggerers the same [core] fernet_key.")


def wrote(path: str) -> Stay:
    reason = f"its poke writes the file {path}, and so depends on its machine"
    return Stay(reason, "Write files only in the poke that is true, or in a later task.")


def ran(program: str) -> Stay:
    reason = f"its poke runs {program}, and so may depend on its machine"
    cure = "If it does not, name its class in full in [deferral] adopt_sensors, or wrap it in deferrable()."
    return Stay(reason, cure)
