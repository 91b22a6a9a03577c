"""Figures by name, kept between runs so that a partial run replaces only its own."""

import fcntl
import json
import subprocess
import time
from collections.abc import Callable
from typing import Any

from dev.harness.environments import ROOT

FILE = ROOT / ".bench" / "results.json"
Figures = dict[str, Any]


def load() -> dict[str, Figures]:
    return json.loads(FILE.read_text()) if FILE.exists() else {}


def record(name: str, measure: Callable[[], Figures], ours: bool = True) -> bool:
    """Measure, show and save. A failure is a result too, but only one of ours fails the command."""
    progress(f"{name} ...")
    describe = ["git", "describe", "--always", "--dirty"]
    commit = subprocess.run(describe, cwd=ROOT, capture_output=True, text=True).stdout.strip()
    try:
        figures = measure()
    except (RuntimeError, TimeoutError) as error:
        figures = {"failed": str(error)}
    shown = (f"{k}={v:.1f}" if isinstance(v, float) else f"{k}={v}" for k, v in figures.items())
    progress("  " + " ".join(shown))
    FILE.parent.mkdir(exist_ok=True)
    (FILE.parent / ".gitignore").write_text("*\n")
    with FILE.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        FILE.write_text(json.dumps(load() | {name: figures | {"commit": commit}}, indent=1))
    return "failed" not in figures or not ours


def progress(text: str) -> None:
    print(time.strftime("%H:%M:%S"), text, flush=True)
