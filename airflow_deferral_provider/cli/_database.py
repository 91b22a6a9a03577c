"""For the commands that work on the metadata database."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.exc import SQLAlchemyError

from airflow_deferral_provider._airflow.waiting_tasks import is_known_dag
from airflow_deferral_provider._checks.secrets import scrub
from airflow_deferral_provider.cli._report import Misuse


@contextmanager
def reading(dag_id: str | None) -> Iterator[None]:
    """Refuses a DAG that Airflow does not know, and puts an error of the database into words."""
    try:
        if dag_id is not None and not is_known_dag(dag_id):
            raise Misuse(f"Airflow knows no DAG {dag_id!r}")
        yield
    except SQLAlchemyError as error:
        cause = scrub(f"{type(error).__name__}: {error}", None).splitlines()[0]
        raise Misuse(
            f"The metadata database cannot be read: {cause:.200}. Run this beside a scheduler."
        ) from None
