"""A helper process: it loads DAG files, and runs no poke itself. Each runs in a ``Fork``."""

from __future__ import annotations

import importlib
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from airflow_deferral_provider._adoption.adopted import Adopted
from airflow_deferral_provider._airflow import helper_process, sensors
from airflow_deferral_provider._airflow.dag_files import DagFile
from airflow_deferral_provider._checks.environment import environment
from airflow_deferral_provider._checks.faults import fault_of
from airflow_deferral_provider._checks.settings import Settings
from airflow_deferral_provider._helpers import container
from airflow_deferral_provider._helpers.channel import Channel
from airflow_deferral_provider._helpers.fork import Fork
from airflow_deferral_provider._helpers.fork_server import ForkServer, Prepare
from airflow_deferral_provider._helpers.loaded import Loaded, Parse, Unfit
from airflow_deferral_provider._helpers.output import Output
from airflow_deferral_provider.sources import LastingFault

#: No poke begins with less than this to spare in the container.
_MIB_FOR_A_POKE = 30


def warm_up(max_mib: float) -> Prepare:
    """Does once what each fork would otherwise do anew."""
    output = Output()
    helper_process.warm_up(output.handler)
    settings = Settings.load()
    environment.set(environment.get()._replace(load_settings=lambda: settings))
    sensors.attributes_that_are_not_own(Adopted)
    for module in ("_adoption.check", "_worker.source_check", "_worker.own_code"):
        importlib.import_module(f"airflow_deferral_provider.{module}")
    return lambda requests: partial(_run, requests, max_mib, output)


def _run(requests: socket.socket, max_mib: float, output: Output) -> None:
    """A helper and its forks yield the CPU, and are the first to go when the machine runs out of memory."""
    os.nice(5)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    output.install()
    ForkServer(requests, max_mib, Helper(output).load).run()


class Helper:
    def __init__(self, output: Output) -> None:
        self._output = output
        self._loaded = Loaded()

    def load(self, sock: socket.socket) -> Callable[[], None] | None:
        """Returns what a fork is to run."""
        channel = Channel(sock)
        helper_process.connect(channel.ask)
        message = channel.receive()
        try:
            parse = self._parse_for(message)
            if channel.refused:
                raise channel.refused
        except Unfit as unfit:
            channel.reply({"unfit": "stale" if unfit.is_stale else "clash"})
            return None
        except BaseException as error:
            channel.reply({"fault": fault_of(error)._replace(output=self._output.take())._asdict()})
            return None
        self._output.take()
        channel.reply({"loaded": True})
        if not message["task"]:
            return None
        dag_id, task_id = message["task"]
        return Fork(channel, self._output, parse, parse.dags[dag_id].task_dict[task_id]).serve

    def _parse_for(self, message: dict[str, Any]) -> Parse:
        if (spare := container.spare_mib()) is not None and spare < _MIB_FOR_A_POKE:
            raise LastingFault(
                container.TOO_FULL, cure="Give the triggerer more memory, or lower max_helpers."
            )
        file, task, since = DagFile(*message["file"]), message["task"], message["since"]
        parse = self._loaded.parse(file, task, since, is_outdated=message["is_outdated"])
        self._loaded.import_for_pokes(parse, message["imports"])
        return parse
