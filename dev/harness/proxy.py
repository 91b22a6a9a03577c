"""A loopback TCP proxy that fails on demand, as networks and overloaded servers do."""

import asyncio
import socket
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal, Self

from .process import HOST

Fault = Literal["refuse", "hang", "reset", "throttle"]

_SLOW_DOWN = b"HTTP/1.1 503 Slow Down\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


class Proxy:
    """
    Forwards to a local port. Its faults:

    - refuse: drops every connection at once;
    - hang: accepts, and swallows whatever it is sent;
    - reset: sends half of each reply, then resets;
    - throttle: answers each request with HTTP 503.
    """

    def __init__(self, target_port: int) -> None:
        self.target_port = target_port
        self.fault: Fault | None = None
        #: Connections accepted, and requests: what a client sends before it next gets a reply.
        self.connections = self.requests = 0
        #: Requests and replies that a hang has kept from getting through.
        self.swallowed = 0
        self.bytes_returned = 0
        self._clients: set[asyncio.StreamWriter] = set()
        self._listener = socket.create_server((HOST, 0), backlog=4096)
        self.port = self._listener.getsockname()[1]
        self._loop = asyncio.new_event_loop()
        self._stopping = asyncio.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()

    @property
    def open_connections(self) -> int:
        return len(self._clients)

    @contextmanager
    def failing(self, fault: Fault) -> Iterator[None]:
        self.fail(fault)
        try:
            yield
        finally:
            self.fail(None)

    def fail(self, fault: Fault | None) -> None:
        """Start a fault, or end it with None. Connections that hung stay silent."""
        self.fault = fault
        if fault == "refuse":
            asyncio.run_coroutine_threadsafe(self._drop_clients(), self._loop).result()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())

    async def _serve(self) -> None:
        server = await asyncio.start_server(self._relay, sock=self._listener)
        await self._stopping.wait()
        server.close()
        await self._drop_clients()

    async def _drop_clients(self) -> None:
        for client in list(self._clients):
            _reset(client)

    async def _relay(self, reader: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        self.connections += 1
        self._clients.add(client)
        answered = True
        hung = False

        async def pass_replies(replies: asyncio.StreamReader) -> None:
            nonlocal answered, hung
            with suppress(OSError):
                while data := await replies.read(65536):
                    self.bytes_returned += len(data)
                    answered, hung = True, hung or self.fault == "hang"
                    self.swallowed += hung
                    if self.fault == "reset":
                        client.write(data[: len(data) // 2])
                        _reset(client)
                    elif not hung:
                        client.write(data)
            if not hung:
                client.close()

        try:
            with suppress(OSError, asyncio.CancelledError):
                if self.fault == "refuse":
                    return
                replies, server = await asyncio.open_connection(HOST, self.target_port)
                replying = asyncio.create_task(pass_replies(replies))
                try:
                    while data := await reader.read(65536):
                        self.requests += answered
                        answered, hung = False, hung or self.fault == "hang"
                        self.swallowed += hung
                        if self.fault == "throttle":
                            client.write(_SLOW_DOWN)
                            return
                        if not hung:
                            server.write(data)
                finally:
                    replying.cancel()
                    server.close()
        finally:
            self._clients.discard(client)
            client.close()


def _reset(client: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        client.get_extra_info("socket").setsockopt(
            socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
        )
    client.transport.abort()
