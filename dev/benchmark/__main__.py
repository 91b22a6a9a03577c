"""Measure what waiting costs, and write the figures to docs/internals/performance.md."""

import argparse
import resource
import sys

from . import (
    adopted,
    arrivals,
    chaos,
    external,
    helpers,
    latency,
    loop,
    page,
    report,
    results,
    targets,
    triggerer,
)

LEVELS = {
    "loop": loop,
    "triggerer": triggerer,
    "adopted": adopted,
    "latency": latency,
    "external": external,
    "helpers": helpers,
    "page": page,
    "arrivals": arrivals,
    "chaos": chaos,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="dev/bench", description=__doc__)
    parser.set_defaults(runs=0)
    commands = parser.add_subparsers(required=True)
    for name, level in LEVELS.items():
        method = (level.__doc__ or "").strip()
        command = commands.add_parser(
            name,
            help=method.partition("\n")[0],
            description=method,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        level.add_arguments(command)
        runs = 1 if level is chaos else results.RUNS  # chaos is a check, and gives the manual no figure
        command.add_argument("--runs", type=int, default=runs, help="with fewer, the page is left as it is")
        command.set_defaults(run=level.run)
    commands.add_parser(
        "report", help="Only rewrite the page, and judge the targets, from the saved results."
    )
    arguments = parser.parse_args()

    # A triggerer holds a log file for each wait, and the official S3 trigger a socket too.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # All sides take their turn in each run, so that a slow quarter of an hour is not one side's alone.
    succeeded = [arguments.run(arguments) for _ in range(arguments.runs)]
    report.write(results.load())
    targets.show(results.load())
    return 0 if all(succeeded) else 1


sys.exit(main())
