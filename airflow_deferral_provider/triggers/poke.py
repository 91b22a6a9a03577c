from airflow_deferral_provider._runtime.helpers.source import HelperSource, first_seen
from airflow_deferral_provider.sources import Source
from airflow_deferral_provider.triggers.base import ConditionTrigger


class PokeTrigger(ConditionTrigger):
    """Has a helper process call a sensor's own ``poke()``, until that says that a worker should."""

    source = HelperSource

    async def find_source(self) -> type[Source]:
        first_seen(self.condition["id"])  # now, so that one parse serves all waits that are in line by then
        return self.source
