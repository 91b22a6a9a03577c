"""Lets DAG files load where Airflow has never run."""

from __future__ import annotations

import gc
import logging
import os
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from airflow import settings
from sqlalchemy import create_engine, event
from sqlalchemy.schema import CreateTable


@contextmanager
def offline() -> Iterator[None]:
    with ExitStack() as exits:
        # The report has the import errors; their tracebacks would bury it.
        exits.enter_context(warnings.catch_warnings(action="ignore"))
        exits.callback(logging.disable, logging.root.manager.disable)
        logging.disable()
        # Nearly all that is loaded is kept, so frequent collections would find nothing.
        exits.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(100_000)
        engine: Any = getattr(settings, "engine", None)
        if engine and engine.name == "sqlite" and not os.path.exists(engine.url.database or ""):
            exits.enter_context(_scratch_database(engine))
        yield


@contextmanager
def _scratch_database(engine: Any) -> Iterator[None]:
    """``Variable.get`` and Airflow 2's dataset aliases query as a file loads. They find empty tables."""

    def redirect(dialect: Any, record: Any, arguments: list[Any], options: Any) -> Any:
        path = os.path.join(folder, "empty.db")
        if not os.path.exists(path):
            _create_tables(path)
        return dialect.connect(path, **options)

    with tempfile.TemporaryDirectory(prefix="deferral-audit-") as folder:
        event.listen(engine, "do_connect", redirect)
        try:
            yield
        finally:
            event.remove(engine, "do_connect", redirect)
            engine.dispose()


def _create_tables(path: str) -> None:
    from airflow.models import import_all_models
    from airflow.models.base import Base

    import_all_models()
    engine = create_engine(f"sqlite:///{path}")
    with engine.begin() as connection:
        connection.exec_driver_sql("PRAGMA synchronous = OFF")
        for table in Base.metadata.tables.values():
            # On Airflow 2, some keys refer to the web server's tables, which are not loaded.
            connection.execute(CreateTable(table, include_foreign_key_constraints=[]))
    engine.dispose()
