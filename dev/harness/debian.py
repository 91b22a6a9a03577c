"""Find a program that conda-forge lacks on PATH, or else unpack Debian's packages of it."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from .environments import locked
from .programs import cache

#: For each program, the folder that it is in, and its packages.
PACKAGES = {
    "pgbouncer": ("usr/sbin", ["pgbouncer"]),
    "mariadbd": ("usr/sbin", ["mariadb-server-core", "mariadb-client-core"]),
    "chromium": ("usr/lib/chromium", ["chromium", "chromium-common"]),
}


def debian_program(name: str) -> tuple[Path, dict[str, str]]:
    """The program, and the environment in which it finds its libraries."""
    env = {"PATH": os.defpath}
    if found := shutil.which(name) or shutil.which(name, path="/usr/sbin"):
        return Path(found), env
    if not shutil.which("apt-get"):
        raise RuntimeError(f"Put {name} on PATH: it is fetched only where there is apt-get")
    root, (folder, packages) = cache() / name, PACKAGES[name]
    with locked(root.with_suffix(".lock")):
        if not (root / ".installed").exists():
            print(f"Unpacking Debian's {name} in {root}", file=sys.stderr)
            _unpack(packages, root)
            (root / ".installed").touch()
    libraries = [
        *root.glob("usr/lib/*-linux-gnu"),
        *root.glob("lib/*-linux-gnu"),
        *root.glob("usr/lib/*/pulseaudio"),
    ]
    return root / folder / name, env | {"LD_LIBRARY_PATH": os.pathsep.join(map(str, libraries))}


def _unpack(packages: list[str], root: Path) -> None:
    """Installing them would take root and start a service."""
    plan = _run("apt-get", "install", "--simulate", "--no-install-recommends", *packages)
    libraries = re.findall(r"^Inst (lib\S+)", plan, re.MULTILINE)
    with tempfile.TemporaryDirectory() as downloads:
        _run("apt-get", "download", *packages, *libraries, cwd=downloads)
        for archive in Path(downloads).glob("*.deb"):
            _run("dpkg-deb", "--extract", str(archive), str(root))


def _run(*command: str, cwd: str | None = None) -> str:
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, umask=0o022)
    if result.returncode:
        raise RuntimeError(f"{' '.join(command)} failed. Has `apt-get update` been run?\n{result.stderr}")
    return result.stdout
