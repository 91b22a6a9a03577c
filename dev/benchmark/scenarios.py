"""What the waits of each scenario wait for. `run` keeps one measurement's data from the next."""

INTERVAL = 5

TITLES = {
    "s3-prefix": "S3 keys under one prefix",
    "s3-spread": "S3 keys under 1,000 prefixes of a small bucket",
    "s3-unlistable": "S3 keys, listing denied",
    "audit": "Audit rows",
    "sql": "Distinct SQL statements",
    "redis": "Redis keys",
    "files": "Files",
}
# The official SqlSensor serves both SQL rows, and the official Redis sensor cannot defer.
OFFICIAL = {name: name for name in TITLES if name != "redis"} | {"audit": "sql"}


def target(scenario: str, run: str, index: int) -> str:
    """The key, job name or relative path of one wait."""
    if scenario in ("s3-spread", "s3-unlistable"):
        return f"table-{index:05}/{run}/_SUCCESS"
    return f"{run}/part-{index:05}"
