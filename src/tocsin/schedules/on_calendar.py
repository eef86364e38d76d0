"""Schedules written as systemd's calendar events."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from functools import lru_cache
from typing import Any

from tocsin.errors import BadInput, BadSchedule, short_repr
from tocsin.schedules.base import Traits, one_zone
from tocsin.schedules.cron_days import CronDays, Dates, Weekdays
from tocsin.schedules.cron_fields import YEAR
from tocsin.schedules.cron_parser import ParsedCron, ascii_text, combine
from tocsin.schedules.cron_words import cron_in_words
from tocsin.schedules.wall_clock import WallClockSchedule


@dataclass(frozen=True, init=False, repr=False)
class OnCalendar(WallClockSchedule):
    """Fires at the times that a systemd timer's `OnCalendar=` names, such as "Mon..Fri *-*-* 09:00"."""

    expression: str

    def __init__(self, expression: str, *, tz: str | tzinfo | None = None) -> None:
        try:
            text = re.sub(r"(?i)^OnCalendar ?= ?", "", ascii_text(expression, "Mon..Fri 09:00"))
            if "\n" in expression.strip():
                raise ValueError("give one event, and join several with AnyOf")
            event, _, last = text.rpartition(" ")
            zone = last if event and last[0].isalpha() else None
            text = event if zone else text
            pattern, tz = _parse(text).pattern, one_zone(zone, tz)
        except (ValueError, BadInput) as cause:
            raise BadSchedule(f"bad calendar event {short_repr(expression)}: {cause}") from None
        super().__init__(tz, expression=text, _pattern=pattern)

    def _traits(self) -> Traits:
        return Traits(may_end=self._pattern.bounds is not None, beyond_release_1_0="OnCalendar")

    def _words(self) -> str:
        return cron_in_words(_parse(self.expression))

    def _arguments(self) -> list[str]:
        return [repr(self.expression)]

    def _spec(self) -> dict[str, Any]:
        return {"calendar": self.expression}


@lru_cache(maxsize=4096)
def _parse(text: str) -> ParsedCron:
    """The library reads the fields. The search is cron's, which goes both ways and has our rules for clock changes."""
    from oncalendar import BaseIterator, OnCalendarError

    if re.search(r":[^ ]*(?<!\.)\.[0-9]", text := re.sub(r"(:[0-9]+:[0-9]+)\.0+$", r"\1", text)):
        raise ValueError("fractions of a second are not supported")
    try:
        event = BaseIterator(_with_plain_steps(text), datetime.fromtimestamp(0, UTC))
    except OnCalendarError as error:
        raise ValueError(f"{str(error).lower()}; write it like 'Mon..Fri *-*-* 09:00'") from None
    weekdays = Weekdays(frozenset((day + 1) % 7 for day in event.weekdays), frozenset())
    days = CronDays(Dates(frozenset(event.days), frozenset()), tuple(sorted(event.months)), weekdays, either=False)
    years = None if len(event.years) > YEAR.high - YEAR.low else tuple(sorted(event.years))
    seconds, minutes, hours = (tuple(sorted(values)) for values in (event.seconds, event.minutes, event.hours))
    return combine(seconds, minutes, hours, days, years)


def _with_plain_steps(text: str) -> str:
    """Spell out the two kinds of range with a step that the library reads otherwise than systemd does."""

    def from_the_end(match: re.Match[str]) -> str:
        first, last, step = map(int, match.groups())
        return ",".join(map(str, range(first, last + 1, step))) if step and first <= last <= 28 else match[0]

    text = re.sub(r"\b0*([0-9]+)\.\.0*\1/0*[1-9][0-9]*", r"\1", text)
    return re.sub(r"~\S+", lambda days: re.sub(r"([0-9]+)\.\.([0-9]+)/([0-9]+)", from_the_end, days[0]), text)
