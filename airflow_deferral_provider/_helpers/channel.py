"""
A helper's end of the socket that each fork has. Each message is a line of JSON.

The triggerer sends ``{"file"}``. The helper replies ``{"loaded"}``, ``{"fault"}``, or ``{"unfit"}`` if
another helper must do it. Then the triggerer sends ``{"poke"}`` once or more. The fork replies
``{"answer"}``, ``{"fault"}``, or ``{"unfit"}`` if another fork must do it.
Before a reply, there may be any number of ``{"ask", "max_age"}``, each of which is answered.
"""

from __future__ import annotations

import json
import socket
import threading
from typing import Any

from airflow_deferral_provider.sources import LastingFault

#: Seconds for which a reply of Airflow's will do again. A look-up costs more than most pokes.
SETTLED = 300.0
#: But a poke may be waiting for the very Variable or XCom that it reads.
FRESH = 1.0

_WORKERS_ONLY = "Only workers can run this poke, unless it does without that."


class Channel:
    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock
        self.is_poking = False
        #: A request that was refused. The user's code may have swallowed the error, and gone on wrongly.
        self.refused: LastingFault | None = None
        #: Threads take turns to ask. From a reply until the next message, none may.
        self._turn = threading.Lock()
        self._turn.acquire()

    def receive(self) -> dict[str, Any]:
        message = self._read()
        self.is_poking = False
        self._turn.release()
        return message

    def reply(self, message: dict[str, Any]) -> None:
        self._turn.acquire()
        self._write(message)

    def ask(self, request: dict[str, Any]) -> dict[str, Any]:
        is_settled = not self.is_poking or request["type"] == "GetConnection"
        with self._turn:
            self._write({"ask": request, "max_age": SETTLED if is_settled else FRESH})
            answer = self._read()
        if "refused" in answer:
            cause = f"a trigger may not ask Airflow for {answer['refused']}"
            self.refused = LastingFault(cause, cure=_WORKERS_ONLY)
            raise self.refused
        return answer

    def _read(self) -> dict[str, Any]:
        """The triggerer never sends two messages in a row, so nothing is left in the buffer."""
        with self.socket.makefile("rb") as lines:
            if not (line := lines.readline()):
                raise ConnectionError("the triggerer has closed the channel")
        return dict(json.loads(line))

    def _write(self, message: dict[str, Any]) -> None:
        self.socket.sendall(json.dumps(message).encode() + b"\n")
