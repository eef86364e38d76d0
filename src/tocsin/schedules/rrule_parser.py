"""The text of an RFC 5545 recurrence, read and checked. A fault is a ValueError that gives the cause."""

import re
from datetime import UTC, date, datetime
from functools import cache
from textwrap import dedent
from typing import NamedTuple

from tocsin._util.times import parse_datetime, parse_instant, parse_zone
from tocsin.errors import short_repr, unknown
from tocsin.schedules.pattern import DAY

LONGEST_TEXT = 10_000
LONGEST_EVENT = 1_000_000  # with its guests and its description, which are not kept
MOST_ADDED_DATES = 100
# The least that each period lasts, in seconds.
PERIODS = {"SECONDLY": 1, "MINUTELY": 60, "HOURLY": 3600, "DAILY": DAY, "WEEKLY": 7 * DAY}
PERIODS |= {"MONTHLY": 28 * DAY, "YEARLY": 365 * DAY}
DAY_CODES = ("MO", "TU", "WE", "TH", "FR", "SA", "SU")
# A negative lower limit means that the part may count from the end, and has no zero.
_LIMITS = {"BYSECOND": (0, 59), "BYMINUTE": (0, 59), "BYHOUR": (0, 23), "BYMONTH": (1, 12), "BYMONTHDAY": (-31, 31)}
_LIMITS |= {"BYYEARDAY": (-366, 366), "BYWEEKNO": (-53, 53), "BYSETPOS": (-366, 366)}
_PARTS = {"FREQ", "INTERVAL", "COUNT", "UNTIL", "WKST", "BYDAY", *_LIMITS}
_PROPERTIES = ("DTSTART", "RRULE", "EXDATE", "RDATE")
# A line starts with a property's name. Any other continues the last, however it is indented.
_LINE_START = re.compile(r"(?im)^[ \t]*+(?=[A-Z-]++[:;]|FREQ=)|[ \t](?=(?:DTSTART|RRULE|EXDATE|RDATE)[:;])")


class Rule(NamedTuple):
    """The parts of an RRULE, under their own names. Weekdays count from 0 for Monday."""

    freq: str
    interval: int = 1
    limit: int | None = None  # COUNT
    until: date | None = None
    wkst: int = 0
    byday: tuple[tuple[int, int], ...] = ()  # a place in the month or year, 0 for each, and a weekday
    bysecond: tuple[int, ...] = ()
    byminute: tuple[int, ...] = ()
    byhour: tuple[int, ...] = ()
    bymonth: tuple[int, ...] = ()
    bymonthday: tuple[int, ...] = ()
    byyearday: tuple[int, ...] = ()
    byweekno: tuple[int, ...] = ()
    bysetpos: tuple[int, ...] = ()

    @property
    def period(self) -> int:
        return PERIODS[self.freq]

    @property
    def names_days(self) -> bool:
        return bool(self.byday or self.bymonthday or self.byyearday or self.byweekno)


class ParsedRecurrence(NamedTuple):
    """A date with a time is naive if it is a local one."""

    text: str  # in one spelling, and without DTSTART
    rule: Rule
    start: date | None
    zone: str | None
    excluded: tuple[date, ...]
    added: tuple[date, ...]


def parse_recurrence(text: object) -> ParsedRecurrence:
    if not isinstance(text, str):
        raise ValueError("give text such as 'FREQ=WEEKLY;BYDAY=TU'")
    if len(text) <= LONGEST_EVENT:
        text = _timing_of_event("\n".join(text.removeprefix("\ufeff").upper().splitlines()))
    if len(text) > LONGEST_TEXT:
        raise ValueError(f"it is longer than {LONGEST_TEXT:,} characters")
    found: dict[str, list[tuple[str | None, str]]] = {name: [] for name in _PROPERTIES}
    for line in _lines(text):
        head, _, value = line.rpartition(":")
        name, *parameters = (head or "RRULE").split(";")
        if name not in found:
            raise ValueError(f"{short_repr(name)} is not supported: give {', '.join(_PROPERTIES)} lines")
        zone = next((each.removeprefix("TZID=").strip('"') for each in parameters if each.startswith("TZID=")), None)
        zone = zone and _iana_name(zone)
        found[name] += [(zone, value)] if name == "RRULE" else [(zone, item) for item in value.split(",")]
    if found["DTSTART"] and not found["RRULE"]:
        raise ValueError("it does not repeat: give one RRULE, such as 'FREQ=WEEKLY;BYDAY=TU', or use Once for one date")
    if len(found["RRULE"]) != 1 or len(found["DTSTART"]) > 1:
        raise ValueError("give one RRULE, such as 'FREQ=WEEKLY;BYDAY=TU', and at most one DTSTART; AnyOf joins several")
    if len(found["RDATE"]) > MOST_ADDED_DATES:
        raise ValueError(f"it has more than {MOST_ADDED_DATES} dates in RDATE")
    parts = _parts(found["RRULE"][0][1])
    zone, start = found["DTSTART"][0] if found["DTSTART"] else (None, None)
    zone = parse_zone(zone).key if zone else None
    dates = {name: tuple(_date_in(*each, name, zone) for each in found[name]) for name in ("EXDATE", "RDATE")}
    rule = ";".join(f"{name}={value}" for name, value in parts.items())
    lines = [f"{name}:{','.join(map(_date_text, days))}" for name, days in dates.items() if days]
    first = None if start is None else _date(start, "DTSTART")
    return ParsedRecurrence("\n".join([rule, *lines]), _rule(parts), first, zone, dates["EXDATE"], dates["RDATE"])


def _timing_of_event(text: str) -> str:
    """Of a whole calendar event, only the lines that say when it happens. Other text stays as it is."""
    if not (events := text.count("BEGIN:VEVENT")):
        return text
    if events > 1:
        raise ValueError("it holds several events: give one, with EXDATE and RDATE for an occurrence that was moved")
    text = re.sub(r"\n[ \t]", "", dedent(text)).partition("BEGIN:VEVENT")[2].partition("END:VEVENT")[0]
    return "\n".join(re.findall(rf"(?m)^[ \t]*+((?:{'|'.join(_PROPERTIES)}|EXRULE)[:;].*)", text))


def _lines(text: str) -> list[str]:
    """Without blanks."""
    return [line for piece in _LINE_START.split(text) if (line := "".join(piece.split()))]


def _iana_name(zone: str) -> str:
    """Outlook writes the names that Windows has for zones, such as "Romance Standard Time"."""
    return zone if "/" in zone else _windows_zones().get(zone, zone)


@cache
def _windows_zones() -> dict[str, str]:
    from tzlocal.windows_tz import win_tz

    return {name.upper().replace(" ", ""): key for name, key in win_tz.items() if name != "UTC"}


def _parts(text: str) -> dict[str, str]:
    parts: dict[str, str] = {}
    for part in filter(None, text.split(";")):
        name, _, value = part.partition("=")
        if name not in _PARTS:
            raise ValueError(unknown("rule part", name, map(str.lower, _PARTS)))
        if name in parts:
            raise ValueError(f"{name} is given twice")
        parts[name] = value
    if parts.get("FREQ") not in PERIODS:
        raise ValueError(f"FREQ must be one of {', '.join(PERIODS)}")
    return {"FREQ": parts["FREQ"]} | parts


def _rule(parts: dict[str, str]) -> Rule:
    freq = parts["FREQ"]
    lists = {
        name.lower(): tuple(sorted({_number(name, item, *limits) for item in parts[name].split(",")}))
        for name, limits in _LIMITS.items()
        if name in parts
    }
    most = 53 if freq == "YEARLY" and "BYMONTH" not in parts else 5
    rule = Rule(
        freq,
        _number("INTERVAL", parts.get("INTERVAL", "1"), 1, 40 * PERIODS["YEARLY"] // PERIODS[freq]),
        _number("COUNT", parts["COUNT"], 1, 1_000_000) if "COUNT" in parts else None,
        _date(parts["UNTIL"], "UNTIL") if "UNTIL" in parts else None,
        _weekday(parts.get("WKST", "MO")),
        tuple(sorted({_placed_weekday(item, most) for item in parts["BYDAY"].split(",")})) if "BYDAY" in parts else (),
        **lists,
    )
    if rule.limit and rule.until:
        raise ValueError("give COUNT or UNTIL, not both")
    if rule.byweekno and freq != "YEARLY":
        raise ValueError("BYWEEKNO needs FREQ=YEARLY")
    if any(place for place, _ in rule.byday) and (freq not in ("MONTHLY", "YEARLY") or rule.byweekno):
        raise ValueError("a number in BYDAY, as in 2TU, needs FREQ=MONTHLY or YEARLY, and no BYWEEKNO")
    return rule


def _number(name: str, text: str, low: int, high: int) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,10}", text) or not low <= int(text) <= high or (low < 0 and not int(text)):
        ends = f"1 to {high}, or -1 to {low} to count from the end" if low < 0 else f"{low} to {high:,}"
        raise ValueError(f"bad {name} {short_repr(text)}: give {ends}")
    return int(text)


def _weekday(text: str) -> int:
    if text not in DAY_CODES:
        raise ValueError(f"{short_repr(text)} is no weekday: use {', '.join(DAY_CODES)}")
    return DAY_CODES.index(text)


def _placed_weekday(text: str, most: int) -> tuple[int, int]:
    code = text.lstrip("+-0123456789")
    place = text.removesuffix(code)
    return _number("place in BYDAY", place, -most, most) if place else 0, _weekday(code)


def _date(text: str, name: str) -> date:
    if not re.fullmatch(r"[0-9]{8}(T[0-9]{6}Z?)?", text):
        raise ValueError(f"bad {name} {short_repr(text)}: write it like 20270105 or 20270105T090000")
    moment = parse_datetime(text, name)
    return moment if "T" in text else moment.date()


def _date_in(zone: str | None, text: str, name: str, start_zone: str | None) -> date:
    """A time in a zone other than the start's is kept as an instant."""
    day = _date(text, name)
    is_elsewhere = zone and isinstance(day, datetime) and parse_zone(zone).key != start_zone
    return parse_instant(day, parse_zone(zone)) if is_elsewhere else day


def _date_text(day: date) -> str:
    if not isinstance(day, datetime):
        return f"{day:%Y%m%d}"
    return f"{day:%Y%m%dT%H%M%S}{'Z' * (day.tzinfo is UTC)}"
