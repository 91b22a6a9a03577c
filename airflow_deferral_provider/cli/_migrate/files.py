"""Finds, reads and writes Python files without changing a byte by accident."""

from __future__ import annotations

import io
import os
import re
import shutil
import tempfile
import tokenize
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

MAX_BYTES = 5 * 1024 * 1024


def python_files(root: Path, on_error: Callable[[OSError], object]) -> list[Path]:
    """Each file once, however many links lead to it. Hidden folders and virtual environments are skipped."""
    if not root.is_dir():
        return [root]
    files: dict[Path, Path] = {}
    visited = set()
    for folder, subfolders, names in os.walk(root, onerror=on_error, followlinks=True):
        if (real := os.path.realpath(folder)) in visited or "pyvenv.cfg" in names:
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        for path in (Path(folder, name) for name in sorted(names) if name.endswith(".py")):
            files.setdefault(Path(os.path.realpath(path)), path)
    return list(files.values())


class SourceFile(NamedTuple):
    path: Path
    data: bytes
    encoding: str
    text: str

    @classmethod
    def read(cls, path: Path, wanted: re.Pattern[bytes]) -> SourceFile | None:
        """None if it does not hold what is wanted, which spares most files the parsing."""
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            raise ValueError(f"It is not a regular file of at most {MAX_BYTES // 2**20} MiB.")
        data = path.read_bytes()
        if b"\0" in data:
            raise ValueError("It has NUL bytes, so Python cannot read it. Is it saved as UTF-16?")
        if not wanted.search(data):
            return None
        encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
        text = data.decode(encoding)
        if text.encode(encoding) != data:
            raise ValueError(f"Its encoding, {encoding}, would not give the same bytes back.")
        return cls(path, data, encoding, text)

    def replace(self, text: str) -> None:
        """All or nothing, since a DAG processor may be reading. A link stays a link."""
        target = self.path.resolve()
        handle, temporary = tempfile.mkstemp(dir=target.parent, prefix=".", suffix=".tmp")
        try:
            with open(handle, "wb") as file:
                file.write(text.encode(self.encoding))
                file.flush()
                os.fsync(handle)
            with suppress(PermissionError):  # only root may give a file away
                os.chown(temporary, target.stat().st_uid, target.stat().st_gid)
            shutil.copymode(target, temporary)
            if target.read_bytes() != self.data:
                raise ValueError("It changed while it was being migrated. Run the command again.")
            os.replace(temporary, target)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(temporary)
