"""Measure what waiting costs, and write the figures to docs/performance.md."""

import argparse
import resource
import sys

from . import arrivals, chaos, external, helpers, loop, page, report, triggerer

LEVELS = {
    "loop": loop,
    "triggerer": triggerer,
    "external": external,
    "helpers": helpers,
    "page": page,
    "arrivals": arrivals,
    "chaos": chaos,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="dev/bench", description=__doc__)
    parser.set_defaults(run=lambda _: True)
    commands = parser.add_subparsers(required=True)
    for name, level in LEVELS.items():
        command = commands.add_parser(name, help=level.__doc__, description=level.__doc__)
        level.add_arguments(command)
        command.set_defaults(run=level.run)
    commands.add_parser("report", help="Only rewrite the page from the saved results.")
    arguments = parser.parse_args()

    # A triggerer holds a log file for each wait, and the official S3 trigger a socket too.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    succeeded = arguments.run(arguments)
    report.write()
    return 0 if succeeded else 1


sys.exit(main())
