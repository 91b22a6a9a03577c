from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from airflow_deferral_provider._backends import descriptions
from airflow_deferral_provider._backends.http_request import http_request
from airflow_deferral_provider.sensors._jmespath import expression
from airflow_deferral_provider.sensors.base import BaseDeferrableSensor
from airflow_deferral_provider.sources import arguments

if TYPE_CHECKING:
    from airflow_deferral_provider._airflow.sdk import Context
    from airflow_deferral_provider._backends.conditions import HttpCondition
    from airflow_deferral_provider.sources import Answer


class HttpSensor(BaseDeferrableSensor):
    """
    Repeats a request until it succeeds, and returns ``{"status_code": ...}``.

    :param endpoint: the part of the URL after the connection's.
    :param http_conn_id: the HTTP connection.
    :param method: the HTTP method.
    :param request_params: the query of a GET, or the body of another method.
    :param request_kwargs: further arguments of ``requests.Request``, such as ``json``.
    :param headers: sent besides the connection's.
    :param response_error_codes_allowlist: the error statuses that mean "not yet"; by default ``["404"]``.
    :param response_check: given a ``requests.Response`` on a worker, says whether the wait is over.
    :param success_when: a JMESPath expression that must hold on the JSON body.
    :param failure_when: one that fails the task. It is tried first.
    :param extra_options: as for the hook: ``verify``, ``cert``, ``proxies``, ``timeout`` and the like.
    :param tcp_keep_alive: ignored, like the three after it: every request has a time limit.
    """

    template_fields: Sequence[str] = ("endpoint", "request_params", "headers", "http_conn_id")
    pinned_fields: Sequence[str] = ("request_kwargs", "success_when", "failure_when")
    source_class = "airflow_deferral_provider._backends.http:HttpSource"

    def __init__(
        self,
        *,
        endpoint: str,
        http_conn_id: str = "http_default",
        method: str = "GET",
        request_params: dict[str, Any] | str | None = None,
        request_kwargs: dict[str, Any] | None = None,
        headers: dict[str, Any] | None = None,
        response_error_codes_allowlist: list[str] | None = None,
        response_check: Callable[..., Any] | None = None,
        success_when: str | None = None,
        failure_when: str | None = None,
        extra_options: dict[str, Any] | None = None,
        tcp_keep_alive: bool = True,
        tcp_keep_alive_idle: int = 120,
        tcp_keep_alive_count: int = 20,
        tcp_keep_alive_interval: int = 30,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.endpoint = endpoint
        self._at_root = endpoint == ""
        self.http_conn_id = http_conn_id
        self.method = method
        self.request_params = request_params or {}
        self.request_kwargs = request_kwargs or {}
        self.headers = headers or {}
        allowlist = response_error_codes_allowlist
        self.response_error_codes_allowlist = ("404",) if allowlist is None else tuple(allowlist)
        self.response_check = arguments.function("response_check", response_check)
        self.success_when = expression("success_when", success_when)
        self.failure_when = expression("failure_when", failure_when)
        self.extra_options = extra_options or {}
        self.tcp_keep_alive = tcp_keep_alive
        self.tcp_keep_alive_idle = tcp_keep_alive_idle
        self.tcp_keep_alive_count = tcp_keep_alive_count
        self.tcp_keep_alive_interval = tcp_keep_alive_interval

    def condition(self) -> HttpCondition:
        # An empty endpoint is the connection's own URL, unless a template rendered to nothing.
        endpoint = "" if self._at_root and not self.endpoint else arguments.text("endpoint", self.endpoint)
        return {
            **http_request(self, self.method, endpoint, self.request_params, self.request_kwargs),
            "not_yet_codes": [str(code) for code in self.response_error_codes_allowlist],
            "outage_codes": [],
            "success_when": self.success_when,
            "failure_when": self.failure_when,
            "read_body": bool(self.response_check or self.success_when or self.failure_when),
            "return_body": False,
        }

    def describe(self) -> str:
        parameters = self.without_secrets(self.request_params)
        request = descriptions.request(self.method, self.endpoint, parameters, self.http_conn_id)
        tests = [f"`{self.success_when}`"] if self.success_when else []
        tests += ["its callable"] if self.response_check else []
        judged = f" (accepted by {' and '.join(tests)})" if tests else ""
        return request + judged

    def answer_judge(self) -> Callable[[Answer, Context], Any] | None:
        return None if self.response_check is None else self._check_response

    def _check_response(self, answer: Answer, context: Context) -> Any:
        from airflow_deferral_provider._airflow.sdk import determine_kwargs

        check, response = self.response_check, answer.details
        return check(response, **determine_kwargs(check, [response], context or {}))
