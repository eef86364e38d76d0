"""The choices of days that a `Timetable` can store."""

import re
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from typing import Any

from tocsin.errors import BadSchedule, short_repr
from tocsin.schedules.countries import calendar_of, read_country, subdivision_warning
from tocsin.schedules.cron import FieldValue, as_list, field_text
from tocsin.schedules.cron_days import existing_days
from tocsin.schedules.cron_fields import DAY_OF_WEEK, read_field
from tocsin.schedules.pattern import Month, MonthlyDays
from tocsin.schedules.wording import listed, month_day_ranges, ordinal, weekday_ranges

_MOST_BUSINESS_DAYS = 23


class StorableDays(MonthlyDays):
    @abstractmethod
    def words(self) -> str: ...

    @abstractmethod
    def spec(self) -> dict[str, Any]: ...

    def warnings(self) -> list[str]:
        return []

    def beyond_release_1_0(self) -> str | None:
        return None


def every_day() -> StorableDays:
    """Each day of the calendar."""
    return _EveryDay()


def days_of_week(days: FieldValue, *more: int | str) -> StorableDays:
    """Weekdays as text such as "mon-fri", or as numbers with 0 (or 7) for Sunday."""
    text = ",".join(field_text("days of week", value) for value in (days, *more))
    try:
        return _DaysOfWeek(read_field(DAY_OF_WEEK, text.upper()))
    except ValueError as cause:
        raise BadSchedule(f"bad days of week {short_repr(text)}: {cause}") from None


def days_of_month(days: int | Iterable[int], *more: int) -> StorableDays:
    """Days by number; -1 is the last. A month that lacks one goes without it."""
    given = [*as_list(days), *more]
    if not 1 <= len(given) <= 62:
        raise BadSchedule(f"bad days of month {short_repr(days)}: give 1 to 62 days")
    return _DaysOfMonth(frozenset(_place("day of month", day, 31) for day in given))


def business_days(country: str | None = None, nth: int | None = None) -> StorableDays:
    """Monday to Friday, or the working days of a `country` such as "FR" or "US-CA".

    With `nth`, only that one of each month; -1 is the last.
    """
    country = None if country is None else read_country(country)
    return _BusinessDays(country, None if nth is None else _place("nth", nth, _MOST_BUSINESS_DAYS))


def _place(what: str, value: object, limit: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 1 <= abs(value) <= limit:
        raise BadSchedule(f"bad {what} {short_repr(value)}: give 1 to {limit}, or -1 to -{limit} to count from the end")
    return int(value)


@dataclass(frozen=True)
class _EveryDay(StorableDays):
    def in_month(self, month: Month) -> Sequence[int]:
        return month.days

    def words(self) -> str:
        return "every day"

    def spec(self) -> dict[str, Any]:
        return {"every_day": True}

    def __repr__(self) -> str:
        return "every_day()"


@dataclass(frozen=True)
class _DaysOfWeek(StorableDays):
    weekdays: tuple[int, ...]

    def in_month(self, month: Month) -> Sequence[int]:
        return [day for day in month.days if month.weekday(day) in self.weekdays]

    def possible_weekdays(self) -> Sequence[int]:
        return self.weekdays

    def words(self) -> str:
        return f"on {listed(weekday_ranges(self.weekdays))}"

    def spec(self) -> dict[str, Any]:
        return {"days_of_week": list(self.weekdays)}

    def __repr__(self) -> str:
        return f"days_of_week({list(self.weekdays)})"


@dataclass(frozen=True)
class _DaysOfMonth(StorableDays):
    days: frozenset[int]

    def in_month(self, month: Month) -> Sequence[int]:
        return sorted(existing_days(month, self.days))

    def words(self) -> str:
        return f"on the {listed(month_day_ranges(self.days))} of every month"

    def spec(self) -> dict[str, Any]:
        return {"days_of_month": sorted(self.days)}

    def __repr__(self) -> str:
        return f"days_of_month({sorted(self.days)})"


@dataclass(frozen=True)
class _BusinessDays(StorableDays):
    country: str | None
    nth: int | None

    def in_month(self, month: Month) -> Sequence[int]:
        days = _working_days(self.country, month)
        if self.nth is None:
            return days
        return [days[self.nth - 1 if self.nth > 0 else self.nth]] if abs(self.nth) <= len(days) else []

    def warnings(self) -> list[str]:
        warning = self.country and subdivision_warning(self.country)
        return [warning] if warning else []

    def beyond_release_1_0(self) -> str | None:
        is_code = self.country is None or re.fullmatch(r"[A-Z]+(-[A-Z0-9]{1,8})?", self.country)
        return None if is_code else f"the subdivision {self.country}"

    def words(self) -> str:
        which = "business days" if self.nth is None else f"the {ordinal(self.nth)} business day of every month"
        return f"on {which} in {self.country}" if self.country else f"on {which}"

    def spec(self) -> dict[str, Any]:
        return {"business_days": {name: value for name, value in vars(self).items() if value is not None}}

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.spec()["business_days"].items())
        return f"business_days({arguments})"


@lru_cache(maxsize=4096)
def _working_days(country: str | None, month: Month) -> Sequence[int]:
    if country is None:
        return tuple(day for day in month.days if 1 <= month.weekday(day) <= 5)
    # A calendar of its own each time: one fills itself in as it is asked, which threads cannot share.
    calendar = calendar_of(country)
    return tuple(day for day in month.days if calendar.is_working_day(date(month.year, month.number, day)))
