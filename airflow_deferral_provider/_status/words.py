"""Puts a condition or an answer into words that are safe to store and show."""

from __future__ import annotations

from collections.abc import Callable

from airflow_deferral_provider._airflow.masker import masked
from airflow_deferral_provider._checks.secrets import shown, without_credentials
from airflow_deferral_provider._contract.records import Words
from airflow_deferral_provider.sources import Answer


def words_of(answer: Answer) -> Words:
    note, remark = (without_credentials(f"{text:.500}") for text in (answer.note, answer.remark))
    value = "" if answer.shown is None else f"the value is {shown(answer.shown)}"
    return tuple(filter(None, (note, value, remark)))


def description_of(describe: Callable[[], str]) -> str | None:
    """None if a bad argument keeps the sensor from describing itself. Its poke reports that."""
    try:
        return without_credentials(f"{masked(describe()):.1000}")
    except Exception:
        return None
