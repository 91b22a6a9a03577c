"""The arguments ``late_after`` and ``on_late_callback``, which our sensors and adopted ones share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

from airflow_deferral_provider.sources import arguments

Callbacks = Callable[..., Any] | Sequence[Callable[..., Any]] | None


class Lateness:
    #: They are here for a sensor that was adopted after it had been made.
    late_after: float | timedelta | None = None
    on_late_callback: Callbacks = None

    def _set_lateness(self, late_after: float | timedelta | None, on_late_callback: Callbacks) -> None:
        if late_after is not None:
            arguments.seconds("late_after", late_after)
        elif on_late_callback:
            raise ValueError("on_late_callback would never be called without late_after.")
        given = on_late_callback or []
        if not all(map(callable, given if isinstance(given, list | tuple) else [given])):
            raise ValueError(f"on_late_callback must be a function or a list of them, not {given!r:.200}")
        self.late_after, self.on_late_callback = late_after, on_late_callback

    @property
    def _late_seconds(self) -> float | None:
        return None if self.late_after is None else arguments.seconds("late_after", self.late_after)
