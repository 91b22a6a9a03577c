"""It imports nothing of Airflow, since ``burn`` runs without it."""

import re


def is_named_like_a_sensor(class_name: str) -> bool:
    """For where only the name is known, as in Airflow's database, or in a file that is not imported."""
    return bool(re.fullmatch(r"_?[A-Z]\w*Sensor(Async|Operator|V?\d+|With\w+)?", class_name))
