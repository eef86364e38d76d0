"""Durations, time zones and instants: reading them from users and writing them back."""

import math
import re
from bisect import bisect_left
from datetime import UTC, date, datetime, time, timedelta, timezone
from difflib import get_close_matches
from functools import cache, lru_cache
from typing import TypeAlias
from zoneinfo import ZoneInfo, available_timezones

from tocsin.errors import BadInput, short_repr

Duration: TypeAlias = timedelta | float | str
Instant: TypeAlias = datetime | str

# Well inside what `datetime` holds, which leaves room for arithmetic.
FIRST_YEAR, LAST_YEAR = 1900, 9000
_LONGEST = timedelta(days=365_250)  # 1,000 years
_LONGEST_TEXT = 200
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)

# Symbol, word, length, other spellings; largest first.
_UNITS = (
    ("d", "day", timedelta(days=1), ()),
    ("h", "hour", timedelta(hours=1), ("hr", "hrs")),
    ("m", "minute", timedelta(minutes=1), ("min", "mins")),
    ("s", "second", timedelta(seconds=1), ("sec", "secs")),
    ("ms", "millisecond", timedelta(milliseconds=1), ("msec", "msecs")),
    ("us", "microsecond", _MICROSECOND, ()),
)
_LENGTHS = {name: length for symbol, word, length, more in _UNITS for name in (symbol, word, f"{word}s", *more)}
_LENGTHS |= dict.fromkeys(("w", "wk", "wks", "week", "weeks"), timedelta(weeks=1))
_UNEVEN_UNITS = {"mo", "mon", "mos", "month", "months", "y", "yr", "yrs", "year", "years"}
_NUMBER = r"[0-9]++(?:\.[0-9]++)?|\.[0-9]++"
_TERM = rf"({_NUMBER})\s*+([a-z]++)"
_TERMS = rf"{_TERM}(?:,?\s*+(?:and\s++)?{_TERM})*+"


def parse_duration(value: object, what: str = "duration") -> timedelta:
    """A timedelta, a number of seconds, or text such as "1h30m", as a timedelta of zero or more."""
    try:
        duration = _read_duration(value)
        if duration > _LONGEST:
            raise OverflowError
    except OverflowError:
        raise BadInput(f"bad {what} {short_repr(value)}: it is longer than 1,000 years") from None
    except ValueError as cause:
        raise BadInput(f"bad {what} {short_repr(value)}: {cause}") from None
    return duration


def _read_duration(value: object) -> timedelta:
    if isinstance(value, str):
        if len(value) > _LONGEST_TEXT:
            raise ValueError(f"the text is longer than {_LONGEST_TEXT} characters")
        return _read_duration_text(value.strip().lower())
    if isinstance(value, bool) or not isinstance(value, timedelta | int | float):
        raise ValueError("give a timedelta, a number of seconds or text such as '1h30m'")
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if seconds < 0:
        raise ValueError("it is negative")
    if not math.isfinite(seconds):
        raise ValueError("it is not a finite number")
    return value if isinstance(value, timedelta) else timedelta(seconds=value)


@lru_cache(maxsize=1024)
def _read_duration_text(text: str) -> timedelta:
    if text.startswith("-"):
        raise ValueError("it is negative")
    if re.fullmatch(_NUMBER, text):
        text += "s"
    if not re.fullmatch(_TERMS, text):
        raise ValueError("write a number and a unit, such as '90s', '1h30m' or '2 days'")
    total = timedelta()
    for number, unit in re.findall(_TERM, text):
        if unit in _UNEVEN_UNITS:
            raise ValueError("months and years vary in length, so give it in days")
        if unit not in _LENGTHS:
            raise ValueError(f"unknown unit {short_repr(unit)}: choose from ms, s, m, h, d, w")
        total += _LENGTHS[unit] * float(number)
    return total


def format_duration(duration: timedelta) -> str:
    """The compact form, such as "1h30m", which `parse_duration` reads back exactly."""
    text = "".join(f"{count}{symbol}" for count, symbol, _ in _split(abs(duration))) or "0s"
    return f"-{text}" if duration.days < 0 else text


def duration_in_words(duration: timedelta) -> str:
    """The long form, such as "1 hour 30 minutes"."""
    text = " ".join(f"{count} {word}{'s' * (count > 1)}" for count, _, word in _split(abs(duration))) or "0 seconds"
    return f"-{text}" if duration.days < 0 else text


def _split(rest: timedelta) -> list[tuple[int, str, str]]:
    parts = []
    for symbol, word, length, _ in _UNITS:
        count, rest = divmod(rest, length)
        if count:
            parts.append((count, symbol, word))
    return parts


def parse_zone(value: object) -> ZoneInfo:
    """The zone with that IANA name, in any letter case. Its `key` is the canonical spelling."""
    if isinstance(value, str):
        return _zone_named(value)
    if isinstance(value, ZoneInfo) and value.key:
        return _zone_named(value.key)
    if isinstance(value, timezone) and value == UTC:
        return _zone_named("UTC")
    raise BadInput(f"bad time zone {short_repr(value)}: give a name such as 'Europe/Paris'")


@lru_cache(maxsize=1024)
def _zone_named(name: str) -> ZoneInfo:
    wanted = name.strip().lower()
    if wanted == "utc":  # the usual case does not pay for listing the zones
        return ZoneInfo("UTC")
    # Only listed names reach `ZoneInfo`, which would open anything else as a path.
    names = _zone_names()
    if wanted in names:
        return ZoneInfo(names[wanted])
    spellings = {key.rpartition("/")[2]: canonical for key, canonical in names.items()} | names
    nearest = get_close_matches(wanted[:60], spellings, n=1, cutoff=0.7)
    advice = f"did you mean {spellings[nearest[0]]!r}?" if nearest else "give a name such as 'Europe/Paris'"
    raise BadInput(f"unknown time zone {short_repr(name)}: {advice}")


@cache
def _zone_names() -> dict[str, str]:
    # "localtime" would mean something else on each host that shares the store.
    return {name.lower(): name for name in sorted(available_timezones() - {"localtime"}, reverse=True)}


def parse_instant(value: object, zone: ZoneInfo | None = None, what: str = "instant") -> datetime:
    """A datetime, a date or ISO 8601 text, as an aware datetime in UTC.

    One with no offset is read in `zone`: a time that the clocks skipped means the next valid instant, and a
    repeated one its first pass.
    """
    moment = parse_datetime(value, what)
    if moment.tzinfo is not None:
        return moment
    return _in_range(_locate(moment, zone) if zone else moment.replace(tzinfo=UTC), value, what)


def is_instant(value: object) -> bool:
    """For a value that may be an instant or a duration."""
    return isinstance(value, date) or (isinstance(value, str) and bool(re.match(r"\s*[0-9]{4}(-|[0-9]{4}[Tt])", value)))


def parse_datetime(value: object, what: str = "instant") -> datetime:
    """As `parse_instant`, but a value with no offset stays naive, for when its zone is not known yet."""
    if isinstance(value, datetime):
        moment = value
    elif isinstance(value, date):
        moment = datetime.combine(value, time())
    elif isinstance(value, str):
        try:
            moment = datetime.fromisoformat(value.strip().upper())
        except ValueError as error:
            cause = error if "range" in str(error) or "must be" in str(error) else "it is not ISO 8601"
            raise BadInput(f"bad {what} {short_repr(value)}: {cause}; write it like '2027-01-05T09:00'") from None
    else:
        raise BadInput(f"bad {what} {short_repr(value)}: give a datetime or ISO 8601 text such as '2027-01-05T09:00'")
    _in_range(moment, value, what)
    if moment.tzinfo is UTC:
        return moment
    if moment.utcoffset() is None:
        return moment.replace(tzinfo=None, fold=0)
    return _in_range(moment.astimezone(UTC), value, what)


def _in_range(moment: datetime, value: object, what: str) -> datetime:
    if not FIRST_YEAR <= moment.year <= LAST_YEAR:
        raise BadInput(f"bad {what} {short_repr(value)}: the year must be from {FIRST_YEAR} to {LAST_YEAR}")
    return moment


def _locate(wall: datetime, zone: ZoneInfo) -> datetime:
    """The first instant at which the zone's clocks show `wall` or later."""
    first, second = (wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
    if first <= second:
        return first
    # Only in a gap do the two readings come in the wrong order, and the change lies between them.
    start, offset = second.replace(microsecond=0), second.astimezone(zone).utcoffset()
    seconds = bisect_left(
        range((first - second) // timedelta(seconds=1) + 1),
        True,
        key=lambda n: (start + timedelta(seconds=n)).astimezone(zone).utcoffset() != offset,
    )
    return start + timedelta(seconds=seconds)


def to_micros(instant: datetime) -> int:
    """An aware datetime as the store keeps it: whole microseconds since the epoch."""
    return (instant - _EPOCH) // _MICROSECOND


def from_micros(micros: int) -> datetime:
    """The inverse of `to_micros`, in UTC."""
    return _EPOCH + timedelta(0, 0, micros)


def in_utc(micros: int) -> str:
    """A stored instant as messages give it."""
    return f"{from_micros(micros):%Y-%m-%d %H:%M:%S} UTC"


def micros(duration: timedelta) -> int:
    return duration // _MICROSECOND
