"""Where the client libraries have no public way to do what a source needs."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any


async def repeater_of_head(client: Any, request: Any) -> Callable[[], Any]:
    """What aiobotocore's ``send`` would do, less its conversions, which would nearly double the cost."""
    from yarl import URL

    http = client._endpoint.http_session
    proxy = http._proxy_config.proxy_url_for(request.url)
    session = await http._get_session(proxy)
    headers = {name: v.decode() if isinstance(v, bytes) else v for name, v in request.headers.items()}
    headers["Accept-Encoding"] = "identity"
    return partial(session.head, URL(request.url, encoded=True), headers=headers, proxy=proxy)


def redis_tls_connection(in_thread: Callable[..., Awaitable[Any]]) -> Any:
    """A class of connections that read their certificates from disk off the loop."""
    from redis.asyncio import SSLConnection

    class TlsConnection(SSLConnection):
        async def _connect(self) -> None:
            await in_thread(self.ssl_context.get)
            await super()._connect()  # type: ignore[no-untyped-call]

    return TlsConnection
