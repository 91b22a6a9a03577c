"""Find a program on PATH, or else install it from conda-forge."""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

from .environments import ROOT, locked

PACKAGES = {
    "initdb": "postgresql",
    "redis-server": "redis-server",
    "minio": "minio-server",
    # Not a program's name, so that no Java on PATH is taken for the one that comes with Trino.
    "trino-java": "trino-server",
}
# Not in the checkout or the home folder: under root, PostgreSQL runs as a user who may read neither.
CACHE = Path(f"/var/tmp/airflow-deferral-provider-{os.getuid()}")


def cache() -> Path:
    CACHE.mkdir(mode=0o755, exist_ok=True)
    if CACHE.lstat().st_uid != os.getuid():
        raise RuntimeError(f"{CACHE} belongs to another user, so its programs cannot be trusted")
    CACHE.chmod(0o755)
    return CACHE


def program(name: str) -> Path:
    found = shutil.which(name)
    if found and _works(Path(found)):
        return Path(found)
    return from_conda_forge(PACKAGES[name]) / "bin" / name


def from_conda_forge(package: str) -> Path:
    """The folder that holds the package, which is installed on first use."""
    installed = _prefix(package) / ".installed"
    with locked(CACHE / f"{package}.lock"):
        if not installed.exists():
            print(f"Installing {package} from conda-forge in {CACHE}", file=sys.stderr)
            # In a process of its own, because the caller may be inside an event loop.
            command = [sys.executable, "-m", "dev.harness.programs", package]
            subprocess.run(command, cwd=ROOT, umask=0o022, check=True)
            installed.touch()
    return _prefix(package)


def _prefix(package: str) -> Path:
    return cache() / package.replace("=", "-")


def _works(path: Path) -> bool:
    if path.name == "initdb":
        return _serves_postgres(path.resolve())
    # A version manager may put a stub on PATH that refuses to run.
    return subprocess.run([path, "--version"], capture_output=True).returncode == 0


def _serves_postgres(initdb: Path) -> bool:
    """Client packages ship initdb alone, and one under /root is of no use to another user."""
    reachable = os.getuid() != 0 or all(folder.stat().st_mode & 0o001 for folder in initdb.parents)
    return reachable and initdb.with_name("postgres").exists()


async def _install(package: str) -> None:
    from rattler import VirtualPackage, install, solve

    records = await solve(["conda-forge"], [package], virtual_packages=VirtualPackage.detect())
    await install(records, _prefix(package), cache_dir=CACHE / "downloads", show_progress=False)


if __name__ == "__main__":
    asyncio.run(_install(sys.argv[1]))
    os._exit(0)  # rattler's threads can abort an interpreter that is shutting down
