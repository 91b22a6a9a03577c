"""Copies two built-in backends into somebody else's package, to show that they need no privileges."""

import importlib
import re
import shutil
import sys
from pathlib import Path

import airflow_deferral_provider

OURS, THEIRS = airflow_deferral_provider.__name__, "acme_waits"
# With them goes _airflow, as any provider has its own way to find Airflow's names.
PARTS = (
    "_backends.conditions",
    "_backends.redis",
    "sensors.redis",
    "_backends.http",
    "_backends.http_request",
    "_backends.descriptions",
    "sensors._jmespath",
    "operators.http_job",
    "_airflow",
)


def copy_backends(folder):
    """Returns the new package's folder, which is then importable."""
    ours, theirs = Path(airflow_deferral_provider.__file__).parent, folder / THEIRS
    for part in PARTS:
        path = part.replace(".", "/")
        (theirs / path).parent.mkdir(parents=True, exist_ok=True)
        if (ours / path).is_dir():
            shutil.copytree(ours / path, theirs / path, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ours / f"{path}.py", theirs / f"{path}.py")
    spellings = [*PARTS, *(part.replace(".", " import ") for part in PARTS if part.startswith("_"))]
    copied = re.compile(rf"{OURS}(?=\.({'|'.join(map(re.escape, spellings))})\b)")
    for file in theirs.rglob("*.py"):
        file.write_text(copied.sub(THEIRS, file.read_text()))
    sys.path.append(str(folder))
    importlib.invalidate_caches()
    return theirs
