"""
A helper process: it loads DAG files and calls ``poke()``, one at a time.

Each message is a line of JSON. The triggerer sends ``{"poke", "since"}``, or ``{"file", "since"}`` to have
a file loaded and no more. The helper may send any number of ``{"ask", "max_age"}``, each of which gets a
reply, and ``{"poking"}`` as the user's ``poke()`` begins. It ends with ``{"answer"}`` or ``{"fault"}``.
"""

from __future__ import annotations

import importlib
import json
import socket
import threading
from collections.abc import Callable
from typing import Any

from airflow_deferral_provider._airflow import helper_process, task_context
from airflow_deferral_provider._airflow.dag_files import DagFile
from airflow_deferral_provider._checks.faults import fault_of
from airflow_deferral_provider._checks.poke_request import PokeRequest
from airflow_deferral_provider._contract.answer import Answer, Fault
from airflow_deferral_provider._helpers.loaded import Clash, Loaded
from airflow_deferral_provider._helpers.output import Output
from airflow_deferral_provider._helpers.poke import answer_of
from airflow_deferral_provider.sources import LastingFault

#: Seconds for which a reply of Airflow's will do again. A look-up costs more than most pokes.
SETTLED = 300.0
#: But a poke may be waiting for the very Variable or XCom that it reads.
FRESH = 1.0

_WORKERS_ONLY = "Only workers can run this poke, unless it does without that."


def warm_up() -> Callable[[socket.socket], None]:
    output = Output()
    helper_process.warm_up(output.handler)
    for module in ("_adoption.check", "_worker.source_check"):  # or every helper would load its own
        importlib.import_module(f"airflow_deferral_provider.{module}")
    return lambda channel: Helper(channel, output).serve()


class Helper:
    def __init__(self, channel: socket.socket, output: Output) -> None:
        self._lines = channel.makefile("rwb")
        self._output = output
        self._loaded = Loaded()
        #: A poke's threads take turns to ask.
        self._turn = threading.Lock()
        self._is_poking = False
        #: A request that was refused. The poke may have swallowed the error, and answered wrongly.
        self._refused: LastingFault | None = None
        helper_process.connect(self._ask)

    def serve(self) -> None:
        self._turn.acquire()  # and a thread that a poke leaves behind can ask only during another
        while (line := self._lines.readline()) and not self._loaded.is_stale():
            self._is_poking, self._refused = False, None
            self._output.install()
            self._turn.release()
            try:
                outcome = self._carry_out(json.loads(line))
            except Clash:
                return  # and the triggerer asks a new helper
            except BaseException as error:
                outcome = fault_of(error)
            self._turn.acquire()
            outcome = (fault_of(self._refused) if self._refused else outcome)._replace(
                output=self._output.take()
            )
            self._loaded.note_imports()
            self._send({"fault" if outcome.is_fault else "answer": outcome._asdict()})

    def _carry_out(self, message: dict[str, Any]) -> Answer | Fault:
        if "file" in message:
            return Answer.found(sorted(self._loaded.dags(DagFile(*message["file"]), message["since"])))
        poke = PokeRequest.read(message["poke"])
        taken_down = json.loads(poke.context)
        ids = taken_down["ti"]
        parsed, jinja_env = self._loaded.task(poke.file, ids["dag_id"], ids["task_id"], message["since"])
        with task_context.made_again(parsed, taken_down, jinja_env) as (task, context):
            self._output.take()
            with self._turn:
                self._is_poking = True
                self._send({"poking": True})
            return answer_of(task, context, json.loads(poke.passed_on))

    def _ask(self, request: dict[str, Any]) -> dict[str, Any]:
        is_settled = not self._is_poking or request["type"] == "GetConnection"
        with self._turn:
            self._send({"ask": request, "max_age": SETTLED if is_settled else FRESH})
            answer: dict[str, Any] = json.loads(self._lines.readline())
        if "refused" in answer:
            self._refused = LastingFault(
                f"a trigger may not ask Airflow for {answer['refused']}", cure=_WORKERS_ONLY
            )
            raise self._refused
        return answer

    def _send(self, message: dict[str, Any]) -> None:
        self._lines.write(json.dumps(message).encode() + b"\n")
        self._lines.flush()
