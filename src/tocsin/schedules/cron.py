"""Schedules written as cron expressions."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta, tzinfo
from functools import lru_cache, wraps
from itertools import islice
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from tocsin.errors import BadSchedule, short_repr, unknown
from tocsin.schedules.base import Traits, one_zone
from tocsin.schedules.cron_dialects import DIALECTS, densest_draw, draw_hashes, has_hash, has_quartz_weekday
from tocsin.schedules.cron_parser import LONGEST_EXPRESSION, ascii_text, fields_of, parse_cron
from tocsin.schedules.cron_words import cron_in_words
from tocsin.schedules.every import Every
from tocsin.schedules.once import Once
from tocsin.schedules.wall_clock import WallClockSchedule

FieldValue: TypeAlias = int | str | Iterable[int | str]
_ZONE_PREFIX = re.compile(r"(?i)(?:CRON_)?TZ=(\S+) ")
_SYSTEMD = re.compile(r"[0-9*]:[0-9*]|[A-Z]\.\.[A-Z]|\*-\*|^(\S+ )?(\*-[0-9]\S*|[0-9]+-\*\S*)$|^ONCALENDAR|^[A-Z]+LY$")
_AWS_CALL = re.compile(r"(?i)(cron|rate|at) ?\( ?(.*?) ?\)")


@dataclass(frozen=True, init=False, repr=False)
class Cron(WallClockSchedule):
    """Fires at the times a cron expression names: five fields, with seconds first six, with the year last seven.

    `dialect` is "quartz" or "aws". AWS's `rate(…)` gives an `Every`, and its `at(…)` a `Once`.
    """

    expression: str
    dialect: str | None

    def __init__(self, expression: str, *, tz: str | tzinfo | None = None, dialect: str | None = None) -> None:
        text = ""
        try:
            text, zone, dialect = _unwrap(expression, dialect)
            pattern, tz = parse_cron(text, dialect).pattern, one_zone(zone, tz) if zone else tz
        except ValueError as cause:
            advice = "" if dialect else _other_dialect(text)
            raise BadSchedule(f"bad cron expression {short_repr(expression)}: {cause}{advice}") from None
        super().__init__(tz, expression=text, dialect=dialect, _pattern=pattern)

    if not TYPE_CHECKING:  # to a type checker, and in its signature, a Cron is made by `__init__`

        @wraps(__init__, assigned=())
        def __new__(cls, *arguments: Any, **options: Any) -> Self:
            text = arguments[0] if arguments else options.get("expression")
            is_call = isinstance(text, str) and "(" in text and len(text) <= LONGEST_EXPRESSION
            call = _AWS_CALL.fullmatch(" ".join(str(text).split())) if is_call else None
            if call and call[1].lower() != "cron":
                return (Once if call[1].lower() == "at" else Every)(call[2], tz=options.get("tz"))
            return super().__new__(cls)

    @classmethod
    def at(
        cls,
        minute: FieldValue = 0,
        hour: FieldValue = "*",
        day_of_month: FieldValue = "*",
        month: FieldValue = "*",
        day_of_week: FieldValue = "*",
        *,
        second: FieldValue | None = None,
        tz: str | tzinfo | None = None,
    ) -> Self:
        """The same from named fields. Each is a number, cron text, or a list of those."""
        fields = {} if second is None else {"second": second}
        fields |= {"minute": minute, "hour": hour, "day_of_month": day_of_month}
        fields |= {"month": month, "day_of_week": day_of_week}
        return cls(" ".join(field_text(name, value) for name, value in fields.items()), tz=tz)

    @property
    def _fields(self) -> list[str]:
        return fields_of(self.expression, self.dialect)

    def _drawn_for(self, name: str) -> Self:
        if not self._traits().is_drawn:
            return self
        fields = draw_hashes(self._fields, name)
        return type(self)(" ".join(fields[len(self.expression.split()) == 5 :]), tz=self.tz)

    def _shortest_gap(self) -> timedelta | None:
        if not self._traits().is_drawn:
            return super()._shortest_gap()
        seconds = parse_cron(" ".join(densest_draw(self._fields)[:6])).pattern.shortest_gap()
        return None if seconds is None else timedelta(seconds=seconds)

    def _warnings(self) -> list[str]:
        if self.dialect or "?" not in self.expression or not has_quartz_weekday(self._fields):
            return []
        return [
            f"{self.expression!r} looks like Quartz's, where Sunday is 1, but here Sunday is 0 and it fires "
            f'{self._words()}. Give dialect="quartz", or write the days by name'
        ]

    def _traits(self) -> Traits:
        return _traits_of(self.expression, self.dialect)

    def _words(self) -> str:
        words = cron_in_words(parse_cron(self.expression, self.dialect))
        return f"{words}, until a job's name decides each H" if self._traits().is_drawn else words

    def _arguments(self) -> list[str]:
        return [repr(self.expression)] + ([f"dialect={self.dialect!r}"] if self.dialect else [])

    def _spec(self) -> dict[str, Any]:
        return {"cron": self.expression} | ({"dialect": self.dialect} if self.dialect else {})


def _unwrap(expression: object, dialect: object) -> tuple[str, str | None, str | None]:
    """The fields in one spelling, the zone that is written before them, and the dialect."""
    text = ascii_text(expression, "30 2 * * *")
    name = dialect.strip().lower() if isinstance(dialect, str) else None
    if dialect is not None and name not in DIALECTS:
        raise ValueError(unknown("dialect", dialect, DIALECTS))
    if prefix := _ZONE_PREFIX.match(text):
        text = text[prefix.end() :]
    if (call := _AWS_CALL.fullmatch(text)) and call[1].lower() == "cron":
        if name not in (None, "aws"):
            raise ValueError(f"cron(…) is AWS's, but dialect is {name!r}")
        text, name = call[2], "aws"
    return text.lower() if text.startswith("@") else text.upper(), prefix and prefix[1], name


def is_calendar_event(text: str) -> bool:
    """Whether it has something that only systemd's syntax has."""
    text = text[:LONGEST_EXPRESSION].strip().upper()
    return bool(_SYSTEMD.search(text)) and not _AWS_CALL.fullmatch(text)


def _other_dialect(text: str) -> str:
    """For a refusal: whose text this is, if that can be told."""
    if "FREQ=" in text:
        return ". It looks like a calendar's rule (RFC 5545): give it to Recurrence, or as rrule"
    if is_calendar_event(text):
        return ". It looks like systemd's: give it to OnCalendar, or as calendar"
    for dialect, owner in DIALECTS.items() if "?" in text else ():
        with suppress(ValueError):
            parse_cron(text, dialect)
            return f'. It looks like {owner}\'s: give dialect="{dialect}"'
    return ""


@lru_cache(maxsize=8192)
def _traits_of(text: str, dialect: str | None) -> Traits:
    fields = fields_of(text, dialect)
    novelty = f"the cron dialect {dialect!r}" if dialect else "a year in a cron expression" if len(fields) > 6 else None
    may_end = parse_cron(text, dialect).pattern.years is not None
    return Traits(may_end=may_end, is_drawn=any(map(has_hash, fields)), beyond_release_1_0=novelty)


def as_list(value: object) -> list[object]:
    """One value or many, as a list. An endless iterable is cut off at a length that no valid list has."""
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | dict):
        return list(islice(value, LONGEST_EXPRESSION + 1))
    return [value]


def field_text(name: str, value: object) -> str:
    """A number, text or a list of those, as exactly one cron field."""
    items = as_list(value)
    if items and all(isinstance(item, int | str) and not isinstance(item, bool) for item in items):
        text = ",".join(map(str, items))
        if len(text) > LONGEST_EXPRESSION:
            raise BadSchedule(f"bad {name} {short_repr(text)}: it is longer than {LONGEST_EXPRESSION:,} characters")
        text = ",".join(part.strip() for part in text.split(","))
        if len(text.split()) == 1:  # a blank would shift the fields after it
            return text
    raise BadSchedule(f"bad {name} {short_repr(value)}: give a number, text such as '1-5', or a list of those")
