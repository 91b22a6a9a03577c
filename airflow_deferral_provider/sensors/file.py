from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from airflow_deferral_provider._airflow.sdk import BaseHook
from airflow_deferral_provider._backends import descriptions
from airflow_deferral_provider.sensors.matching import MatchingSensor
from airflow_deferral_provider.sources import arguments

if TYPE_CHECKING:
    from airflow_deferral_provider._backends.conditions import FileCondition


class FileSensor(MatchingSensor):
    """
    Waits for a file, a folder with a file in it, or a glob, and returns the matching paths.

    It also takes ``min_size``, ``min_count``, ``newer_than`` and ``quiet_period``.

    :param filepath: absolute, or relative to the connection's ``path``.
    :param fs_conn_id: the file system connection.
    :param recursive: let ``**`` match any depth of folders.
    :param start_from_trigger: ignored.
    :param trigger_kwargs: ignored.
    """

    template_fields: Sequence[str] = ("filepath", "fs_conn_id", *MatchingSensor.template_fields)
    ui_color = "#91818a"
    source_class = "airflow_deferral_provider._backends.file:FileSource"

    def __init__(
        self,
        *,
        filepath: str | os.PathLike[str],
        fs_conn_id: str = "fs_default",
        recursive: bool = False,
        start_from_trigger: bool = False,
        trigger_kwargs: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filepath = os.fspath(filepath) if isinstance(filepath, os.PathLike) else filepath
        self._is_whole_folder = filepath == ""  # unlike a template that renders to nothing
        self.fs_conn_id = fs_conn_id
        self.recursive = recursive

    @cached_property
    def path(self) -> str:
        """The whole path or pattern, as on the official sensor."""
        return os.path.join(
            BaseHook.get_connection(self.fs_conn_id).extra_dejson.get("path") or "", self.filepath
        )

    def condition(self) -> FileCondition:
        # A path of the user's own is whole, and must not be put below the connection's again.
        filepath = os.path.abspath(self.path) if self.is_replaced("path", FileSensor) else self.filepath
        return {
            "conn_id": arguments.text("fs_conn_id", self.fs_conn_id),
            "filepath": ""
            if self._is_whole_folder and not filepath
            else arguments.text("filepath", filepath),
            "recursive": bool(self.recursive),
            # A worker's answer fills this in. Until one has, the triggerer's folder is not trusted.
            "view": {},
            **self.match_rules(),  # type: ignore[typeddict-item]  # it takes optional keys for missing
        }

    def describe(self) -> str:
        return descriptions.file(self.filepath, self.fs_conn_id) + self.describe_rules()
