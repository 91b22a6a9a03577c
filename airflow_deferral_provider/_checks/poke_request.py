"""What a worker leaves with the trigger, so that a helper process can poke in its place."""

from __future__ import annotations

import json
from types import SimpleNamespace
from typing import NamedTuple

from airflow_deferral_provider._airflow.dag_files import DagFile
from airflow_deferral_provider.sources import Condition

#: An XCom that says that a helper's poke has been false in this try, as its worker's was.
AGREED_KEY = "deferral_helper"
#: One that says, at least once in so many seconds, how a poke that has outlasted its trigger is getting on.
LONG_POKE_KEY, SIGN_OF_LIFE = "deferral_long_poke", 15.0
#: And one that has the event of a trigger whose check has an effect, in case Airflow does not deliver it.
LAST_WORD_KEY = "deferral_last_word"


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

    @property
    def ti(self) -> SimpleNamespace:
        """Stands in for the task instance, with its ids."""
        return SimpleNamespace(**{"map_index": -1, **json.loads(self.context)["ti"]})

    @property
    def task(self) -> tuple[str, str]:
        ti = self.ti
        return ti.dag_id, ti.task_id

    @classmethod
    def read(cls, condition: Condition) -> PokeRequest:
        return cls(**{name: condition[name] for name in cls._fields if name in condition})
