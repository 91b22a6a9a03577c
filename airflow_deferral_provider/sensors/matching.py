from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from airflow_deferral_provider._airflow.sdk import conf
from airflow_deferral_provider._backends import descriptions
from airflow_deferral_provider.sensors.base import BaseDeferrableSensor
from airflow_deferral_provider.sources import arguments, spell_time

if TYPE_CHECKING:
    from airflow_deferral_provider._airflow.sdk import Context
    from airflow_deferral_provider._backends.conditions import MatchRules
    from airflow_deferral_provider.sources import Answer


def _list_limit() -> int:
    # One more than Airflow will map, so that mapping a cut list fails and loses nothing in silence.
    return int(conf.getint("core", "max_map_length", fallback=1024)) + 1


class MatchingSensor(BaseDeferrableSensor):
    """
    A base for sensors that return a list of files or objects. Their sources sum those up in ``Matches``.

    :param min_size: a file with fewer bytes does not count.
    :param newer_than: a file that was not modified after this instant does not count.
    :param min_count: how many files must count, for each pattern.
    :param quiet_period: for how long no match may have been added, changed or removed.
    """

    template_fields: Sequence[str] = ("min_size", "min_count", "newer_than")

    def __init__(
        self,
        *,
        min_size: int | str = 0,
        min_count: int | str = 1,
        newer_than: datetime | str | None = None,
        quiet_period: float | timedelta | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.min_size = min_size
        self.min_count = min_count
        self.newer_than = newer_than
        self.quiet_period = quiet_period
        # Native rendering can make None of a template, which must not switch the rule off.
        self._has_newer_than = newer_than is not None
        if quiet_period:
            self._quiet_period = arguments.seconds("quiet_period", quiet_period)
            self._refuse_reschedule_mode("what it saw before, which quiet_period needs")

    def match_rules(self) -> MatchRules:
        """The part of the condition that ``Matches`` reads."""
        scan_all = bool(self.answer_judge() or self._quiet_period)
        rules: MatchRules = {"limit": _list_limit(), "scan_all": scan_all}
        if min_size := arguments.count("min_size", self.min_size, least=0):
            rules["min_size"] = min_size
        if (min_count := arguments.count("min_count", self.min_count, least=1)) > 1:
            rules["min_count"] = min_count
        if self._has_newer_than or self.newer_than is not None:
            rules["newer_than"] = arguments.instant("newer_than", self.newer_than).timestamp()
        if self._needs_what_has_come or (self._quiet_period and self.timeout_at is not None):
            rules["so_far_min_age"] = self._quiet_period
        return rules

    def result_so_far(self, answer: Answer, context: Context) -> list[Any]:
        return [item for matches in self._accepted_so_far(answer, context) for item in matches][
            : _list_limit()
        ]

    def _accepted_so_far(self, answer: Answer, context: Context) -> list[list[Any]]:
        """For each key or pattern."""
        return [] if self.answer_judge() else answer.so_far or []

    def describe_rules(self) -> str:
        """The same in words, for the end of ``describe()``. It is empty if one match of any kind will do."""
        rules, parts = self.match_rules(), []
        if "min_count" in rules:
            parts.append(f"at least {rules['min_count']:,} matches")
        if "min_size" in rules:
            parts.append(f"{rules['min_size']:,} or more bytes each")
        if "newer_than" in rules:
            parts.append(f"modified after {spell_time(rules['newer_than'])}")
        if self._quiet_period:
            parts.append(f"unchanged for {self._quiet_period:g} s")
        if self.answer_judge():
            parts.append(descriptions.BY_A_CALLABLE)
        return f" ({', '.join(parts)})" if parts else ""

    def _on_success(self, result: Any) -> Any:
        if isinstance(result, list) and len(result) >= _list_limit():
            self.log.warning(
                "The returned list is cut at %d matches, one more than [core] max_map_length. "
                "There may be more, and it cannot be mapped over.",
                len(result),
            )
        return result
