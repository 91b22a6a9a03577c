"""What the waits of each scenario wait for. `run` keeps one measurement's data from the next."""

from datetime import UTC, datetime

INTERVAL = 5
LATENCY_WAITS = 5
#: At 5 s the scheduler fails some rescheduled tasks, whose last run the executor has yet to report.
LATENCY_INTERVAL = 10

# Waits on other DAGs: one for each task of each upstream DAG.
HELPER_FILES, HELPER_TASKS = 200, 5
UPSTREAM_DAGS, UPSTREAM_TASKS = 20, 50
EXTERNAL_INTERVAL = 60
EXTERNAL_DATE = datetime(2026, 2, 14, tzinfo=UTC)

TITLES = {
    "s3-lake": "S3 keys that no listing covers",
    "s3-spread": "S3 keys under 1,000 prefixes of a small bucket",
    "s3-prefix": "S3 keys under one prefix",
    "object-storage": "Object storage paths in one folder",
    "sql": "Distinct SQL statements",
    "audit": "Audit rows",
    "http": "Distinct HTTP endpoints",
    "redis": "Redis keys",
    "files": "Files",
}
# The official run that each scenario is compared with. Its S3 trigger takes minutes to start and sends one
# HEAD per key whatever the layout, so one run serves all three. The official Redis sensor cannot defer.
OFFICIAL = {name: "s3-prefix" for name in TITLES if name.startswith("s3-")}
OFFICIAL |= {"audit": "sql", "sql": "sql", "http": "http", "files": "files"}
#: These have no official trigger, so they are compared with themselves when each wait asks alone.
UNBATCHED = ("object-storage",)
#: In these, an adopted official sensor is compared with our own.
ADOPTED = ("s3-prefix", "sql")
#: Each has a bucket of its name.
ON_MINIO = ("s3-lake", "s3-spread", "s3-prefix", "object-storage", "http")


def target(scenario: str, run: str, index: int) -> str:
    """The key, job name or relative path of one wait."""
    if scenario in ("s3-spread", "s3-lake"):
        return f"table-{index:05}/{run}/_SUCCESS"
    return f"{run}/part-{index:05}"
