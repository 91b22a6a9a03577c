"""One pinned virtual environment per Airflow version. Runs on a bare Python."""

import fcntl
import hashlib
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
REQUIREMENTS = ROOT / "dev" / "requirements"
VENVS = ROOT / ".venvs"

# Each environment has dev/requirements/airflow-<name>.in and .txt. Airflow's constraints files are for
# Python 3.12, and 3.14 is the newest that Airflow 3.4 supports.
PYTHONS = {
    "3.3": "3.11",
    "2.11": "3.11",
    "2.11.2": "3.12",
    "3.0": "3.12",
    "3.1": "3.12",
    "3.2": "3.12",
    "3.3.1": "3.12",
    "3.4": "3.14",
    "stores": "3.11",
    "databases": "3.11",
    "fab": "3.11",
    "providers": "3.11",
    "kubernetes": "3.11",
    "kubernetes-2.11": "3.11",
}
# The newest of everything. It also holds the linters and moto.
LATEST = "3.3"
OLDEST = "2.11"
# Airflow with large providers, each for the test modules whose paths begin so.
SPECIAL = {
    "stores": "tests/servers/backends/test_object_stores.py",
    "databases": "tests/servers/backends/test_warehouses.py",
    "fab": "tests/e2e/test_waits_with_fab",
    "providers": "tests/adoption/test_official_",
    "kubernetes": "tests/e2e/test_pods.py",
    "kubernetes-2.11": "tests/e2e/test_pods.py",
}
VERSIONS = [name for name in PYTHONS if name not in SPECIAL]

UV = "uv==0.13.15"
RATTLER = "py-rattler==0.30.0"


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep parallel test processes from installing the same thing at once."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def uv() -> Path:
    """Return the pinned uv, installing it on first use."""
    home = VENVS / UV.replace("==", "-")
    program = home / "bin" / "uv"
    with locked(VENVS / "uv.lock"):
        if program.exists():
            return program
        # Debian's Python may come with only one of venv and pip.
        if subprocess.run([sys.executable, "-m", "venv", home], capture_output=True).returncode == 0:
            install = [str(home / "bin" / "python"), "-m", "pip", "install"]
        else:
            install = [sys.executable, "-m", "pip", "install", "--upgrade", "--target", str(home)]
        if subprocess.run([*install, "--quiet", "--disable-pip-version-check", UV]).returncode:
            sys.exit(f"Could not install {UV}. It takes a Python with venv or pip (Debian: python3-venv).")
    return program


def _python(version: str) -> str:
    """conda-forge's interpreter. It is optimised, and runs Airflow a fifth faster than a default build."""
    find = f"from dev.harness import programs; print(programs.from_conda_forge('python={PYTHONS[version]}'))"
    with_rattler = ["run", "--quiet", "--no-project", "--python", sys.executable, "--with", RATTLER]
    folder = subprocess.check_output([uv(), *with_rattler, "python", "-c", find], cwd=ROOT, text=True)
    return f"{folder.strip()}/bin/python"


def environment(version: str = LATEST) -> Path:
    """Return the bin folder of an environment, which is updated when its inputs have changed."""
    if version != LATEST:
        environment()  # it holds the S3 server
    home = VENVS / version
    pins = REQUIREMENTS / f"airflow-{version}.txt"
    stamp = home / "built-from"
    digest = hashlib.sha256(pins.read_bytes() + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    with locked(VENVS / f"{version}.lock"):
        built_from, _, built_in = stamp.read_text().partition(" ") if stamp.exists() else ("", "", "")
        if (built_from, built_in) == (digest, str(ROOT)):
            return home / "bin"
        print(f"Installing Airflow {version} in {home.relative_to(ROOT)}", file=sys.stderr)
        if built_in != str(ROOT):  # An environment cannot be moved.
            create = ["venv", "--quiet", "--clear", "--no-project", "--python", _python(version), home]
            subprocess.run([uv(), *create], check=True)
        # --no-deps: the pins are complete, but for mysqlclient (see dev/pin).
        install = ["pip", "install", "--quiet", "--exact", "--no-deps", "--compile-bytecode"]
        subprocess.run([uv(), *install, "--python", home, "-r", pins, "--editable", ROOT], check=True)
        stamp.write_text(f"{digest} {ROOT}")
    return home / "bin"
