from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from airflow_deferral_provider.sensors.matching import MatchingSensor
from airflow_deferral_provider.sources import arguments

if TYPE_CHECKING:
    from airflow_deferral_provider._backends.conditions import ObjectStorageCondition

# Not urlsplit, for which "?" and "#" end a path. As in Airflow's own paths, the user is a connection's id.
_URL = r"(?is)([a-z][a-z0-9+]*)://(?:([^/@:]+)@)?([^/@]*)/*(.*)"


class ObjectStorageSensor(MatchingSensor):
    """
    Waits for files in any store that Airflow's object storage can reach, and returns the path, size and
    time of each.

    It also takes ``min_size``, ``min_count``, ``newer_than`` and ``quiet_period``.

    :param path: the URL of a file, of a folder with a file in it, or with wildcards: ``gs://bucket/in/*.csv``.
    :param conn_id: the store's connection. It may also stand in the URL: ``gs://conn_id@bucket/...``.
    """

    template_fields: Sequence[str] = ("path", "conn_id", *MatchingSensor.template_fields)
    source_class = "airflow_deferral_provider._backends.object_storage:ObjectStorageSource"

    def __init__(self, *, path: Any, conn_id: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.path = path
        self.conn_id = conn_id

    def condition(self) -> ObjectStorageCondition:
        url = re.fullmatch(_URL, str(arguments.present("path", self.path)).lstrip().rstrip("\r\n"))
        if url is None or not (url[3] or url[4]) or url[4].startswith("@"):
            raise arguments.refuse(
                "path", str(self.path).rpartition("@")[2], "must be a URL like gs://bucket/key"
            )
        scheme, conn_id, host, path = url.groups()
        if self.conn_id is not None:
            conn_id = arguments.text("conn_id", self.conn_id)
        return {
            "conn_id": conn_id or getattr(self.path, "conn_id", None),
            "options": {"scheme": scheme.lower()},
            "host": host,
            "path": path,
            **self.match_rules(),
        }

    def describe(self) -> str:
        condition = self.condition()
        return f"{condition['options']['scheme']}://{condition['host']}/{condition['path']}{self.describe_rules()}"
