"""Build the trigger of one wait, for any side. Each scenario has a connection of its own name."""

import json
import os
import uuid
from typing import Any

from airflow.triggers.base import BaseTrigger

from dev.harness.contexts import PASSED_ON, as_a_worker_takes_it_down

from .idle import IdleTrigger
from .scenarios import EXTERNAL_DATE, EXTERNAL_INTERVAL, HELPER_TASKS, INTERVAL, UPSTREAM_TASKS, target

FIRST_ANSWERS = {"audit": "no matching row", "sql": "no rows", "redis": "no such key", "http": "HTTP 404"}
NEVER = 2.0**32
MIXED = ("s3-prefix", "audit", "sql", "redis", "files")


def build(side: str, scenario: str, run: str, index: int) -> BaseTrigger:
    if side == "idle":
        return IdleTrigger()
    if scenario == "external":
        return _on_another_dag(side, index)
    if scenario == "helpers":
        return _in_a_helper(index)
    if scenario == "mixed":
        scenario = MIXED[index % len(MIXED)]
    builder = {"official": _official, "adopted": _adopted}.get(side, _ours)
    return builder(scenario, scenario.replace("-", "_"), target(scenario, run, index))


def _ours(scenario: str, conn_id: str, name: str) -> BaseTrigger:
    from airflow_deferral_provider import sensors, triggers
    from airflow_deferral_provider._backends.file import view

    if scenario == "audit":
        kind = triggers.AuditTableTrigger
        sensor = sensors.AuditTableSensor(
            task_id="x", conn_id=conn_id, audit_table="audit", match={"job": name}
        )
    elif scenario == "sql":
        kind, sensor = triggers.SqlTrigger, sensors.SqlSensor(task_id="x", conn_id=conn_id, sql=_sql(name))
    elif scenario == "redis":
        kind = triggers.RedisKeyTrigger
        sensor = sensors.RedisKeySensor(task_id="x", redis_conn_id=conn_id, key=name)
    elif scenario == "http":
        kind = triggers.HttpTrigger
        sensor = sensors.HttpSensor(task_id="x", http_conn_id=conn_id, endpoint=f"http/{name}")
    elif scenario == "object-storage":
        kind = triggers.ObjectStorageTrigger
        sensor = sensors.ObjectStorageSensor(task_id="x", conn_id=conn_id, path=f"s3://{scenario}/{name}")
    elif scenario == "files":
        kind = triggers.FileTrigger
        sensor = sensors.FileSensor(task_id="x", fs_conn_id=conn_id, filepath=_path(name))
    else:
        kind = triggers.S3KeyTrigger
        sensor = sensors.S3KeySensor(task_id="x", aws_conn_id=conn_id, bucket_name=scenario, bucket_key=name)
    condition = sensor.condition()
    if scenario == "files":  # as its worker would have said
        condition["view"] = view.describe(_path(name))
    return kind(condition=condition, poke_interval=INTERVAL, **_from_its_worker(scenario))


def _from_its_worker(scenario: str) -> dict[str, Any]:
    """With these, a trigger writes its status whenever its answer is not the one that its worker had."""
    from airflow_deferral_provider._contract import reporting
    from airflow_deferral_provider._contract.records import Poke, TryState

    state, _ = reporting.after_poke(TryState(0, 0), Poke(words=(FIRST_ANSWERS.get(scenario, "no match"),)), 0)
    return {"status_id": uuid.uuid4().hex[:8], "known_answers": state.answer_digests, "recheck_at": NEVER}


def _official(scenario: str, conn_id: str, name: str) -> BaseTrigger:
    if scenario == "sql":
        from airflow.providers.common.sql.triggers.sql import SqlSensorTrigger

        return SqlSensorTrigger(sql=_sql(name), conn_id=conn_id, poke_interval=INTERVAL)
    if scenario == "http":
        from airflow.providers.http.triggers.http import HttpSensorTrigger

        return HttpSensorTrigger(f"http/{name}", http_conn_id=conn_id, poke_interval=INTERVAL)
    if scenario == "files":
        from airflow.providers.standard.triggers.file import FileTrigger

        return FileTrigger(_path(name), poke_interval=INTERVAL)
    from airflow.providers.amazon.aws.triggers.s3 import S3KeyTrigger

    return S3KeyTrigger(scenario, name, aws_conn_id=conn_id, poke_interval=INTERVAL)


def _adopted(scenario: str, conn_id: str, name: str) -> BaseTrigger:
    from airflow.providers.amazon.aws.sensors.s3 import S3KeySensor
    from airflow.providers.common.sql.sensors.sql import SqlSensor

    if scenario == "sql":
        sensor = SqlSensor(task_id="x", conn_id=conn_id, sql=_sql(name))
    else:
        sensor = S3KeySensor(task_id="x", aws_conn_id=conn_id, bucket_name=scenario, bucket_key=name)
    return _stand_in(sensor, {}, poke_interval=INTERVAL, **_from_its_worker(scenario))


def _stand_in(sensor: Any, context: Any, **plan: Any) -> BaseTrigger:
    """As the official sensor's worker builds it under adoption."""
    from airflow_deferral_provider._adoption.stand_ins import stand_in_for
    from airflow_deferral_provider._checks.blocking import find_source
    from airflow_deferral_provider.triggers.conditions import trigger_for

    source, condition, *_ = stand_in_for(sensor, context)
    return trigger_for(find_source(source), condition=condition, trust="confirm", **plan)


def _on_another_dag(side: str, index: int) -> BaseTrigger:
    from airflow.providers.standard.sensors.external_task import ExternalTaskSensor
    from airflow.providers.standard.triggers.external_task import WorkflowTrigger

    from airflow_deferral_provider import sensors, triggers

    dag, task = divmod(index, UPSTREAM_TASKS)
    awaited = {
        "external_dag_id": f"upstream_{dag}",
        "external_task_ids": [f"task_{task}"],
        "allowed_states": ["success"],
    }
    if side == "official":
        return WorkflowTrigger(**awaited, logical_dates=[EXTERNAL_DATE], poke_interval=EXTERNAL_INTERVAL)
    if side == "adopted":
        unedited = ExternalTaskSensor(task_id="x", **awaited)
        return _stand_in(
            unedited, {"logical_date": EXTERNAL_DATE}, poke_interval=EXTERNAL_INTERVAL, recheck_at=NEVER
        )
    sensor = sensors.ExternalTaskSensor(task_id="x", **awaited)
    sensor.read_context({"logical_date": EXTERNAL_DATE}, EXTERNAL_DATE)
    return triggers.ExternalTaskTrigger(
        condition=sensor.condition(), poke_interval=EXTERNAL_INTERVAL, trust="confirm", recheck_at=NEVER
    )


def _in_a_helper(index: int) -> BaseTrigger:
    from airflow_deferral_provider._checks.poke_request import PokeRequest
    from airflow_deferral_provider.triggers import PokeTrigger

    dag, task = divmod(index, HELPER_TASKS)
    context = json.dumps(as_a_worker_takes_it_down(f"exports_{dag}", f"wait_{task}", EXTERNAL_DATE))
    request = PokeRequest(
        str(index), "dags-folder", None, f"exports_{dag}.py", context, json.dumps(PASSED_ON), 60
    )
    return PokeTrigger(
        condition=request._asdict(), poke_interval=EXTERNAL_INTERVAL, trust="earned", recheck_at=NEVER
    )


def _sql(job: str) -> str:
    return f"SELECT 1 FROM audit WHERE job = '{job}' AND status = 'success'"


def _path(name: str) -> str:
    return os.path.join(os.environ["BENCH_FILES"], name)
