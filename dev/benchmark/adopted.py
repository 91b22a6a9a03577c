"""The official sensors under adoption beside our own, in a real triggerer."""

import argparse
from functools import partial

from .backends import Backends
from .results import record
from .scenarios import ADOPTED
from .triggerer import measure_one

SIDES = ("ours", "adopted")
WAITS = 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--window", type=float, default=30, help="seconds to measure")


def run(arguments: argparse.Namespace) -> bool:
    with Backends() as backends:
        passed = [
            record(f"adopted/{name}/{side}", partial(measure_one, backends, side, name, WAITS, arguments))
            for name in ADOPTED
            for side in SIDES
        ]
    return all(passed)
