"""The official job operators whose source has been read, and where deferring them changes something."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from airflow_deferral_provider._airflow import jobs
from airflow_deferral_provider._airflow.operators import given_argument
from airflow_deferral_provider._contract.records import Stay


class Known(NamedTuple):
    #: The methods that run before the job starts, alike in both modes. A subclass may override these.
    starting: tuple[str, ...] = ()
    #: The arguments that the official trigger ignores or gets wrong.
    mishandled: tuple[str, ...] = ()
    #: The arguments that older releases of the provider do not pass on to the trigger.
    passed_on_lately: tuple[str, ...] = ()
    #: Finds any other reason for which a task would end differently.
    other_fault: Callable[[Any], Stay | None] = lambda task: None
    #: The attributes that the constructor would have set if it had been given ``deferrable=True``.
    when_deferring: Mapping[str, Any] = {}
    #: The trigger's attributes that copy a connection. Without them, it looks the connection up.
    copied_secrets: tuple[str, ...] = ()
    #: Attributes that only a wait in the slot sets, each with one that has the same value after a deferral.
    aliases: Mapping[str, str] = {}


def _fault_of_a_pod(task: Any) -> Stay | None:
    if os.environ.get("KUBECONFIG"):
        reason = "the official trigger would store the file that KUBECONFIG names, with its credentials"
        return Stay(reason, "Use a Kubernetes connection, and unset that variable.")
    if task.container_logs not in (None, task.base_container_name):
        return Stay("the official deferral would ignore its container_logs", "Remove that argument.")
    if task.do_xcom_push:
        reason = "the official deferral loses the result of a pod that a retry finds finished"
        return Stay(reason, "Remove do_xcom_push, if no task reads its result.")
    if task.execution_timeout and task.on_finish_action.value.startswith(("keep", "delete_succeeded")):
        reason = "on its execution_timeout, a deferred task would delete the pod that it now keeps"
        return Stay(reason, 'Pass on_finish_action="delete_pod".')
    return None


def _fault_of_emr_steps(task: Any) -> Stay | None:
    if isinstance(task.steps, list) and len(task.steps) == 1:
        return None
    reason = "the official trigger would give all its steps the time that each of them now has"
    return Stay(reason, "Give each task a list of one step.")


def _fault_of_a_dag_run(task: Any) -> Stay | None:
    if not jobs.RUNNER_WAITS_FOR_DAG_RUNS:
        return None
    if jobs.has_post_execute(task):
        return Stay("Airflow 3 would run its post_execute, which it now skips", "Remove that hook.")
    if task.retries and not jobs.retries_after_a_failed_dag_run():
        reason = "this Airflow would retry it after a failed run, which it now does not"
        return Stay(reason, "Pass retries=0, or upgrade Airflow.")
    return None


_AWS_CLIENT = ("region_name", "verify", "botocore_config")

#: By the name of the official class.
KNOWN = {
    "AthenaOperator": Known(passed_on_lately=_AWS_CLIENT),
    "BatchOperator": Known(("submit_job",), ("waiters",), _AWS_CLIENT),
    "BigQueryInsertJobOperator": Known(
        ("prepare_template", "_add_job_labels", "_submit_job"), ("result_timeout", "result_retry")
    ),
    "DataprocSubmitJobOperator": Known(mishandled=("wait_timeout",)),
    "DbtCloudRunJobOperator": Known(),
    "EcsRunTaskOperator": Known(("_start_task",), passed_on_lately=_AWS_CLIENT),
    "EmrAddStepsOperator": Known(
        passed_on_lately=_AWS_CLIENT,
        other_fault=_fault_of_emr_steps,
        when_deferring={"wait_for_completion": False},
    ),
    "KubernetesPodOperator": Known(
        starting=("build_pod_request_obj", "_get_ti_pod_labels", "_set_name"),
        mishandled=("callbacks", "progress_callback", "init_container_logs", "config_file"),
        other_fault=_fault_of_a_pod,
        copied_secrets=("connection_extras",),
        aliases={"remote_pod": "pod"},
    ),
    "TriggerDagRunOperator": Known(other_fault=_fault_of_a_dag_run),
}


def why_its_trigger_would_be_wrong(task: Any, official: type, known: Known) -> Stay | None:
    for name in known.mishandled:
        if given_argument(task, name) or _has_been_set(task, official, name):
            reason = f"the official trigger would ignore or mishandle its {name}"
            return Stay(reason, "Remove that argument, if it can do without.")
    for name in known.passed_on_lately:
        if getattr(task, name, None) is not None and not jobs.execute_reads(official, name):
            reason = f"this release of its provider does not give {name} to the trigger"
            return Stay(reason, "Set that in its connection, or upgrade the provider.")
    return known.other_fault(task)


def _has_been_set(task: Any, official: Any, name: str) -> bool:
    """By a subclass, which need not pass it as an argument."""
    parameter, value = inspect.signature(official.__init__).parameters.get(name), getattr(task, name, None)
    return bool(value) and (parameter is None or value != parameter.default)
