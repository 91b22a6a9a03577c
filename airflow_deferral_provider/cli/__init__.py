"""The ``airflow-deferral`` command, which is ``airflow deferral`` too from Airflow 3.2."""

from __future__ import annotations

import argparse
import codecs
import locale
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from airflow_deferral_provider.cli._commands import COMMANDS, EPILOG, SUMMARY, Command

__all__ = ["airflow_commands", "main"]


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="airflow-deferral", description=SUMMARY, epilog=EPILOG)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        child = commands.add_parser(name, help=command.help, description=command.description, epilog=EPILOG)
        for flag, options in command.arguments.items():
            child.add_argument(flag, **options)
    arguments = parser.parse_args(argv)
    if codecs.lookup(locale.getencoding()).name == "ascii":
        # Airflow reads its own files in the locale's encoding, and cannot be imported if that is ASCII.
        with suppress(locale.Error):
            locale.setlocale(locale.LC_CTYPE, "C.UTF-8")
    return _run(COMMANDS[arguments.command], arguments)


def airflow_commands() -> list[Any]:
    """For the manifest's ``cli`` section. Every ``airflow`` command calls it, so it loads nothing."""
    from airflow.cli.cli_config import ActionCommand, Arg, GroupCommand

    def action(name: str, command: Command) -> Any:
        return ActionCommand(
            name=name,
            help=command.help,
            description=command.description,
            epilog=EPILOG,
            func=lambda arguments: sys.exit(_run(command, arguments)),
            args=[Arg((flag,), **options) for flag, options in command.arguments.items()],
        )

    return [
        GroupCommand(name="deferral", help=SUMMARY, subcommands=[action(*item) for item in COMMANDS.items()])
    ]


def _run(command: Command, arguments: argparse.Namespace) -> int:
    from airflow_deferral_provider.cli._report import run

    return run(command.module, arguments)
