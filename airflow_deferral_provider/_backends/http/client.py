"""Sends with aiohttp exactly what the http provider's hook would send."""

from __future__ import annotations

import os
import ssl
import time
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urljoin, urlsplit

from airflow_deferral_provider._airflow import hooks
from airflow_deferral_provider._backends.conditions import HttpRequest
from airflow_deferral_provider._backends.http.body import Body
from airflow_deferral_provider._backends.http.reply import Reply
from airflow_deferral_provider.sources import LastingFault, decode

if TYPE_CHECKING:
    from airflow_deferral_provider.sources import Source

MAX_BODY_BYTES = 10 * 1024 * 1024
#: The most that requests takes in one header.
_MAX_HEADER_BYTES = 65536
#: So much of an unwanted body is read, which lets the connection be used again and explains an error.
_SMALL_BODY_BYTES = 65536
_REDIRECTS = (301, 302, 303, 307, 308)
#: Any other header may be a credential, whatever its name.
_HEADERS_FOR_STRANGERS = ("user-agent", "accept", "accept-encoding")


class Hop(NamedTuple):
    request: Any
    #: The request's URL and headers, as aiohttp takes them.
    url: Any
    headers: dict[str, str]
    tls: ssl.SSLContext | bool
    proxy: str | None
    #: False once a redirect has led to another host.
    trusted: bool


class Client:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._tls_contexts: dict[str, ssl.SSLContext] = {}
        self._first_hops: dict[str, Hop] = {}

    async def open(self) -> None:
        source = self._source
        await source.require_modules(
            "airflow-deferral-provider[http]", "aiohttp", "jmespath", "airflow.providers.http.hooks.http"
        )
        await source.in_thread(self._configure)
        import aiohttp

        # As in requests, it limits connecting and each silence, and not the whole exchange.
        timeout = self.options.get("timeout")
        limits = timeout if isinstance(timeout, list | tuple) else (timeout, timeout)
        connect, read = (limit and float(limit) for limit in limits)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=source.concurrency),
            cookie_jar=aiohttp.DummyCookieJar(),  # waits share the client, and nothing else
            timeout=aiohttp.ClientTimeout(sock_connect=connect, sock_read=read),
            max_line_size=_MAX_HEADER_BYTES,
            max_field_size=_MAX_HEADER_BYTES,
            skip_auto_headers=("Content-Type",),
        )

    async def close(self) -> None:
        await self._session.close()

    def _configure(self) -> None:
        from airflow.providers.http.hooks.http import HttpHook

        connection = self._source.connection
        self._hook = HttpHook(http_conn_id=connection.conn_id)
        given = decode(self._source.options.get("extra_options", {}))
        self._requests, self.options = hooks.http_session(self._hook, connection, given)
        self._requests.headers["Accept-Encoding"] = "gzip, deflate"

    async def send(self, condition: HttpRequest, *, read_body: bool, follow: bool = True) -> Reply:
        """Preparing a request costs twice as much as sending it, so it is used again until it is refused."""
        if hop := self._first_hops.get(key := repr(condition)):
            reply = await self._send_from(hop, read_body, follow)
            if reply.status_code not in (401, 403):
                return reply
        fresh = self._first_hops[key] = await self._source.in_thread(self.first_hop, condition)
        if hop and hop.headers == fresh.headers:  # they differ if .netrc has a new password
            return reply
        return await self._send_from(fresh, read_body, follow)

    async def _send_from(self, hop: Hop, read_body: bool, follow: bool) -> Reply:
        follow = follow and self.options.get("allow_redirects", True)
        history: list[Any] = []
        for _ in range(int(self._requests.max_redirects) + 1):
            reply = await self._exchange(hop, read_body, history)
            if not (follow and reply.status_code in _REDIRECTS and "location" in reply.headers):
                return reply
            history = [*history, reply.response()]
            hop = await self._source.in_thread(self._next_hop, history, hop)
        raise LastingFault(f"the server redirected more than {self._requests.max_redirects} times")

    async def _exchange(self, hop: Hop, read_body: bool, history: list[Any]) -> Reply:
        request, body, began = hop.request, Body(self._source), time.monotonic()
        async with self._session.request(
            request.method,
            hop.url,
            headers=hop.headers,
            data=request.body.encode() if isinstance(request.body, str) else request.body,
            ssl=hop.tls,
            proxy=hop.proxy,
            allow_redirects=False,
        ) as reply:
            seconds = time.monotonic() - began
            read_body = read_body and (reply.status < 400 or not self.options.get("check_response", True))
            is_small = (reply.content_length or _SMALL_BODY_BYTES) < _SMALL_BODY_BYTES
            explains = self._source.on_worker and 400 <= reply.status < 500 and reply.status != 404
            if read_body or is_small or explains:
                async for chunk in reply.content.iter_any():
                    await body.add(chunk)
                    if not read_body and body.size >= _SMALL_BODY_BYTES:
                        break
                    if body.size > MAX_BODY_BYTES:
                        raise LastingFault(f"the response is over the limit of {MAX_BODY_BYTES} bytes")
        return Reply(request, reply.status, reply.reason or "", reply.headers, body, seconds, history)

    def first_hop(self, condition: HttpRequest) -> Hop:
        from requests import Request

        method, data = condition["method"], decode(condition["request_params"])
        arguments = {"GET": {"params": data}, "HEAD": {}}.get(method, {"data": data})
        arguments |= decode(condition["request_kwargs"])
        url = self._hook.url_from_endpoint(condition["endpoint"])
        try:
            request = self._requests.prepare_request(
                Request(method, url, decode(condition["headers"]), **arguments)
            )
        except ValueError as error:  # its message would quote a header's value
            raise LastingFault(
                f"the request's URL, headers or body are not valid ({type(error).__name__})"
            ) from None
        return self._route(request, trusted=True)

    def _next_hop(self, history: list[Any], hop: Hop) -> Hop:
        response, request = history[-1], hop.request.copy()
        request.prepare_url(urljoin(request.url, response.headers["location"]), None)
        self._requests.rebuild_method(request, response)
        if response.status_code not in (307, 308):
            request.body = None
            for name in ("Content-Length", "Content-Type"):
                request.headers.pop(name, None)
        # Once away from home, no later redirect brings the credentials back.
        trusted = hop.trusted
        if not trusted or self._requests.should_strip_auth(hop.request.url, request.url):
            if request.body:
                raise LastingFault("the server asked for the request's body to be sent to another host")
            for name in [name for name in request.headers if name.lower() not in _HEADERS_FOR_STRANGERS]:
                del request.headers[name]
            trusted = False
        self._add_cookies(request, history, trusted)
        return self._route(request, trusted)

    def _add_cookies(self, request: Any, history: list[Any], trusted: bool) -> None:
        """Send those that this host has set on the way here, besides the task's own."""
        from requests.cookies import RequestsCookieJar, get_cookie_header

        jar = RequestsCookieJar()
        for response in history:
            if not self._requests.should_strip_auth(response.url, request.url):
                jar.update(response.cookies)
        request.headers.pop("Cookie", None)
        own = history[0].request.headers.get("Cookie") if trusted else None
        if cookies := "; ".join(filter(None, [own, get_cookie_header(jar, request)])):
            request.headers["Cookie"] = cookies

    def _route(self, request: Any, trusted: bool) -> Hop:
        from requests.utils import select_proxy
        from yarl import URL

        session = self._requests
        if isinstance(session.proxies, str):
            session.proxies = {"all": session.proxies}
        settings = session.merge_environment_settings(
            request.url, dict(session.proxies or {}), None, session.verify, session.cert
        )
        proxy = select_proxy(request.url, settings["proxies"])
        secure = urlsplit(request.url).scheme == "https"
        tls = self._tls(settings["verify"], settings["cert"] if trusted else None) if secure else True
        url = URL(request.url, encoded=True).with_user(None)  # requests has made a header of any login
        proxy = proxy and (proxy if "://" in proxy else f"http://{proxy}")
        return Hop(request, url, dict(request.headers), tls, proxy, trusted)

    def _tls(self, verify: Any, cert: Any) -> ssl.SSLContext:
        from certifi import where

        if (key := repr((verify, cert))) not in self._tls_contexts:
            bundle = verify if isinstance(verify, str) else where()
            context = ssl.create_default_context(**{"capath" if os.path.isdir(bundle) else "cafile": bundle})  # type: ignore[arg-type]
            if verify is False:
                context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            if cert:
                context.load_cert_chain(*([cert] if isinstance(cert, str) else cert))
            self._tls_contexts[key] = context
        return self._tls_contexts[key]
