"""Keeps the large bodies of many responses from being in the triggerer's memory together."""

from __future__ import annotations

import io
import tempfile
import threading
from contextlib import AbstractContextManager, nullcontext
from typing import IO, TYPE_CHECKING, Any

if TYPE_CHECKING:
    from airflow_deferral_provider.sources import Source

#: A larger body waits on disk for its turn. Waiting to download it would let one slow server hold up others.
_IN_MEMORY = 256 * 1024

_one_at_a_time = threading.Lock()


class Body:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._unwritten = bytearray()
        self._file: IO[bytes] | None = None
        self.size = 0

    async def add(self, chunk: bytes) -> None:
        self._unwritten += chunk
        self.size += len(chunk)
        if len(self._unwritten) > _IN_MEMORY and not self._source.on_worker:
            await self._source.in_thread(self._write, asks_airflow=False)

    def turn(self) -> AbstractContextManager[Any]:
        """Hold this, in a thread, for as long as the body and what is made of it are in memory."""
        return _one_at_a_time if self._file else nullcontext()

    def opened(self) -> IO[bytes]:
        if self._file is None:
            return io.BytesIO(self._unwritten)
        self._write()
        self._file.seek(0)
        return self._file

    async def close(self) -> None:
        if self._file:
            await self._source.in_thread(self._file.close, asks_airflow=False)

    def _write(self) -> None:
        self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
        self._file.write(self._unwritten)
        self._unwritten.clear()
