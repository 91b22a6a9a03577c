from __future__ import annotations

from typing import TYPE_CHECKING, Any

from airflow.providers.common.compat.sdk import conf

from airflow_deferral_provider.sensors.base import BaseDeferrableSensor

if TYPE_CHECKING:
    from airflow.providers.common.compat.sdk import Context


def _list_limit() -> int:
    # One more than Airflow will map, so that mapping a cut list fails and loses nothing in silence.
    return int(conf.getint("core", "max_map_length", fallback=1024)) + 1


class MatchingSensor(BaseDeferrableSensor):
    """What the sensors that return a list of files or objects have in common."""

    def _match_rules(self) -> dict[str, Any]:
        """The part of the condition that ``Matches`` reads."""
        return {"limit": _list_limit(), "scan_all": self._judges}

    def _result(self, value: Any, context: Context) -> Any:
        if isinstance(value, list) and len(value) >= _list_limit():
            self.log.warning(
                "The returned list is cut at %d matches, one more than [core] max_map_length. "
                "There may be more, and it cannot be mapped over.",
                len(value),
            )
        return value
