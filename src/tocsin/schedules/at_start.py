"""A crontab's `@reboot`."""

from dataclasses import dataclass
from typing import Any

from tocsin.schedules.base import Schedule, Traits


@dataclass(frozen=True, init=False, repr=False)
class AtStart(Schedule):
    """Has no occurrences: its job runs through `run_on_start` alone, and so is never done."""

    def __init__(self) -> None:
        super().__init__(None)

    def describe(self) -> str:
        return self._words()  # the zone has no bearing on it

    def _next(self, after: int, until: int | None) -> None:
        return None

    def _previous(self, before: int) -> None:
        return None

    def _count(self, after: int, until: int) -> int:
        return 0

    def _shortest_gap(self) -> None:
        return None

    def _traits(self) -> Traits:
        return Traits(runs_at_start=True)

    def _words(self) -> str:
        return "at each start"

    def _arguments(self) -> list[str]:
        return []

    def _spec(self) -> dict[str, Any]:
        return {"at_start": True}
