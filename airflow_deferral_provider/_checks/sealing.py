"""Encrypts what an event or an XCom must carry and not show. Airflow logs events."""

from __future__ import annotations

import base64
import json
import secrets
from functools import lru_cache
from typing import Any

from airflow_deferral_provider._airflow.sdk import conf
from airflow_deferral_provider._contract import events
from airflow_deferral_provider.sources import LastingFault

MAX_RESULT_BYTES = 4 * 1024 * 1024


def new_key() -> str:
    return base64.urlsafe_b64encode(secrets.token_bytes(32)).decode()


def seal(found: events.Found, key: str) -> dict[str, Any]:
    if len(text := json.dumps(found.value)) > MAX_RESULT_BYTES:
        note = f"the check has had its effect, but its result is over the limit of {MAX_RESULT_BYTES} bytes"
        return events.dump(events.Failed(note), str)
    return {"version": events.VERSION, "status": "sealed", "token": encrypt(text.encode(), key)}


def unseal(stored: Any, key: str | None) -> events.Event | None:
    """Any event, sealed or not."""
    if not (isinstance(stored, dict) and stored.get("status") == "sealed"):
        return events.parse(stored)
    return events.Found(json.loads(decrypt(stored["token"], key)))


def airflows_fernet() -> Any:
    """With the keys that Airflow's own secrets are encrypted with. None without a usable one."""
    return _fernet_of(conf.get("core", "fernet_key", fallback=None) or "")


@lru_cache(1)
def _fernet_of(keys: str) -> Any:
    from cryptography.fernet import Fernet, MultiFernet

    try:
        return MultiFernet([Fernet(key.strip()) for key in keys.split(",")])
    except ValueError:  # there is none, or only a placeholder
        return None


def encrypt(data: bytes, key: str) -> str:
    from cryptography.fernet import Fernet

    return Fernet(key).encrypt(data).decode()


def decrypt(token: str, key: str | None) -> bytes:
    from cryptography.fernet import Fernet

    if key is None:
        raise LastingFault("This try's XComs were deleted, so what its trigger found cannot be read.")
    return Fernet(key).decrypt(token)
