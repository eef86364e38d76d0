"""A whole cron expression, read into the values that it selects."""

from array import array
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from tocsin.errors import BadSchedule, short_repr, unknown
from tocsin.schedules.cron_days import CronDays, read_days
from tocsin.schedules.cron_fields import HOUR, MINUTE, SECOND, read_field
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
    expression: str
    seconds: tuple[int, ...]
    minutes: tuple[int, ...]
    hours: tuple[int, ...]
    days: CronDays
    pattern: Pattern


def parse_cron(expression: object) -> ParsedCron:
    try:
        if not isinstance(expression, str):
            raise ValueError("give text such as '30 2 * * *'")
        if len(expression) > LONGEST_EXPRESSION:
            raise ValueError(f"it is longer than {LONGEST_EXPRESSION:,} characters")
        return _parse(expression)
    except ValueError as cause:
        raise BadSchedule(f"bad cron expression {short_repr(expression)}: {cause}") from None


@lru_cache(maxsize=8192)
def _parse(expression: str) -> ParsedCron:
    text = " ".join(expression.split())
    if not text.isascii():
        raise ValueError(f"{next(char for char in text if not char.isascii())!r} is not an ASCII character")
    text = text.lower() if text.startswith("@") else text.upper()
    second, minute, hour, *day_fields = _six_fields(text)
    seconds, minutes, hours = read_field(SECOND, second), read_field(MINUTE, minute), read_field(HOUR, hour)
    days = read_days(*day_fields)
    pattern = Pattern(days, Times(_minute_starts(hours, minutes), seconds), follows_real_time=len(hours) == 24)
    return ParsedCron(text, seconds, minutes, hours, days, pattern)


def _six_fields(text: str) -> list[str]:
    if not text:
        raise ValueError("it is empty")
    if text == "@reboot":
        raise ValueError("it names no time; use run_on_start for a run at each start")
    if text.startswith("@every "):
        raise ValueError(f"for an interval use Every({short_repr(text.removeprefix('@every '))})")
    if text.startswith("@") and text not in _MACROS:
        raise ValueError(unknown("macro", text, _MACROS))
    fields = _MACROS.get(text, text).split()
    if len(fields) not in (5, 6):
        raise ValueError(
            f"it needs five fields (minute, hour, day of month, month, day of week) or six with seconds first, "
            f"not {len(fields)}"
        )
    return fields if len(fields) == 6 else ["0", *fields]


@lru_cache(maxsize=2048)
def _minute_starts(hours: tuple[int, ...], minutes: tuple[int, ...]) -> Sequence[int]:
    return array("i", [hour * 3600 + minute * 60 for hour in hours for minute in minutes])
