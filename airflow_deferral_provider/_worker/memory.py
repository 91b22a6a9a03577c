"""Keeps a try's state from one run on a worker to the next."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from airflow_deferral_provider._airflow import xcoms
from airflow_deferral_provider._contract.memory import XCOM_KEY, dump, parse
from airflow_deferral_provider._contract.records import TryState


def save(ti: Any, state: TryState) -> None:
    if ti:
        xcoms.push(ti, XCOM_KEY, dump(state, getattr(ti, "try_number", None)))


def load(ti: Any) -> TryState | None:
    stored = xcoms.pull(ti, XCOM_KEY) if ti else None
    return parse(stored) if isinstance(stored, Mapping) else None
