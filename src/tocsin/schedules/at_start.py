"""The schedules with no occurrences: a crontab's `@reboot`, and that of a command which is only run by hand."""

from dataclasses import dataclass
from typing import Any

from tocsin.schedules.base import Schedule, Traits


@dataclass(frozen=True, init=False, repr=False)
class _Unscheduled(Schedule):
    """Has no occurrences, and yet its job is never done."""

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

    def _arguments(self) -> list[str]:
        return []


@dataclass(frozen=True, init=False, repr=False)
class AtStart(_Unscheduled):
    """Its job runs through `run_on_start`."""

    def _traits(self) -> Traits:
        return Traits(runs_at_start=True)

    def _words(self) -> str:
        return "at each start"

    def _spec(self) -> dict[str, Any]:
        return {"at_start": True}


@dataclass(frozen=True, init=False, repr=False)
class OnDemand(_Unscheduled):
    """Its job runs through `run_now`."""

    def _traits(self) -> Traits:
        return Traits(is_on_demand=True, beyond_release_1_0="a command with no schedule")

    def _words(self) -> str:
        return "on demand"

    def _spec(self) -> dict[str, Any]:
        return {"on_demand": True}
