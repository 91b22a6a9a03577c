"""An aiobotocore client, configured by the amazon provider's hook, that never blocks the loop."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime
from functools import cache
from types import SimpleNamespace
from typing import Any

from airflow_deferral_provider import __version__
from airflow_deferral_provider._airflow.hooks import use_connection
from airflow_deferral_provider.sources import LastingFault, decode

InThread = Callable[..., Awaitable[Any]]


def make_hook(connection: Any, options: dict[str, Any]) -> Any:
    from airflow.providers.amazon.aws.hooks.s3 import S3Hook

    hook = S3Hook(
        aws_conn_id=connection and connection.conn_id,
        region_name=options.get("region_name"),
        verify=options.get("verify"),
        config=decode(options.get("botocore_config")),
    )
    if connection is not None:
        use_connection(hook, connection)
    return hook


def make_client(hook: Any, concurrency: int, in_thread: InThread) -> Any:
    """Blocks: it reads botocore's models and may assume a role."""
    from aiobotocore.config import AioConfig
    from aiobotocore.session import AioSession
    from botocore import UNSIGNED
    from botocore import __version__ as botocore_version

    # The hook's async session would refresh a role on the loop, so its blocking one supplies credentials.
    blocking_session = hook.get_session(region_name=hook.region_name)
    session = AioSession(profile=hook.conn_config.profile_name)
    session.register_component("data_loader", _shared_loader())
    session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_parse_time)
    # One retry covers a pooled connection that has gone stale; the next check does the rest.
    retries = {"mode": "standard", "total_max_attempts": 2}
    # request_timeout limits each request already, and aiohttp's own limit takes three timers for each.
    config = AioConfig(retries=retries, max_pool_connections=concurrency, read_timeout=None)
    # botocore would build its own user agent twice for each request, at a fifth of a HEAD's cost.
    agent = f"airflow-deferral-provider/{__version__} Botocore/{botocore_version}"
    config = config.merge(AioConfig(user_agent=agent)).merge(hook.config)
    if config.signature_version is not UNSIGNED:
        credentials = _refreshed_in_thread(blocking_session.get_credentials(), in_thread)
        _use(credentials, session)
    context = session.create_client(
        "s3",
        region_name=blocking_session.region_name,
        endpoint_url=hook.conn_config.get_service_endpoint_url(service_name="s3"),
        verify=hook.verify,
        config=config,
    )
    # Entering is a coroutine, but all it does is block. No socket exists until the first request.
    return asyncio.run(context.__aenter__())


def _use(credentials: Any, session: Any) -> None:
    """``set_credentials`` takes only fixed ones."""

    async def load_credentials() -> Any:
        return credentials

    session.register_component("credential_provider", SimpleNamespace(load_credentials=load_credentials))
    if asyncio.run(session.get_credentials()) is not credentials:  # it would sign with the machine's own
        raise LastingFault(
            "this aiobotocore ignores the connection's keys, so upgrade airflow-deferral-provider"
        )


def _parse_time(text: Any) -> Any:
    """botocore's general parser takes most of the time that a page of a listing costs."""
    from botocore.utils import parse_timestamp

    if isinstance(text, str) and text.endswith("Z"):
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    return parse_timestamp(text)


@cache
def _shared_loader() -> Any:
    """Each loader holds megabytes of parsed models."""
    from botocore.loaders import create_loader

    return create_loader()


def _refreshed_in_thread(credentials: Any, in_thread: InThread) -> Any:
    """botocore's credentials, as aiobotocore wants them."""
    from aiobotocore.credentials import AioCredentials
    from botocore.exceptions import NoCredentialsError

    if credentials is None:
        raise NoCredentialsError

    async def get_frozen_credentials() -> Any:
        if hasattr(credentials, "refresh_needed") and credentials.refresh_needed():
            return await in_thread(credentials.get_frozen_credentials)
        return credentials.get_frozen_credentials()

    adapter = AioCredentials(access_key="", secret_key="", method=credentials.method)
    adapter.get_frozen_credentials = get_frozen_credentials
    return adapter
