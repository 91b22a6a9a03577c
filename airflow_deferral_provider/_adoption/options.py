"""Which sensors ``[deferral] adopt_sensors`` and ``adopt_dags`` take in."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase

from airflow_deferral_provider._adoption.classes import SensorClass
from airflow_deferral_provider._airflow.sdk import conf


def choose_class(path: str, facts: SensorClass) -> bool:
    patterns = _patterns("adopt_sensors")
    return _matches(path, patterns) and (path in patterns or not facts.must_be_named)


def choose_dag(dag_id: str) -> bool:
    return _matches(dag_id, _patterns("adopt_dags") or ["*"])


def choose_every_dag() -> bool:
    return _patterns("adopt_dags") in ([], ["*"])


def _patterns(option: str) -> list[str]:
    text = conf.get("deferral", option, fallback="") or ""
    # Airflow's configuration keeps a comment at the end of a line, and quotes.
    return re.findall(r"""[^\s,"'\[\]]+""", re.sub(r"!\s+", "!", re.sub(r"[#;].*", "", text)))


def _matches(name: str, patterns: list[str]) -> bool:
    """Whether one pattern takes it in, and none leaves it out. Without any of the first kind, all are in."""
    taking = [pattern for pattern in patterns if not pattern.startswith("!")] or (["*"] if patterns else [])
    leaving = [pattern[1:] for pattern in patterns if pattern.startswith("!")]
    return any(fnmatchcase(name, each) for each in taking) and not any(
        fnmatchcase(name, each) for each in leaving
    )
