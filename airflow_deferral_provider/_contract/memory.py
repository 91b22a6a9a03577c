"""
The stored form of a try's state. It is an XCom, which survives every resume and is cleared with the try.

The arguments of ``defer()`` would not do: Airflow drops them when a trigger times out, and in ``dags test``.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from airflow_deferral_provider._contract.records import TryState

XCOM_KEY = "deferral_state"
VERSION = 1


def dump(state: TryState, try_number: int | None) -> dict[str, Any]:
    return {"version": VERSION, "try_number": try_number, **state._asdict()}


def parse(stored: Mapping[str, Any]) -> TryState:
    up_to_0_2_0 = {
        "started_work": "job_id" in stored["arguments"],
        "warned_of_doubt": stored.get("warned_of_folder", False),
    }
    fields = {**up_to_0_2_0, **stored}
    return TryState(**{name: fields[name] for name in TryState._fields if name in fields})
