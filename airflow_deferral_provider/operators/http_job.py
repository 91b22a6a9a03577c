from __future__ import annotations

import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from airflow_deferral_provider._airflow.masker import masked
from airflow_deferral_provider._airflow.sdk import AirflowFailException
from airflow_deferral_provider._backends.http_request import http_request
from airflow_deferral_provider.sensors import BaseDeferrableSensor
from airflow_deferral_provider.sensors._jmespath import expression
from airflow_deferral_provider.sources import LastingFault, arguments

if TYPE_CHECKING:
    from airflow_deferral_provider._airflow.sdk import Context
    from airflow_deferral_provider._backends.conditions import HttpCondition
    from airflow_deferral_provider.sources import Condition


class HttpJobOperator(BaseDeferrableSensor):
    """
    Submits a job to an API, waits for it, and returns the JSON body of its final status.

    One try submits one job. If the task gives up while the job may be running, it cancels the job.

    :param submit_endpoint: where to POST the job.
    :param json: the job.
    :param job_id_path: a JMESPath expression for the job's id in the reply.
    :param status_endpoint: where to GET the job's status; ``{job_id}`` stands for its id.
    :param success_when: a JMESPath expression on the status that ends the wait.
    :param failure_when: one that fails the task. It is tried first.
    :param cancel_endpoint: where to cancel the job, with ``{job_id}``.
    :param cancel_method: the HTTP method for that.
    :param http_conn_id: the HTTP connection.
    :param headers: sent with every request, besides the connection's.
    :param extra_options: as for ``HttpSensor``.
    """

    template_fields: Sequence[str] = (
        "http_conn_id",
        "submit_endpoint",
        "json",
        "status_endpoint",
        "cancel_endpoint",
        "headers",
    )
    template_fields_renderers = {"json": "json"}  # noqa: RUF012
    pinned_fields: Sequence[str] = ("success_when", "failure_when")
    source_class = "airflow_deferral_provider._backends.http:HttpSource"

    #: Set once the job is submitted, and restored on every resume.
    job_id: str | None = None

    def __init__(
        self,
        *,
        submit_endpoint: str,
        success_when: str,
        json: Any = None,
        job_id_path: str = "id",
        status_endpoint: str = "jobs/{job_id}",
        failure_when: str | None = None,
        cancel_endpoint: str | None = None,
        cancel_method: str = "POST",
        http_conn_id: str = "http_default",
        headers: dict[str, Any] | None = None,
        extra_options: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.submit_endpoint = submit_endpoint
        self.json = json
        self.job_id_path = expression("job_id_path", job_id_path or "")
        self.status_endpoint = status_endpoint
        self.success_when = expression("success_when", success_when or "")
        self.failure_when = expression("failure_when", failure_when)
        self.cancel_endpoint = cancel_endpoint
        self.cancel_method = cancel_method
        self.http_conn_id = http_conn_id
        self.headers = headers or {}
        self.extra_options = extra_options or {}

    def condition(self) -> HttpCondition:
        return {
            **http_request(self, "GET", self._with_job_id("status_endpoint")),
            "not_yet_codes": [],
            # A new job may take a moment to show, but one that is gone must not stall the task.
            "outage_codes": ["404"],
            "success_when": self.success_when,
            "failure_when": self.failure_when,
            "read_body": True,
            "return_body": True,
        }

    def describe(self) -> str:
        job = self.job_id or f"at {masked(self.submit_endpoint).partition('?')[0]}"
        return f"the job {job} on {self.http_conn_id} (done when `{self.success_when}`)"

    def before_waiting(self, context: Context) -> Mapping[str, Any]:
        self.condition()  # a bad status_endpoint must fail before there is a job
        return {"job_id": self.job_id or self._submit(_idempotency_key(context))}

    def announce_job(self, context: Context) -> None:
        with suppress(Exception):  # the job must not be given up for this
            context["ti"].xcom_push(key="job_id", value=self.job_id)

    def cancel_request(self) -> Condition | None:
        if self.cancel_endpoint is None:
            return None
        return dict(http_request(self, self.cancel_method, self._with_job_id("cancel_endpoint")))

    def _submit(self, key: str) -> str:
        endpoint = arguments.text("submit_endpoint", self.submit_endpoint)
        request = http_request(self, "POST", endpoint, kwargs={"json": self.json})
        request["headers"] = {"Idempotency-Key": key, **request["headers"]}
        self.log.info("Submitting the job, with the Idempotency-Key %s.", key)
        answer = self.send_once(dict(request))
        status = 0 if answer.details is None else answer.details.status_code
        if status in (301, 307, 308) or 400 <= status < 500:
            raise LastingFault(f"The job was refused: {answer.note}")
        if answer.state == "found" and (job_id := self._job_id_in(answer.details)) is not None:
            self.log.info("Submitted the job %s.", job_id)
            return job_id
        reason = answer.note or f"the reply has no usable id at {self.job_id_path!r}"
        raise AirflowFailException(
            f"The job may have been submitted, but its id is unknown: {reason}. The task is not retried, "
            f"since that could run the job twice. Look for the Idempotency-Key {key} before clearing it."
        )

    def _job_id_in(self, response: Any) -> str | None:
        import jmespath

        with suppress(ValueError):
            found = jmespath.search(self.job_id_path or "", response.json())
            if type(found) in (str, int) and str(found).strip(". "):  # ".." would climb the URL
                return str(found)
        return None

    def _with_job_id(self, name: str) -> str:
        return arguments.text(name, getattr(self, name)).replace(
            "{job_id}", quote(self.job_id or "", safe="")
        )


def _idempotency_key(context: Context) -> str:
    """The same whenever this try runs, and different for every other."""
    ti = context["ti"]
    names = ("dag_id", "run_id", "task_id", "map_index", "try_number", "id")
    return str(uuid.uuid5(uuid.NAMESPACE_URL, repr([str(getattr(ti, name, None)) for name in names])))
