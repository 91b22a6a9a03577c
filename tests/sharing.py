"""Checks conditions on the triggerer's shared client, as the watcher would."""

from collections import Counter
from contextlib import asynccontextmanager

from airflow_deferral_provider._checks.blocking import find_source
from airflow_deferral_provider._triggerer.shared_source import SharedSource


@asynccontextmanager
async def opened(backend, *arguments):
    sensor = backend.sensor(*arguments)
    condition = sensor.condition()
    shared = SharedSource(find_source(sensor.source_class), condition)
    assert await shared.prepare() is None
    try:
        yield shared
    finally:
        await shared.close()


async def together(shared, conditions):
    """As the watcher would ask."""
    batches, outcomes = {}, {}
    for n, condition in enumerate(conditions):
        key = shared.batch_key(condition)
        batches.setdefault(("alone", n) if key is None else key, []).append(n)
    for batch in batches.values():
        outcomes.update(zip(batch, await shared.check([conditions[n] for n in batch]), strict=True))
    return [outcomes[n] for n in range(len(conditions))]


def gist(outcomes):
    return [("fault", o.passing) if o.is_fault else o[:4] for o in outcomes]


async def assert_same_alone(shared, conditions):
    alone = gist([(await shared.check([condition]))[0] for condition in conditions])
    for _ in range(2):  # the second round goes by what the first has learnt
        assert gist(await together(shared, conditions)) == alone
    return alone


def spy_on_s3(shared, page_size=1000, reorder=None):
    calls = Counter()
    reader = shared._runner.source._reader
    call = reader._call

    async def counted(operation, **arguments):
        calls[operation] += 1
        if operation != "list_objects_v2":
            return await call(operation, **arguments)
        page = await call(operation, MaxKeys=page_size, **arguments)
        return page | {"Contents": reorder(page.get("Contents", []))} if reorder else page

    reader._call = counted
    return calls
