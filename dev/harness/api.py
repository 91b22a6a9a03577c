"""An aiohttp server whose replies are set from outside, and which keeps every request."""

import asyncio
import ssl
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import aiohttp
from aiohttp import http_writer, web

from .process import HOST

# Older aiohttp writes all headers through one static buffer. This server runs in a thread beside the client
# under test, which would now and then send the server's status line as its request.
if aiohttp.__version__.startswith(("3.11.", "3.12.")):
    http_writer._serialize_headers = http_writer._py_serialize_headers


class Request(NamedTuple):
    method: str
    #: As sent, with its query.
    target: str
    headers: Any
    body: bytes
    #: The client's certificate, if it has shown one.
    certificate: Any = None


#: Returns the response, or None to drop the connection without one.
Handler = Callable[[Request], web.StreamResponse | None]


class Api:
    """Answers 404 until told otherwise."""

    login, password = "api-user", "api-s3cret-pw"

    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        self.requests: list[Request] = []
        self.handlers: dict[str, Handler] = {}
        self._tls = tls
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_: object) -> None:
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def reply(
        self, path: str, status: int = 200, body: Any = "", headers: dict[str, str] | None = None
    ) -> None:
        """From now on, answer this path so. A body that is not text is sent as JSON."""
        respond = web.Response if isinstance(body, str) else web.json_response
        content = {"text" if isinstance(body, str) else "data": body}
        self.handlers[path] = lambda _: respond(status=status, headers=headers, **content)

    def connection(self, **overrides: Any) -> dict[str, Any]:
        address = {"host": HOST, "port": self.port, "schema": "https" if self._tls else "http"}
        return {
            "conn_type": "http",
            **address,
            "login": self.login,
            "password": self.password,
            "extra": {},
        } | overrides

    async def _start(self) -> None:
        self._runner = web.ServerRunner(web.Server(self._handle, access_log=None), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, HOST, 0, ssl_context=self._tls).start()
        self.port = self._runner.addresses[0][1]

    async def _handle(self, incoming: web.BaseRequest) -> web.StreamResponse:
        peer = incoming.get_extra_info("peercert")
        request = Request(incoming.method, incoming.raw_path, incoming.headers, await incoming.read(), peer)
        self.requests.append(request)
        response = self.handlers.get(incoming.path, lambda _: web.Response(status=404))(request)
        if response is None and incoming.transport:
            incoming.transport.abort()
        return response if response is not None else web.Response()
