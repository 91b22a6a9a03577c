"""It imports nothing of Airflow, since ``burn`` runs without it."""

import re

_OF_A_TIME = {
    "DateTimeSensor",
    "TimeSensor",
    "TimeSensorAsync",
    "TimeDeltaSensor",
    "WaitSensor",
    "DayOfWeekSensor",
}
#: Official operators that wait for a job and can defer.
_OF_A_JOB = re.compile(
    r"(Athena|Batch|BigQueryInsertJob|DataprocSubmitJob|DbtCloudRunJob|EcsRunTask|EmrAddSteps|GlueJob"
    r"|TriggerDagRun|\w+Pod)Operator"
)


def is_named_like_a_job_operator(class_name: str) -> bool:
    return bool(_OF_A_JOB.fullmatch(class_name))


def is_named_like_a_sensor(class_name: str) -> bool:
    """For where only the name is known, as in Airflow's database, or in a file that is not imported."""
    return bool(re.fullmatch(r"_?[A-Z]\w*Sensor(Async|Operator|V?\d+|With\w+)?", class_name))


def waits_for_a_time(sensor: object) -> bool:
    """Whether it is, or extends, a sensor of a time, of Airflow's or of this package's."""
    return any(
        each.__name__ in _OF_A_TIME and each.__module__.startswith(("airflow.", "airflow_deferral_provider."))
        for each in sensor.__class__.__mro__
    )
