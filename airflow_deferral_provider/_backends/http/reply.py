"""What a server has sent. Most replies are judged by their status, and never made into a ``Response``."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from email.message import Message
from typing import Any, NamedTuple

from airflow_deferral_provider._backends.http.body import Body


class Reply(NamedTuple):
    request: Any
    status_code: int
    reason: str
    #: aiohttp's, in which a name may repeat.
    headers: Any
    body: Body
    seconds: float
    #: The responses that redirected here.
    history: Sequence[Any]

    def response(self) -> Any:
        """As the ``requests.Response`` that the hook would have returned."""
        from requests import Response
        from requests.cookies import MockRequest, MockResponse
        from requests.utils import get_encoding_from_headers

        response: Any = Response()
        response.status_code, response.reason = self.status_code, self.reason
        response.url, response.request = self.request.url, self.request
        response.elapsed, response.history = timedelta(seconds=self.seconds), list(self.history)
        response.headers.update({name: ", ".join(self.headers.getall(name)) for name in self.headers})
        if "Set-Cookie" in self.headers:
            cookies = Message()
            for cookie in self.headers.getall("Set-Cookie"):
                cookies["Set-Cookie"] = cookie
            response.cookies.extract_cookies(MockResponse(cookies), MockRequest(self.request))
        response.encoding = get_encoding_from_headers(response.headers)
        response.raw = self.body.opened()
        return response
