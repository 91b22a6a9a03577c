"""Collects what a poke logs and prints, within a bound."""

from __future__ import annotations

import io
import logging
import sys

from airflow_deferral_provider._airflow.masker import masked
from airflow_deferral_provider._contract.plain import printable

MAX_SHOWN = 2000
#: More is kept than is shown, because a secret is masked only while it is whole.
_MAX_KEPT = 50_000


class Output(io.TextIOWrapper):
    """Stands in for stdout and stderr, and keeps the beginning."""

    def __init__(self) -> None:
        self._kept = _Bounded()
        super().__init__(self._kept, encoding="utf-8", errors="backslashreplace", write_through=True)
        self.handler = logging.StreamHandler(self)
        self.handler.setFormatter(logging.Formatter("%(levelname)s - %(message)s"))

    def install(self) -> None:
        sys.stdout = sys.stderr = self

    def take(self) -> str:
        """What has been written since the last call."""
        text = self._kept.getvalue().decode(errors="replace")
        self._kept.seek(0)
        self._kept.truncate()
        text = masked(text).rstrip() if text else ""
        return printable(text if len(text) <= MAX_SHOWN else f"{text[:MAX_SHOWN]} [cut]")

    def close(self) -> None:
        """A poke that closes stdout must not silence the next."""


class _Bounded(io.BytesIO):
    def write(self, data: object) -> int:
        assert isinstance(data, bytes | bytearray | memoryview)
        super().write(data[: max(_MAX_KEPT - self.tell(), 0)])
        return len(data)

    def fileno(self) -> int:
        return 1  # for subprocess.run(stdout=sys.stdout); it leads nowhere
