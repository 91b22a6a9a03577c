"""What a worker leaves with the trigger, so that a helper process can poke in its place."""

from __future__ import annotations

from typing import NamedTuple

from airflow_deferral_provider._airflow.dag_files import DagFile
from airflow_deferral_provider.sources import Condition


class PokeRequest(NamedTuple):
    """It is stored, as a trigger's condition, so a new field needs a default."""

    #: New at each deferral.
    id: str
    bundle: str | None
    version: str | None
    path: str
    #: As JSON text, since Airflow's serializers take some keys for their own: what the context is made from,
    #: and what the worker's run passes on to the helper's.
    context: str
    passed_on: str
    request_timeout: float

    @property
    def file(self) -> DagFile:
        return DagFile(self.bundle, self.version, self.path)

    @classmethod
    def read(cls, condition: Condition) -> PokeRequest:
        fields = {"passed_on": condition.get("memo"), **condition}  # as 0.2.0 named it
        return cls(**{name: fields[name] for name in cls._fields if name in fields})
