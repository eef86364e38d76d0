"""Pieces of English for `describe`. Names are spelt out here because `calendar`'s follow the locale."""

from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime, time
from itertools import groupby

from tocsin._util.times import parse_zone

WEEKDAYS = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")
MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)


def listed(items: Sequence[str], conjunction: str = "and") -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} {conjunction} {items[-1]}"


def runs(numbers: Iterable[int]) -> list[list[int]]:
    """The numbers in order, grouped where they are consecutive."""
    groups = groupby(enumerate(sorted(numbers)), key=lambda pair: pair[1] - pair[0])
    return [[number for _, number in group] for _, group in groups]


def ranges(numbers: Iterable[int], name: Callable[[int], str] = str) -> list[str]:
    """The numbers by name, with three or more in a row as "first to last"."""
    items: list[str] = []
    for run in runs(numbers):
        items += [f"{name(run[0])} to {name(run[-1])}"] if len(run) > 2 else map(name, run)
    return items


def weekday_ranges(weekdays: Iterable[int]) -> list[str]:
    # Sunday goes last, so that the weekend stays together.
    return ranges((weekday or 7 for weekday in weekdays), lambda weekday: WEEKDAYS[weekday % 7])


def ordinal(number: int) -> str:
    """The place in a series; a negative one counts from the end."""
    if number < 0:
        return "last" if number == -1 else f"{ordinal(-number)}-to-last"
    suffix = "th" if 11 <= number <= 13 else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{suffix}"


def month_day_ranges(days: Iterable[int]) -> list[str]:
    ordered = sorted(days)
    from_start = ranges((day for day in ordered if day > 0), ordinal)
    return from_start + [f"{ordinal(day)} day" for day in ordered if day < 0]


def time_of_day(second: int) -> str:
    return _clock(time(second // 3600, second // 60 % 60, second % 60))


def date_in_words(day: date) -> str:
    return f"{day.day} {MONTHS[day.month - 1]} {day.year}"


def moment_in_words(moment: datetime, tz: str | None) -> str:
    """A date and time as the clocks in `tz` show it. With no zone to name, an aware one is marked as UTC."""
    if moment.tzinfo and tz:
        moment = moment.astimezone(parse_zone(tz))
    marker = " UTC" if moment.tzinfo and not tz else ""
    return f"{date_in_words(moment)} at {_clock(moment.time())}{marker}"


def _clock(reading: time) -> str:
    return reading.isoformat("seconds" if reading.second else "minutes")
