"""Opens a store's fsspec file system, and reads its errors."""

from __future__ import annotations

from typing import Any

from airflow_deferral_provider._airflow import sdk
from airflow_deferral_provider.sources import LastingFault, causes, class_names, is_refused_certificate

_EXTRAS = {"s3": "s3fs", "gs": "gcs", "gcs": "gcs", "sftp": "sftp", "ssh": "sftp"}
_EXTRAS |= dict.fromkeys(("abfs", "abfss", "adl"), "azure")
# fsspec has no common errors, and each library is optional.
_PASSING_KINDS = {
    *("ConnectionError", "HTTPClientError", "ClientConnectionError", "ClientPayloadError", "TransportError"),
    *("ServiceRequestError", "ServiceResponseError", "ConnectionLost", "ChannelOpenError"),
    *("SFTPConnectionLost", "SFTPNoConnection"),
}


def connect(scheme: str, conn_id: str | None) -> Any:
    """Blocks: it looks the connection up, and may run a loop of its own."""
    try:
        filesystem = sdk.get_fs(scheme, conn_id)
    except (ImportError, ValueError) as error:
        if isinstance(error, ValueError) and "No filesystem registered" not in str(error):
            raise
        raise LastingFault(f"{error}. For {scheme}:// install: {_what_to_install(scheme)}") from None
    # Or fsspec would hand back this very instance after it has broken.
    type(filesystem).clear_instance_cache()
    return filesystem


def looks_passing(error: BaseException) -> bool | None:
    """None if no store's library is known to raise it."""
    if is_refused_certificate(error):
        return False
    for cause in causes(error):
        if status := _http_status(cause):
            return status >= 500 or status in (408, 429)
    return True if class_names(error) & _PASSING_KINDS else None


def _what_to_install(scheme: str) -> str:
    if (extra := _EXTRAS.get(scheme)) is None:
        return "its provider"
    also = ", with version 5.7 or later of the sftp provider" if extra == "sftp" else ""
    return f"pip install 'airflow-deferral-provider[{extra}]'{also}"


def _http_status(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore
        return int(response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))
    codes = (getattr(error, name, None) for name in ("status_code", "status", "code"))
    return next((code for code in codes if isinstance(code, int) and 400 <= code < 600), None)
