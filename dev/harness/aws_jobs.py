"""A stand-in for the job APIs of Athena, EMR, ECS and Batch. A job runs until it is told how to end."""

import json
import threading
from collections import Counter
from typing import Any

from aiohttp import web

from .api import Api, Request
from .process import HOST

#: Each service's word for each state.
ATHENA = {"running": "RUNNING", "succeeded": "SUCCEEDED", "failed": "FAILED", "stopped": "CANCELLED"}
EMR = ATHENA | {"succeeded": "COMPLETED"}
BATCH = ATHENA | {"stopped": "FAILED"}


class AwsJobs(Api):
    """A job's id is its name, query or task definition. One with `at_once` in that needs no telling."""

    def __init__(self) -> None:
        super().__init__()
        self.states: dict[str, str] = {}
        self.starts: Counter[str] = Counter()
        #: The access keys whose requests are refused.
        self.refused: set[str] = set()
        self._lock = threading.Lock()
        paths = ("/", "/v1/submitjob", "/v1/describejobs", "/v1/terminatejob")
        self.handlers = dict.fromkeys(paths, self._answer)

    def connection(self, **overrides: Any) -> dict[str, Any]:
        extra = {"endpoint_url": f"http://{HOST}:{self.port}", "region_name": "us-east-1"}
        return {
            "conn_type": "aws",
            "login": "worker-key",
            "password": self.password,
            "extra": extra,
        } | overrides

    def end(self, name: str, state: str = "succeeded") -> None:
        with self._lock:
            if self.states[name] == "running":
                self.states[name] = state

    def _begin(self, name: str) -> str:
        self.starts[name] += 1
        self.states[name] = "succeeded" if "at_once" in name else "running"
        return name

    def _answer(self, request: Request) -> web.Response:
        if any(key in request.headers["Authorization"] for key in self.refused):
            return web.json_response({"__type": "AccessDeniedException", "message": "No."}, status=400)
        action = request.headers.get("X-Amz-Target", request.target).replace("/", ".").rpartition(".")[2]
        return web.json_response(self._body_for(action, json.loads(request.body)))

    def _body_for(self, action: str, given: Any) -> Any:
        match action:
            case "StartQueryExecution":
                return {"QueryExecutionId": self._begin(given["QueryString"])}
            case "GetQueryExecution":
                return {
                    "QueryExecution": {"Status": {"State": ATHENA[self.states[given["QueryExecutionId"]]]}}
                }
            case "DescribeCluster":
                return {"Cluster": {"Id": given["ClusterId"]}}
            case "AddJobFlowSteps":
                return {"StepIds": [self._begin(step["Name"]) for step in given["Steps"]]}
            case "DescribeStep":
                return {"Step": self._step(given["StepId"])}
            case "ListSteps":
                return {"Steps": list(map(self._step, given["StepIds"]))}
            case "RunTask":
                return {"tasks": [self._container(self._begin(given["taskDefinition"]))], "failures": []}
            case "DescribeTasks":
                return {"tasks": list(map(self._container, given["tasks"])), "failures": []}
            case "submitjob":
                return {"jobId": self._begin(given["jobName"])}
            case "describejobs":
                return {
                    "jobs": [{"jobId": name, "status": BATCH[self.states[name]]} for name in given["jobs"]]
                }
            case "StopQueryExecution" | "StopTask" | "terminatejob":
                self.end(given.get("QueryExecutionId") or given.get("task") or given["jobId"], "stopped")
                return {}
        raise NotImplementedError(action)

    def _step(self, name: str) -> Any:
        return {"Id": name, "Status": {"State": EMR[self.states[name]]}}

    def _container(self, name: str) -> Any:
        status = "RUNNING" if self.states[name] == "running" else "STOPPED"
        container = {"name": "main", "lastStatus": status, "exitCode": int(self.states[name] != "succeeded")}
        return {"taskArn": name, "lastStatus": status, "containers": [container]}
