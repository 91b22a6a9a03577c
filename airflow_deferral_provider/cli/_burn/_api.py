"""Airflow's REST API, version 1 or 2. No message quotes a reply's body, which may echo a secret."""

from __future__ import annotations

import logging
import re
import time
from collections.abc import Iterator
from typing import Any

import httpx
from rich.progress import Progress

from airflow_deferral_provider.cli._burn._mwaa import Ticket
from airflow_deferral_provider.cli._report import Misuse, printable

PAGE = 1000  # The server lowers it to its own limit.
ATTEMPTS = 4
MAX_REDIRECTS = 5
BUSY = (429, 502, 503, 504)
URL_CURE = "Give --url the address of Airflow's web UI, with its path prefix if it has one."
MWAA_CURE = "Check that your IAM policy gives you an Airflow role that may read task instances."
BASIC_AUTH_CURE = (
    " Airflow 2 accepts a username and password only if [api] auth_backends includes "
    "airflow.providers.fab.auth_manager.api.auth.backend.basic_auth."
)


class Refused(Misuse):
    """HTTP 401 or 403."""


class NotFound(Misuse):
    """HTTP 404."""


class Api:
    def __init__(
        self, url: str, token: str, username: str, password: str, timeout: float, progress: Progress
    ) -> None:
        self.progress = progress
        self.version = ""
        self.is_v1 = False
        self._is_mwaa = False
        #: What limits the figures, for the report.
        self.notes: list[str] = []
        self._url = _base_url(url)
        logging.getLogger("httpx").setLevel(logging.WARNING)  # Under Airflow it logs every request.
        if not token and bool(username) != bool(password):
            raise Misuse("A login needs both --username and AIRFLOW_API_PASSWORD (or --password).")
        self._login = {"username": username, "password": password} if username and not token else None
        try:
            # A redirect would take the credentials somewhere that the user did not name.
            self._client = httpx.Client(timeout=timeout, follow_redirects=False)
        except (OSError, ValueError, ImportError, httpx.InvalidURL):
            raise Misuse("Cannot set up HTTP. Check SSL_CERT_FILE and the *_PROXY variables.") from None
        if token:
            self._use_token(token)
        elif self._login:
            self._client.auth = (username, password)

    def close(self) -> None:
        self._client.close()

    def log_in_to_mwaa(self, ticket: Ticket) -> None:
        """Airflow 2 then goes by its session cookie. On Airflow 3, a cookie holds the bearer token."""
        self._is_mwaa, self.is_v1 = True, ticket.is_airflow_2
        prefix, wanted = ("", "session") if self.is_v1 else ("/pluginsv2", "_token")
        response = self._request("POST", f"{self._url}{prefix}/aws_mwaa/login", data={"token": ticket.token})
        for _ in range(MAX_REDIRECTS):
            following = str(response.next_request.url) if response.next_request else ""
            if not following.startswith(f"{self._url}/"):
                break
            response = self._request("GET", following)
        cookies = {cookie.name: cookie.value or "" for cookie in self._client.cookies.jar}
        if response.is_error or wanted not in cookies:
            raise Misuse(f"{self._url} answered {response.status_code} and did not log you in. {MWAA_CURE}")
        if not self.is_v1:
            self._use_token(cookies[wanted])

    def connect(self) -> None:
        try:
            reply = self.get("/version")
        except NotFound:
            self.is_v1 = True
            reply = self.get("/version")
        self.version = self._field(reply, "version", str)
        if self._login and not self.is_v1:
            self._client.auth = None  # type: ignore[assignment]
            self._use_token(self._field(self._send("/auth/token", body=self._login), "access_token", str))

    def get(self, path: str, **query: Any) -> Any:
        return self._send(f"/api/{'v1' if self.is_v1 else 'v2'}{path}", query)

    def rows(self, path: str, key: str, label: str, **query: Any) -> Iterator[Any]:
        """Every row of a collection. A short page is not the last: only the total says so."""
        bar, offset = self.progress.add_task(label, total=None), 0
        try:
            while True:
                reply = self.get(path, limit=PAGE, offset=offset, **query)
                page, total = self._field(reply, key, list), self._field(reply, "total_entries", int)
                yield from page
                offset += len(page)
                self.progress.update(bar, completed=offset, total=total)
                if not page or offset >= total:
                    return
        finally:
            self.progress.remove_task(bar)

    def _use_token(self, token: str) -> None:
        # httpx would quote a header that it cannot send.
        if not re.fullmatch(r"[!-~]+", token.strip()):
            raise Misuse("The token holds spaces or other stray characters. Give it alone, without 'Bearer'.")
        self._client.headers["Authorization"] = f"Bearer {token.strip()}"

    def _field(self, reply: Any, key: str, kind: type) -> Any:
        if not isinstance(reply, dict) or not isinstance(reply.get(key), kind):
            raise Misuse(f"{self._url} does not answer as Airflow does: no {key!r} in its reply. {URL_CURE}")
        return reply[key]

    def _send(self, path: str, query: Any = None, body: Any = None) -> Any:
        url = self._url + path
        for attempt in range(1, ATTEMPTS + 1):
            response = self._request("POST" if body else "GET", url, params=query, json=body)
            if response.status_code not in BUSY or attempt == ATTEMPTS:
                break
            pause = response.headers.get("Retry-After", "")
            time.sleep(min(int(pause), 60) if pause.isdecimal() else attempt)
        status = response.status_code
        answered = f"{url} answered {status}"
        if status in (401, 403) and self._is_mwaa:
            raise Refused(f"{answered}. {MWAA_CURE}")
        if status in (401, 403):
            raise Refused(
                f"{answered}. Check --token, or --username and --password, and that the user may read "
                f"task instances.{BASIC_AUTH_CURE if self.is_v1 else ''}"
            )
        if status == 404:
            raise NotFound(f"{answered}. {URL_CURE}")
        if 300 <= status < 400:
            raise Misuse(
                f"{answered}, a redirect, which credentials never follow. Give --url the final address "
                "(https?), or --token if a sign-in page is in the way."
            )
        if not response.is_success:
            raise Misuse(f"{answered}. See the server's log, check --url, or try again with fewer --days.")
        try:
            return response.json()
        except ValueError:
            raise Misuse(f"{answered}, but not with JSON. Is it a sign-in page? {URL_CURE}") from None

    def _request(self, method: str, url: str, **content: Any) -> httpx.Response:
        try:
            return self._client.request(method, url, **content)
        except httpx.TimeoutException:
            raise Misuse(f"{url} did not answer in time. Raise --timeout, or lower --days.") from None
        except httpx.ConnectError as error:
            cure = "Name your CA's file in SSL_CERT_FILE." if "CERTIFICATE" in str(error) else URL_CURE
            raise Misuse(f"Cannot connect to {self._url}: {printable(str(error))}. {cure}") from None
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            raise Misuse(
                f"The request to {url} broke off ({type(error).__name__}). Check http or https in --url, "
                "and try again."
            ) from None


def _base_url(text: str) -> str:
    """A refused URL is not quoted, since it may hold a password."""
    if not text:
        raise Misuse("Give the address of Airflow's web UI in --url or AIRFLOW_API_URL, or pass --mwaa.")
    try:
        url = httpx.URL(text.strip())
        valid = url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) < 65536
    except (httpx.InvalidURL, UnicodeError):
        valid = False
    if not valid or any(character in text for character in "@?#"):
        raise Misuse(
            "--url must look like https://HOST[:PORT][/PREFIX], with no login or query in it. "
            "Credentials go in --token, or --username and --password."
        )
    return re.sub(r"(/api/v[12])?/*$", "", str(url), count=1)
