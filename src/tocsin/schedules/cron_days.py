"""The day-of-month, month and day-of-week fields of a cron expression, which together choose its days."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from tocsin.errors import short_repr
from tocsin.schedules.cron_fields import DAY_OF_MONTH, DAY_OF_WEEK, MONTH, read_field
from tocsin.schedules.pattern import Month, MonthlyDays, month_of

_SUNDAY, _SATURDAY = 0, 6
_LENGTHS = {2: (28, 29), 4: (30,), 6: (30,), 9: (30,), 11: (30,)}


@dataclass(frozen=True)
class Dates:
    """The day-of-month field. A negative day counts from the end of the month."""

    plain: frozenset[int]
    nearest_weekday: frozenset[int]

    @property
    def everything(self) -> bool:
        return self.plain.issuperset(range(1, 32))

    def in_month(self, month: Month) -> set[int]:
        moved = {_nearest_weekday(month, day) for day in existing_days(month, self.nearest_weekday)}
        return existing_days(month, self.plain) | moved


@dataclass(frozen=True)
class Weekdays:
    """The day-of-week field. `nth` holds pairs of a place in the month (-1 is the last) and a weekday."""

    plain: frozenset[int]
    nth: frozenset[tuple[int, int]]

    @property
    def everything(self) -> bool:
        return len(self.plain) == 7

    def in_month(self, month: Month) -> set[int]:
        return {
            day
            for day in month.days
            if (weekday := month.weekday(day)) in self.plain
            or ((day + 6) // 7, weekday) in self.nth
            or (day + 7 > month.length and (-1, weekday) in self.nth)
        }


@dataclass(frozen=True)
class CronDays(MonthlyDays):
    dates: Dates
    months: tuple[int, ...]
    weekdays: Weekdays
    either: bool  # whether one of the two day fields is enough
    # The days depend only on a month's first weekday and length, of which there are 28 pairs.
    _by_shape: dict[tuple[int, int], Sequence[int]] = field(default_factory=dict, compare=False, repr=False)

    def in_month(self, month: Month) -> Sequence[int]:
        if month.number not in self.months:
            return ()
        shape = month.first_weekday, month.length
        if shape not in self._by_shape:
            dates, weekdays = self.dates.in_month(month), self.weekdays.in_month(month)
            self._by_shape[shape] = sorted(dates | weekdays if self.either else dates & weekdays)
        return self._by_shape[shape]

    def possible_weekdays(self) -> Sequence[int]:
        return range(7) if self.either else sorted({*self.weekdays.plain, *(day for _, day in self.weekdays.nth)})

    def check_possible(self, years: Sequence[int] | None = None) -> None:
        # Sooner or later each month begins on each weekday.
        any_year = (
            Month(0, number, weekday, length)
            for weekday in range(7)
            for number in self.months
            for length in _LENGTHS.get(number, (31,))
        )
        months = (month_of(year, number) for year in years for number in self.months) if years else any_year
        if not any(map(self.in_month, months)):
            raise ValueError("it never fires, as none of its months has such a day")


def existing_days(month: Month, days: frozenset[int]) -> set[int]:
    """Those of `days` that this month has, with the negative ones counted from its end."""
    return {day if day > 0 else month.length + 1 + day for day in days if abs(day) <= month.length}


def _nearest_weekday(month: Month, day: int) -> int:
    if month.weekday(day) == _SATURDAY:
        return day - 1 if day > 1 else day + 2
    if month.weekday(day) == _SUNDAY:
        return day + 1 if day < month.length else day - 2
    return day


@lru_cache(maxsize=1024)
def read_days(dates: str, months: str, weekdays: str) -> CronDays:
    """The three fields, in capitals. A fault is a ValueError that gives the cause."""
    dates, weekdays = ("*" if text == "?" else text for text in (dates, weekdays))
    either = not dates.startswith("*") and not weekdays.startswith("*")
    return CronDays(_read_dates(dates), read_field(MONTH, months), _read_weekdays(weekdays), either)


def _read_dates(text: str) -> Dates:
    plain: set[int] = set()
    nearest_weekday: set[int] = set()
    for item in text.split(","):
        day = item.removesuffix("W")
        target = plain if day == item else nearest_weekday
        if last := re.fullmatch(r"L(?:-([0-9]+))?", day):
            if int(last[1] or 0) > 30:
                raise ValueError(f"{short_repr(item)} goes back more than 30 days")
            target.add(-1 - int(last[1] or 0))
        elif day == item or day.isdigit():
            target.update(read_field(DAY_OF_MONTH, day))
        else:
            raise ValueError(f"W needs a single day, as in 15W, not {short_repr(item)}")
    return Dates(frozenset(plain), frozenset(nearest_weekday))


def _read_weekdays(text: str) -> Weekdays:
    plain: set[int] = set()
    nth: set[tuple[int, int]] = set()
    for item in text.split(","):
        if "#" in item:
            weekday, _, place = item.partition("#")
            if place not in ("1", "2", "3", "4", "5"):
                raise ValueError(f"the number after # in {short_repr(item)} must be 1-5")
            nth.add((int(place), DAY_OF_WEEK.number(weekday) % 7))
        elif item == "L":
            raise ValueError("L in the day of week field needs a day, as in 5L for the last Friday")
        elif item.endswith("L"):
            nth.add((-1, DAY_OF_WEEK.number(item[:-1]) % 7))
        else:
            plain.update(read_field(DAY_OF_WEEK, item))
    return Weekdays(frozenset(plain), frozenset(nth))
