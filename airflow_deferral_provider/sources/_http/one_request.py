from __future__ import annotations

from collections.abc import Sequence

from airflow_deferral_provider._errors import LastingFault
from airflow_deferral_provider.sources._answer import Answer, Condition
from airflow_deferral_provider.sources._base import causes
from airflow_deferral_provider.sources._http.source import HttpSource


class OneRequestSource(HttpSource):
    """
    Sends a request that has an effect, once, and follows no redirect.

    The answer is "found", with the response as its details, or "failed" if the reply was lost. An error
    means that nothing was sent.
    """

    async def check_many(self, conditions: Sequence[Condition]) -> Sequence[Answer | Exception]:
        import aiohttp

        [condition] = conditions
        try:
            # Preparing it first tells a bad argument from a lost reply.
            await self.in_thread(self._client._first_hop, condition)
        except Exception as error:
            return [error if isinstance(error, LastingFault) else LastingFault(self._fault(error).message)]
        try:
            async with self.request():
                response = await self._client.send(condition, read_body=True, follow=False)
        except Exception as error:
            if any(
                isinstance(cause, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
                for cause in causes(error)
            ):
                return [error]
            return [Answer.failed(self._fault(error).message)]
        return [Answer("found", details=response)]
