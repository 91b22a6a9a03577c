"""Hears what a poke logs or prints, whichever way this Airflow sends that, and keeps the last line."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any

from airflow_deferral_provider._airflow.masker import masked

#: These tell of look-ups and requests, and not of what is awaited.
_NOISY_LOGGERS = (
    *("airflow.hooks.base", "airflow.models", "airflow.sdk", "airflow.secrets", "airflow.task.hooks."),
    *("airflow.providers_manager", "botocore", "httpx", "py.warnings", "urllib3"),
)
#: PythonSensor says this before each poke, with an address that differs in each process.
_NOISE = "Poking callable: "
#: More is kept than is shown, because a secret is masked only while it is whole.
_MAX_KEPT = 50_000


class LastLine:
    def __init__(self) -> None:
        self._text = ""
        self._is_in_mid_print = False
        #: In a helper, structlog passes each line on to logging.
        self._is_heard_already = False

    @property
    def text(self) -> str:
        lines = str(masked(self._text)).strip().splitlines()
        return lines[-1].strip().rstrip(". ") if lines else ""

    @contextmanager
    def listening(self) -> Iterator[None]:
        with self._to_logging(), self._to_structlog(), redirect_stdout(_Tee(sys.stdout, self)):
            yield

    def hear_print(self, text: str) -> None:
        """``print()`` writes a line in parts."""
        if self._is_in_mid_print or text.strip():
            self._text = f"{self._text if self._is_in_mid_print else ''}{text}"[:_MAX_KEPT]
            self._is_in_mid_print = not text.endswith("\n")

    def _hear(self, logger: str, text: str) -> None:
        if text.strip() and not logger.startswith(_NOISY_LOGGERS) and not text.startswith(_NOISE):
            self._text, self._is_in_mid_print = text[:_MAX_KEPT], False

    @contextmanager
    def _to_logging(self) -> Iterator[None]:
        """A handler would miss the loggers that do not propagate."""
        make = logging.getLogRecordFactory()

        def make_and_hear(*args: Any, **kwargs: Any) -> logging.LogRecord:
            record, is_heard, self._is_heard_already = make(*args, **kwargs), self._is_heard_already, False
            if record.levelno and record.levelno >= logging.INFO and not is_heard:
                with suppress(Exception):  # a bad format is for its handler to report
                    text = str(masked(record.msg))
                    self._hear(record.name, text % masked(record.args) if record.args else text)
            return record

        logging.setLogRecordFactory(make_and_hear)
        try:
            yield
        finally:
            logging.setLogRecordFactory(make)

    @contextmanager
    def _to_structlog(self) -> Iterator[None]:
        structlog = sys.modules.get("structlog")
        # In place, since the loggers that are cached hold this very list.
        processors = structlog.get_config()["processors"] if structlog else []

        def hear(logger: Any, level: str, event: Any) -> Any:
            if level != "debug":
                name = event.get("logger_name") or getattr(logger, "name", None)
                self._hear(str(name), str(event.get("event", "")))
                self._is_heard_already = isinstance(logger, logging.Logger)
            return event

        processors.insert(0, hear)
        try:
            yield
        finally:
            processors.remove(hear)


class _Tee:
    def __init__(self, stream: Any, last_line: LastLine) -> None:
        self._stream, self._last_line = stream, last_line

    def write(self, text: str) -> Any:
        writer = sys._getframe(1).f_globals.get("__name__", "")
        if not writer.startswith(("logging", "structlog")):  # what those write has been heard already
            self._last_line.hear_print(text)
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
