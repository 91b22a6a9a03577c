"""The figures of each run, by name. They are kept, so that a partial benchmark replaces only its own."""

import json
import time
from collections.abc import Callable
from typing import Any

from dev.harness.environments import ROOT

FILE = ROOT / ".bench" / "results.json"
#: So many runs stand behind each figure in the manual.
RUNS = 3

Figures = dict[str, Any]
Results = dict[str, list[Figures]]

_of_this_command: Results = {}


def load() -> Results:
    return json.loads(FILE.read_text()) if FILE.exists() else {}


def record(name: str, measure: Callable[[], Figures], ours: bool = True) -> bool:
    """Measure, show and save. A failure is a result too, but only one of ours fails the command."""
    progress(f"{name} ...")
    try:
        figures = measure()
    except (RuntimeError, TimeoutError) as error:
        figures = {"failed": str(error)}
    shown = (f"{k}={v:.1f}" if isinstance(v, float) else f"{k}={v}" for k, v in figures.items())
    progress("  " + " ".join(shown))
    _of_this_command.setdefault(name, []).append(figures)
    FILE.parent.mkdir(exist_ok=True)
    (FILE.parent / ".gitignore").write_text("*\n")
    FILE.write_text(json.dumps(load() | _of_this_command, indent=1))
    return "failed" not in figures or not ours


def progress(text: str) -> None:
    print(time.strftime("%H:%M:%S"), text, flush=True)
