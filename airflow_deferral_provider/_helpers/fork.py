"""
A fork of a helper, which runs a poke. What the poke does to its process ends with it.

A fork goes on to another poke only if that has the same DAG and the same code, and the last left no trace.
"""

from __future__ import annotations

import gc
import json
import os
import socket
import sys
import threading
from contextlib import suppress
from typing import Any

from airflow_deferral_provider._airflow import task_context
from airflow_deferral_provider._checks.faults import fault_of
from airflow_deferral_provider._checks.poke_request import PokeRequest
from airflow_deferral_provider._contract.answer import Answer, Fault
from airflow_deferral_provider._helpers.channel import Channel
from airflow_deferral_provider._helpers.loaded import Parse, Surroundings, is_within
from airflow_deferral_provider._helpers.output import Output
from airflow_deferral_provider._helpers.poke import OtherParse, Poker

_MOVES = "Work that out in a template or in the poke, and not when the DAG is parsed."


class Fork:
    def __init__(self, channel: Channel, output: Output, parse: Parse, task: Any) -> None:
        self._channel, self._output, self._parse = channel, output, parse
        self._dag, self._code = task.dag, _code_of(task)

    def serve(self) -> None:
        _cut_inherited_connections(self._channel.socket)
        self._parse.files.replace(self._parse.helpers)
        is_clean, resources = True, _resources()
        while is_clean:
            message, modules = self._channel.receive(), len(sys.modules)
            reply, is_clean = self._carry_out(PokeRequest.read(message["poke"]), message["since"])
            if Surroundings.now() == self._parse.files:  # else the poke may have prepared its imports
                new = list(sys.modules)[modules:] if len(sys.modules) > modules else []
                reply["imports"] = [name for name in new if not is_within(name, self._parse.root)]
            else:
                is_clean = False
            if is_clean and _resources() != resources:
                gc.collect()
                is_clean = _resources() == resources
            self._channel.reply(reply | {"is_clean": is_clean})

    def _carry_out(self, request: PokeRequest, since: float) -> tuple[dict[str, Any], bool]:
        """Also returns whether the task and its module are as they were."""
        taken_down, is_clean = json.loads(request.context), False
        parsed = self._dag.task_dict.get(taken_down["ti"]["task_id"])
        if parsed is None or _code_of(parsed) != self._code:
            return {"unfit": "code"}, False
        outcome: Answer | Fault
        try:
            jinja_env = self._parse.jinja_envs[self._dag.dag_id]
            with task_context.made_again(parsed, taken_down, jinja_env) as (task, context):
                self._output.take()
                self._channel.is_poking = True
                poker = Poker(task, context, json.loads(request.passed_on), self._output.take)
                outcome, is_clean = poker.answer(), poker.has_left_no_trace
        except OtherParse as differing:
            if self._parse.began < since:
                return {"unfit": "parse"}, False
            outcome = Fault(
                f"each parse of the DAG file gives another {differing}", passing=False, cure=_MOVES
            )
        except BaseException as error:
            outcome = fault_of(error)
        if self._channel.refused:
            outcome, is_clean = fault_of(self._channel.refused), False
        outcome = outcome._replace(output=self._output.take())
        return {"fault" if outcome.is_fault else "answer": outcome._asdict()}, is_clean


def _code_of(task: Any) -> object:
    """Its class, and each function among its arguments."""
    arguments = getattr(task, "partial_kwargs", vars(task))
    functions = {
        name: getattr(value, "__code__", id(value)) for name, value in arguments.items() if callable(value)
    }
    return getattr(task, "operator_class", type(task)), frozenset(functions.items())


def _resources() -> object:
    return os.listdir("/dev/fd"), threading.active_count(), socket.getdefaulttimeout()


def _cut_inherited_connections(channel: socket.socket) -> None:
    """Forks run side by side, so none may use a connection that was opened while its file was parsed."""
    dead, other_end = socket.socketpair()
    other_end.close()
    with dead:
        for descriptor in set(map(int, os.listdir("/dev/fd"))) - {channel.fileno(), dead.fileno()}:
            with suppress(OSError):  # it is no socket
                inherited = socket.socket(fileno=descriptor)
                is_a_stream = inherited.type == socket.SOCK_STREAM
                inherited.detach()
                if is_a_stream:
                    os.dup2(dead.fileno(), descriptor, inheritable=False)
