from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import partial

from airflow_deferral_provider._airflow.hooks import patched_s3_reads, requester_pays
from airflow_deferral_provider._backends.arrivals import ListsArrivals, Page, Pick
from airflow_deferral_provider._backends.conditions import S3Condition
from airflow_deferral_provider._backends.s3 import errors
from airflow_deferral_provider._backends.s3.client import make_client, make_hook
from airflow_deferral_provider._backends.s3.listings import Listings
from airflow_deferral_provider._backends.s3.reader import Reader
from airflow_deferral_provider._backends.s3.targets import (
    NewMatches,
    Sighting,
    Target,
    folder,
    literal_prefix,
)
from airflow_deferral_provider.sources import Answer, LastingFault, Matches, Source


class S3Source(ListsArrivals[S3Condition], Source[S3Condition]):
    async def open(self) -> None:
        await self.require_modules(
            "airflow-deferral-provider[s3]",
            "aiobotocore.session",
            "regex",
            "airflow.providers.amazon.aws.hooks.s3",
        )
        hook = self.sensor_hook or await self.in_thread(make_hook, self.connection, self.options)
        if self.on_worker and (patched := patched_s3_reads(hook)):
            raise LastingFault(
                f"the hook's {patched[0]} is overridden or patched, but this sensor takes only credentials "
                "and an endpoint from a hook. Move that logic into check_fn or poke(). In a test, patch the "
                "sensor's poke(), or point its connection at a local S3 server."
            )
        client = await self.in_thread(make_client, hook, self.concurrency, self.in_thread)
        self._reader = Reader(self, client, requester_pays(hook))
        self._listings = Listings(self._reader)

    async def close(self) -> None:
        await self._reader.client.close()

    def batch_key(self, condition: S3Condition) -> Hashable | None:
        bucket, key = condition["keys"][0]
        if self._listings.is_alone(bucket, key):
            return None
        # A listing for a pattern can be long, so only its neighbours wait for it.
        return (
            bucket
            if condition["match"] == "exact"
            else (bucket, folder(literal_prefix(key, condition["match"])))
        )

    @classmethod
    def lane(cls, condition: S3Condition) -> Hashable:
        bucket, key = condition["keys"][0]
        return bucket, folder(key).partition("/")[0]  # S3 throttles by prefix

    async def check_many(self, conditions: Sequence[S3Condition]) -> Sequence[Answer | Exception]:
        if conditions[0]["match"] == "exact":
            return await self._check_keys(conditions)
        return await self._check_patterns(await self.for_each(self._targets, conditions))

    async def list_arrivals(
        self, conditions: Sequence[S3Condition], picks: Sequence[Pick]
    ) -> Sequence[Answer | Exception]:
        pages = (partial(Page, pick=pick) for pick in picks)
        wanted = await self.for_each(lambda each: self._targets(*each), zip(conditions, pages, strict=True))
        return await self._check_patterns(wanted)

    async def _check_keys(self, conditions: Sequence[S3Condition]) -> Sequence[Answer | Exception]:
        # Only strings are held across requests. Thousands of objects would set off full collections.
        wanted = defaultdict(set)
        for condition in conditions:
            for bucket, key in condition["keys"]:
                wanted[bucket].add(key)
        seen = {bucket: await self._sight(bucket, keys) for bucket, keys in wanted.items()}

        async def conclude(condition: S3Condition) -> Answer:
            targets = await self._targets(condition)
            for target in targets:
                target.take(seen[target.bucket][target.key])
            return await self._conclude(targets)

        def is_one_missing_key(condition: S3Condition) -> bool:
            keys = condition["keys"]
            return len(keys) == 1 and seen[keys[0][0]][keys[0][1]] is None

        # That is nearly every answer, and it takes no sums.
        missing = [is_one_missing_key(condition) for condition in conditions]
        rest = [each for each, is_missing in zip(conditions, missing, strict=True) if not is_missing]
        concluded = iter(await self.for_each(conclude, rest))
        return [Matches.NONE if is_missing else next(concluded) for is_missing in missing]

    async def _sight(self, bucket: str, keys: set[str]) -> dict[str, Sighting]:
        # A worker's single poke could learn nothing from a probe.
        seen = {} if self.on_worker else await self._listings.sight_keys(bucket, keys)
        rest = list(keys - seen.keys())
        seen.update(zip(rest, await self.for_each(partial(self._reader.head, bucket), rest), strict=True))
        return seen

    async def _check_patterns(
        self, wanted: Sequence[list[Target] | Exception]
    ) -> Sequence[Answer | Exception]:
        folders = defaultdict(list)
        for targets in wanted:
            for target in () if isinstance(targets, Exception) else targets:
                folders[target.bucket, folder(target.prefix)].append(target)
        for (bucket, _), targets in folders.items():
            await self.for_each(self._reader.scan, await self._listings.answer_patterns(bucket, targets))
        return await self.for_each(self._conclude, wanted)

    async def _targets(self, condition: S3Condition, new_matches: NewMatches = Matches) -> list[Target]:
        return [
            Target(condition, bucket, key, self.on_worker, new_matches) for bucket, key in condition["keys"]
        ]

    async def _conclude(self, targets: list[Target] | Exception) -> Answer:
        if isinstance(targets, Exception):
            raise targets
        for target in targets:
            if target.error:
                raise target.error.with_traceback(None)
        answer = Matches.answer({target.url: target.matches for target in targets})
        if (answer.state == "found" or answer.so_far) and targets[0].keep_details:
            return answer._replace(details=[await self._reader.metadata(target) for target in targets])
        return answer

    def is_passing(self, error: BaseException) -> bool:
        return errors.is_passing(error) or (not errors.status(error) and super().is_passing(error))

    def needs_new_client(self, error: BaseException) -> bool:
        return errors.is_denied(error)
