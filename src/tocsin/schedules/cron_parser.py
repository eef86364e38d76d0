"""A whole cron expression, read into the values that it selects. A fault is a ValueError that gives the cause."""

from array import array
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from tocsin.errors import short_repr, unknown
from tocsin.schedules.cron_days import CronDays, read_days
from tocsin.schedules.cron_dialects import draw_hashes, plain_fields
from tocsin.schedules.cron_fields import HOUR, MINUTE, SECOND, YEAR, read_field
from tocsin.schedules.pattern import Pattern, Times

LONGEST_EXPRESSION = 1000
_MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}


class ParsedCron(NamedTuple):
    seconds: tuple[int, ...]
    minutes: tuple[int, ...]
    hours: tuple[int, ...]
    days: CronDays
    pattern: Pattern


def ascii_text(expression: object, example: str) -> str:
    """With single blanks between its words."""
    if not isinstance(expression, str):
        raise ValueError(f"give text such as {example!r}")
    if len(expression) > LONGEST_EXPRESSION:
        raise ValueError(f"it is longer than {LONGEST_EXPRESSION:,} characters")
    text = " ".join(expression.split())
    if not text.isascii():
        raise ValueError(f"{next(char for char in text if not char.isascii())!r} is not an ASCII character")
    return text


@lru_cache(maxsize=8192)
def parse_cron(text: str, dialect: str | None = None) -> ParsedCron:
    """`text` is in capitals, unless it is a macro. Each `H` stands for its lowest value."""
    second, minute, hour, dates, months, weekdays, *year = draw_hashes(fields_of(text, dialect), None)
    seconds, minutes, hours = read_field(SECOND, second), read_field(MINUTE, minute), read_field(HOUR, hour)
    years = None if year in ([], ["*"]) else read_field(YEAR, year[0])
    return combine(seconds, minutes, hours, read_days(dates, months, weekdays), years)


def combine(
    seconds: tuple[int, ...],
    minutes: tuple[int, ...],
    hours: tuple[int, ...],
    days: CronDays,
    years: tuple[int, ...] | None,
) -> ParsedCron:
    days.check_possible(years)
    pattern = Pattern(days, Times(_minute_starts(hours, minutes), seconds), len(hours) == 24, years)
    return ParsedCron(seconds, minutes, hours, days, pattern)


def fields_of(text: str, dialect: str | None) -> list[str]:
    """In the plain dialect: six with seconds first, and then the year if there is one."""
    if dialect:
        return plain_fields(text.split(), dialect)
    if not text:
        raise ValueError("it is empty")
    if text == "@reboot":
        raise ValueError("it names no time; use run_on_start for a run at each start")
    if text.startswith("@every "):
        raise ValueError(f"for an interval use Every({short_repr(text.removeprefix('@every '))})")
    if text.startswith("@") and text not in _MACROS:
        raise ValueError(unknown("macro", text, _MACROS))
    fields = _MACROS.get(text, text).split()
    if len(fields) not in (5, 6, 7):
        raise ValueError(
            f"it needs five fields (minute, hour, day of month, month, day of week), six with seconds first "
            f"or seven with the year last, not {len(fields)}"
        )
    return fields if len(fields) > 5 else ["0", *fields]


@lru_cache(maxsize=2048)
def _minute_starts(hours: tuple[int, ...], minutes: tuple[int, ...]) -> Sequence[int]:
    return array("i", [hour * 3600 + minute * 60 for hour in hours for minute in minutes])
