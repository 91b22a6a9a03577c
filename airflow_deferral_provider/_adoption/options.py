"""What the patterns of the ``[deferral] adopt_*`` options take in."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase

from airflow_deferral_provider._airflow.sdk import conf

SENSORS, OPERATORS = "adopt_sensors", "adopt_operators"


def are_set(option: str = SENSORS) -> bool:
    return bool(_patterns(option))


def match_class(path: str, option: str = SENSORS) -> bool:
    return _matches(path, _patterns(option))


def name_class(path: str, option: str = SENSORS) -> bool:
    """In full, which says that it may run on any machine, and that its ``execute()`` may be repeated."""
    return path in _patterns(option)


def choose_pool(pool: str) -> bool:
    return _matches(pool, _patterns("adopt_pools"))


def name_pool(pool: str) -> bool:
    """In full. For jobs, that says that the pool counts deferred tasks, which a worker cannot look up."""
    return pool in _patterns("adopt_pools")


def choose_queue(queue: str) -> bool:
    return _matches(queue, _patterns("adopt_queues"))


def choose_dag(dag_id: str) -> bool:
    return _matches(dag_id, _patterns("adopt_dags") or ["*"])


def choose_every_dag() -> bool:
    return _patterns("adopt_dags") in ([], ["*"])


def _patterns(option: str) -> list[str]:
    text = conf.get("deferral", option, fallback="") or ""
    # Airflow's configuration keeps a comment at the end of a line, and quotes.
    text = re.sub(r"!\s+", "!", re.sub(r"[#;].*", "", text)).strip()
    # Brackets around all of it make a list. Any others are a pattern's own.
    as_a_list = re.fullmatch(r"\[((?:[^\[\]]|\[[^\]]*\])*)\]", text)
    return re.findall(r"""(?:\[[^\]\s]*\]|[^\s,"'])+""", as_a_list[1] if as_a_list else text)


def _matches(name: str, patterns: list[str]) -> bool:
    """Whether one pattern takes it in, and none leaves it out. Without any of the first kind, all are in."""
    taking = [pattern for pattern in patterns if not pattern.startswith("!")] or (["*"] if patterns else [])
    leaving = [pattern[1:] for pattern in patterns if pattern.startswith("!")]
    return any(fnmatchcase(name, each) for each in taking) and not any(
        fnmatchcase(name, each) for each in leaving
    )
