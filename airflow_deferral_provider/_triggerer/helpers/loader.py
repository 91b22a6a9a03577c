"""Gets a helper to load a DAG file and fork, and tries another where the helper is to blame."""

from __future__ import annotations

import asyncio
from functools import partial

from cachetools import TTLCache

from airflow_deferral_provider._airflow import supervisor
from airflow_deferral_provider._airflow.dag_files import DagFile
from airflow_deferral_provider._checks.faults import Reported
from airflow_deferral_provider._checks.settings import Settings
from airflow_deferral_provider._checks.threads import asking_airflow
from airflow_deferral_provider._contract.answer import Fault
from airflow_deferral_provider._triggerer.helpers.conversation import Conversation, Load, Lost
from airflow_deferral_provider._triggerer.helpers.look_ups import LookUps, Message
from airflow_deferral_provider._triggerer.helpers.pool import Pool
from airflow_deferral_provider.sources import LastingFault, PassingFault

#: For all that comes before a poke: importing Airflow, fetching the bundle and parsing.
LOAD_TIMEOUT = 180.0
MEND = "Mend it, or raise [deferral] max_helper_memory or the container's limit if it needs more."
_UPGRADE = "Upgrade airflow-deferral-provider, and run `airflow-deferral doctor` on the triggerer."


class Loader:
    def __init__(self, settings: Settings) -> None:
        self._pool = Pool(settings.max_helpers, settings.max_helper_memory)
        self._look_ups = LookUps(partial(asking_airflow, supervisor.ask))
        #: Files that have ended the helper that loaded them, and so must share none for an hour.
        self._deadly: TTLCache[DagFile, None] = TTLCache(10_000, 3600)
        self._loading: set[asyncio.Task[Conversation]] = set()

    async def load(self, load: Load, patience: float | None = None) -> Conversation:
        """A load that takes longer than the caller's patience goes on, for the sake of other waits."""
        self._loading.add(loading := asyncio.create_task(self._load(load)))
        loading.add_done_callback(self._loading.discard)
        is_wanted = False
        try:
            await asyncio.wait([loading], timeout=patience)
            if not (is_wanted := loading.done()):
                raise PassingFault("a helper process is still loading the DAG file")
            return loading.result()
        finally:
            if not is_wanted:
                loading.add_done_callback(_close)

    async def close(self) -> None:
        for loading in self._loading:
            loading.cancel()
        await asyncio.gather(*self._loading, return_exceptions=True)
        await self._pool.close()

    async def _load(self, load: Load) -> Conversation:
        alone = load.file in self._deadly
        while True:
            helper = await self._pool.take(load.file, alone=alone)
            conversation, reply = Conversation(self._pool, helper, self._look_ups), {}
            try:
                reply = await asyncio.wait_for(conversation.load(load), LOAD_TIMEOUT)
            except (Lost, TimeoutError) as error:
                self._pool.retire(helper)
                if alone or helper.files == {load.file}:
                    self._deadly[load.file] = None
                    raise _could_not_load(error) from None
                alone = True  # another file may be to blame
                continue
            finally:
                if "loaded" not in reply:
                    conversation.close()
            if "loaded" in reply:
                return conversation
            if reply.get("unfit") == "stale" or "unable" in reply:
                self._pool.retire(helper)
            if "unfit" not in reply:
                raise error_in(reply)
            helper.unfit_for.add(load.file)


def error_in(reply: Message) -> Exception:
    if "fault" in reply:
        return Reported(Fault(**reply["fault"]))
    return LastingFault(f"a helper process cannot start: {reply.get('unable')}", cure=_UPGRADE)


def _could_not_load(error: Exception) -> LastingFault:
    if isinstance(error, Lost):
        return LastingFault(f"the helper process that loaded the DAG file {error}", cure=MEND)
    cure = "Check that the triggerer can fetch and import the DAG file."
    return LastingFault(f"a helper process did not load the DAG within {LOAD_TIMEOUT:g} s", cure=cure)


def _close(loading: asyncio.Task[Conversation]) -> None:
    if not loading.cancelled() and loading.exception() is None:
        loading.result().close()
