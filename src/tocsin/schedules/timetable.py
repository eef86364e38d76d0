"""Times of day on chosen days."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date, time, tzinfo
from inspect import iscoroutinefunction
from typing import Any

from tocsin.errors import BadSchedule, short_repr
from tocsin.schedules.base import Traits
from tocsin.schedules.days import StorableDays
from tocsin.schedules.pattern import Days, Pattern, Times
from tocsin.schedules.wall_clock import WallClockSchedule
from tocsin.schedules.wording import listed, time_of_day

_TIME = re.compile(r"([01]?[0-9]|2[0-3]):([0-5][0-9])(?::([0-5][0-9]))?")


@dataclass(frozen=True, init=False, repr=False)
class Timetable(WallClockSchedule):
    """Fires at each of `times` on the local dates for which `days` says yes.

    `days` is `every_day()`, `days_of_week(…)`, `days_of_month(…)`, `business_days(…)` or any callable. The search
    for a next or previous occurrence gives up after 50 years.
    """

    days: Callable[[date], bool] = field(hash=False)  # a callable object need not be hashable
    times: tuple[time, ...]

    def __init__(
        self,
        days: Callable[[date], bool],
        times: Iterable[str | time] | str | time,
        *,
        tz: str | tzinfo | None = None,
    ) -> None:
        if not callable(days) or iscoroutinefunction(days):
            raise BadSchedule(
                f"bad days {short_repr(days)}: give days_of_week('mon-fri'), say, or a plain function of a date"
            )
        if getattr(days, "__module__", None) == StorableDays.__module__ and not isinstance(days, StorableDays):
            raise BadSchedule(f"bad days {_name(days)}: call it, as in {_name(days)}(…)")
        given = times if isinstance(times, Iterable) and not isinstance(times, str) else [times]
        readings = tuple(sorted({_read_time(value) for value in given}))
        if not readings:
            raise BadSchedule(f"bad times {short_repr(times)}: give at least one, such as '09:00'")
        seconds = [reading.hour * 3600 + reading.minute * 60 + reading.second for reading in readings]
        pattern = Pattern(days if isinstance(days, StorableDays) else _AskedDays(days), Times(seconds))
        super().__init__(tz, days=days, times=readings, _pattern=pattern)

    @property
    def _time_texts(self) -> list[str]:
        return [time_of_day(at.hour * 3600 + at.minute * 60 + at.second) for at in self.times]

    def _traits(self) -> Traits:
        if not isinstance(self.days, StorableDays):
            return Traits(is_storable=False)
        return Traits(beyond_release_1_0=self.days.beyond_release_1_0())

    def _warnings(self) -> list[str]:
        return self.days.warnings() if isinstance(self.days, StorableDays) else []

    def _words(self) -> str:
        days = self.days.words() if isinstance(self.days, StorableDays) else f"on days chosen by {_name(self.days)}"
        return f"at {listed(self._time_texts)} {days}"

    def _arguments(self) -> list[str]:
        return [repr(self.days) if isinstance(self.days, StorableDays) else _name(self.days), repr(self._time_texts)]

    def _spec(self) -> dict[str, Any]:
        days = self.days.spec() if isinstance(self.days, StorableDays) else {"callable": _name(self.days)}
        return {"days": days, "times": self._time_texts}


@dataclass(frozen=True)
class AbsentCallable:
    """Stands for a callable in a process that has only read its name from the store."""

    name: str

    def __call__(self, day: date) -> bool:
        raise BadSchedule(
            f"days are chosen by {short_repr(self.name)}, which only the program that declares the job has"
        )


@dataclass(frozen=True)
class _AskedDays(Days):
    """Asks day by day, so that the callable sees no date beyond the one that answers the question."""

    chooses: Callable[[date], bool]

    def among(self, days: range) -> Iterator[int]:
        return (day for day in days if self.chooses(date.fromordinal(day)))


def _name(days: object) -> str:
    return days.name if isinstance(days, AbsentCallable) else getattr(days, "__name__", type(days).__name__)


def _read_time(value: object) -> time:
    if isinstance(value, time) and value.tzinfo is None and not value.microsecond:
        return value.replace(fold=0)
    if isinstance(value, str) and (match := _TIME.fullmatch(value.strip())):
        return time(int(match[1]), int(match[2]), int(match[3] or 0))
    raise BadSchedule(f"bad time of day {short_repr(value)}: write it like '09:00' or '17:30:15', with no offset")
