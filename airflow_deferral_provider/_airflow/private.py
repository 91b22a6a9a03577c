"""
The private names of Airflow and of libraries that this package uses, and a probe for them.

Only modules of ``_airflow`` use these. A worker probes before it defers, and ``doctor`` probes them all.
"""

from __future__ import annotations

import importlib
import inspect
from typing import NamedTuple

from packaging.version import Version

from airflow_deferral_provider._airflow.sdk import IS_AIRFLOW_2


class Need(NamedTuple):
    #: Each as ``module:name`` or ``module:Class.name``.
    names: tuple[str, ...]
    #: What happens where one of them is gone.
    without_them: str
    #: They are needed only where this package is installed, in at least this version.
    library: str = "airflow"
    since: str = "0"


def _by_version(on_2: tuple[str, ...], on_3: tuple[str, ...]) -> tuple[str, ...]:
    return on_2 if IS_AIRFLOW_2 else on_3


def _of(owner: str, *names: str) -> tuple[str, ...]:
    return tuple(f"{owner}.{name}" for name in names)


_RUNTIME = "airflow.sdk.execution_time"
_DEFINITIONS = "airflow.models" if IS_AIRFLOW_2 else "airflow.sdk.definitions"
_OPERATOR = f"{'airflow.models.baseoperator' if IS_AIRFLOW_2 else 'airflow.sdk.bases.operator'}:BaseOperator"

NEEDS = {
    "xcoms": Need(
        _by_version(
            ("airflow.models.xcom:BaseXCom._deserialize_value",),
            _of("airflow.sdk.bases.xcom:BaseXCom", "_set_xcom_in_db", "_get_xcom_db_ref"),
        ),
        "A try's state goes through the XCom backend, and the list of waits has no details.",
    ),
    "adoption": Need(
        (
            *_by_version(
                ("airflow.models.base:_sentinel",),
                (
                    "airflow.sdk.bases.operator:ExecutorSafeguard.tracker",
                    f"{_RUNTIME}.task_runner:RuntimeTaskInstance._ti_context_from_server",
                ),
            ),
            *_of(_OPERATOR, "_do_render_template_fields", "_pre_execute_hook", "_post_execute_hook"),
            f"{_OPERATOR}._BaseOperator__init_kwargs",
        ),
        "Adopted tasks wait as they did before.",
    ),
    "helpers": Need(
        _by_version(
            (),
            (
                f"{_RUNTIME}.task_runner:RuntimeTaskInstance._ti_context_from_server",
                "airflow.sdk.api.datamodels._generated:TaskInstance",
                "airflow.sdk.api.datamodels._generated:TIRunContext",
            ),
        ),
        "Workers run the pokes that helpers would.",
    ),
    "helpers' requests": Need(
        _by_version(
            (),
            (
                "airflow.jobs.triggerer_job_runner:ToTriggerSupervisor",
                f"{_RUNTIME}.comms:ToTask",
                f"{_RUNTIME}.supervisor:block_orm_access",
                f"{_RUNTIME}.supervisor:InProcessTestSupervisor._api_client",
            ),
        ),
        "Helpers fail, so workers run their pokes.",
    ),
    "reschedule mode": Need(
        _by_version(("airflow.sensors.base:_orig_start_date",), ()), "Our sensors fail in reschedule mode."
    ),
    "shared asset watchers": Need(
        (f"{_RUNTIME}.context:AssetStateStoreAccessors._by_name",),
        "Equal watchers of several assets log an error, and send no events.",
        since="3.3",
    ),
    "audit and testing": Need(
        (
            f"{_DEFINITIONS}.mappedoperator:MappedOperator._get_specified_expand_input",
            *_by_version(
                (
                    "airflow.models.baseoperator:BaseOperator._BaseOperator__init_kwargs",
                    "airflow.models.expandinput:MappedArgument._key",
                    "airflow.utils.task_group:MappedTaskGroup._expand_input",
                ),
                (
                    "airflow.sdk.bases.operator:BaseOperator._BaseOperator__init_kwargs",
                    f"{_DEFINITIONS}._internal.expandinput:MappedArgument._key",
                    f"{_DEFINITIONS}.taskgroup:MappedTaskGroup._expand_input",
                ),
            ),
            *_of("airflow.timetables.trigger:CronTriggerTimetable", "_expression", "_timezone", "_interval"),
            "airflow.timetables.trigger:CronTriggerTimetable._align_to_prev",
            "airflow.timetables.interval:DeltaDataIntervalTimetable._delta",
        ),
        "The audit command and run_sensor may fail on schedules, timeouts and mapped tasks.",
    ),
    "repeated S3 requests": Need(
        (
            "aiobotocore.client:AioBaseClient._endpoint",
            *_of("aiobotocore.httpsession:AIOHTTPSession", "_proxy_config", "_get_session"),
        ),
        "Each check of a missing key costs the triggerer more CPU.",
        library="aiobotocore",
    ),
    "requester pays": Need(
        ("airflow.providers.amazon.aws.hooks.s3:S3Hook._requester_pays",),
        "S3 refuses the requests of a hook that has requester_pays.",
        library="airflow.providers.amazon",
        since="9.12",
    ),
    "Redis with TLS": Need(
        ("redis.asyncio:SSLConnection._connect",),
        "Certificates are read on the triggerer's event loop.",
        library="redis",
    ),
    "database hooks": Need(
        _of("airflow.providers.common.sql.hooks.sql:DbApiHook", "_test_connection_sql", "_log"),
        "Hooks log each query, and an outage of some databases is taken for a mistake.",
        library="airflow.providers.common.sql",
    ),
}


def missing(need: str) -> list[str]:
    return [name for name in needed_here(need) if not _is_there(name)]


def needed_here(need: str) -> tuple[str, ...]:
    names, _, library, since = NEEDS[need]
    try:
        version = Version(importlib.import_module(library).__version__)
    except ImportError:
        return ()
    return names if version.release >= Version(since).release else ()


def _is_there(path: str) -> bool:
    module, _, dotted = path.partition(":")
    name, _, attribute = dotted.partition(".")
    try:
        found = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError):
        return False
    return not attribute or hasattr(found, attribute) or any(_sets(each, attribute) for each in found.__mro__)


def _sets(cls: type, attribute: str) -> bool:
    """Whether a class gives its instances this attribute."""
    init = getattr(inspect.unwrap(vars(cls).get("__init__", object)), "__code__", None)
    declared = (*getattr(cls, "__annotations__", ()), *getattr(cls, "__private_attributes__", ()))
    return attribute in (*declared, *getattr(init, "co_names", ()))
