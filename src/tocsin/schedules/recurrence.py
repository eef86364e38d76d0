"""Schedules written as the recurrence rules of calendars (RFC 5545)."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import lru_cache
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from tocsin._util.times import Instant, parse_datetime, parse_instant, parse_zone, to_micros
from tocsin.errors import BadSchedule, short_repr
from tocsin.schedules.base import EARLIEST, LATEST, Traits, gap_around, one_zone
from tocsin.schedules.pattern import DAY, Times
from tocsin.schedules.rrule_parser import ParsedRecurrence, Rule, parse_recurrence
from tocsin.schedules.rrule_pattern import END_OF_TIME, RulePattern, completed, reading_of
from tocsin.schedules.rrule_words import rule_in_words, when_in_words
from tocsin.schedules.wall_clock import WallClockSchedule
from tocsin.schedules.wording import listed

_ANY_START = datetime.combine(date(1970, 1, 1), time())
_MOST_DATES_LISTED = 3


class _Instants(NamedTuple):
    """What a recurrence says of single instants, in its zone."""

    until: int
    excluded: frozenset[int]
    added: Sequence[int]


@dataclass(frozen=True, init=False, repr=False)
class Recurrence(WallClockSchedule):
    """Fires as a calendar's rule says, such as "FREQ=WEEKLY;INTERVAL=2;BYDAY=TU", from `start` on.

    The text may also have DTSTART, EXDATE and RDATE lines. `start` is kept as the zone's clocks show it.
    """

    rule: str
    start: datetime | None

    def __init__(self, rule: str, start: Instant | None = None, *, tz: str | tzinfo | None = None) -> None:
        try:
            parsed = parse_recurrence(rule)
            first, zone = _local_start(parsed, start, tz)
            if zone is None and any(isinstance(day, datetime) and day.tzinfo for day in parsed.added):
                raise ValueError("RDATE has a zone and the start has none: give tz")
            pattern = _pattern(parsed.rule, first or _ANY_START, parsed.excluded)
            super().__init__(zone, rule=parsed.text, start=first, _parsed=parsed, _pattern=pattern)
            if self._next(EARLIEST, None) is None:
                raise ValueError("it never fires, or not within 50 years of its start")
        except ValueError as cause:
            raise BadSchedule(f"bad recurrence {short_repr(rule)}: {cause}") from None

    @property
    def _parts(self) -> ParsedRecurrence:
        parsed: ParsedRecurrence = vars(self)["_parsed"]
        return parsed

    @property
    def _instants(self) -> _Instants:
        return _instants(self)

    def _next(self, after: int, until: int | None) -> int | None:
        added = self._instants.added
        index = bisect_right(added, after)
        candidates = [self._next_by_rule(after, until), *added[index : index + 1]]
        return min((at for at in candidates if at is not None), default=None)

    def _next_by_rule(self, after: int, until: int | None) -> int | None:
        end, excluded, _ = self._instants
        found = super()._next(after, until) if after < end else None
        while found in excluded and found is not None:
            found = super()._next(found, until)
        return found if found is not None and found <= end else None

    def _previous(self, before: int) -> int | None:
        end, excluded, added = self._instants
        found = super()._previous(min(before, end + 1))
        while found in excluded and found is not None:
            found = super()._previous(found)
        candidates = [found, *added[: bisect_left(added, before)][-1:]]
        return max((at for at in candidates if at is not None), default=None)

    def _count(self, after: int, until: int) -> int:
        end, excluded, added = self._instants
        last = min(until, end)
        total = super()._count(after, last) if after < last else 0
        for at in excluded.union(added):
            total -= after < at <= last and super()._next(at - 1, at) == at
        return total + sum(after < at <= until for at in added)

    def _shortest_gap(self) -> timedelta | None:
        first = self._next(EARLIEST, None)
        if first is None or (self._traits().may_end and self._next(first, None) is None):
            return None
        has_rule = self._next_by_rule(EARLIEST, None) is not None
        return gap_around(self, self._instants.added, super()._shortest_gap() if has_rule else None)

    def _weekly(self) -> tuple[Sequence[int], Times] | None:
        return None if self._parts.added else super()._weekly()

    def _traits(self) -> Traits:
        return Traits(may_end=bool(self._parts.rule.limit or self._parts.rule.until), beyond_release_1_0="Recurrence")

    def _words(self) -> str:
        rule = self._parts.rule
        words = [rule_in_words(completed(rule, self.start or _ANY_START))]
        if self.start:
            words.append(f"from {when_in_words(self.start if rule.period < DAY else self.start.date(), self.tz)}")
        if rule.until:
            words.append(f"until {when_in_words(rule.until, self.tz)}")
        if rule.limit:
            words.append("once" if rule.limit == 1 else f"{rule.limit:,} times")
        for word, days in (("also", self._parts.added), ("but not", self._parts.excluded)):
            if len(days) > _MOST_DATES_LISTED:
                words.append(f"{word} on {len(days)} listed dates")
            elif days:
                words.append(f"{word} on {listed([when_in_words(day, self.tz) for day in days])}")
        return ", ".join(words)

    def _arguments(self) -> list[str]:
        return [repr(self.rule)] + ([f"start={self.start.isoformat()!r}"] if self.start else [])

    def _spec(self) -> dict[str, Any]:
        return {"rrule": self.rule} | ({"start": self.start.isoformat()} if self.start else {})


def _local_start(
    parsed: ParsedRecurrence, start: Instant | None, tz: str | tzinfo | None
) -> tuple[datetime | None, str | None]:
    rule, zone = parsed.rule, one_zone(parsed.zone, tz)
    if start is not None and parsed.start is not None:
        raise ValueError("give DTSTART or start, not both")
    given = parsed.start if start is None else start
    if given is None:
        keeps_to_the_day = rule.interval == 1 or DAY % (rule.period * rule.interval) == 0
        if rule.limit or not keeps_to_the_day or (rule.period > DAY and not rule.names_days):
            raise ValueError(
                "it counts from its start, so give one, such as start='2027-01-05T09:00', or "
                "'DTSTART:20270105T090000' before the rule"
            )
        return None, zone
    moment = parse_datetime(given, "start")
    if moment.tzinfo and zone is None:
        written = datetime.fromisoformat(given.strip().upper()) if isinstance(given, str) else given
        assert isinstance(written, datetime)
        if written.utcoffset() and not isinstance(written.tzinfo, ZoneInfo):
            raise ValueError("an offset does not say when the clocks change: give tz, or a start with no offset")
        zone = parse_zone(written.tzinfo if isinstance(written.tzinfo, ZoneInfo) else UTC).key
    if moment.tzinfo:
        moment = moment.astimezone(parse_zone(zone))
    return parse_datetime(moment.replace(tzinfo=None, microsecond=0), "start"), zone


@lru_cache(maxsize=1024)
def _pattern(rule: Rule, start: datetime, excluded: tuple[date, ...]) -> RulePattern:
    origin = reading_of(start)
    pattern, last = RulePattern(completed(rule, start), origin, range(origin, END_OF_TIME)), None
    if rule.limit:  # an excluded date counts too
        if (last := pattern.nth(rule.limit)) is None and pattern.nth(1) is not None:
            raise ValueError("its COUNT is not reached within 100 years: leave it out")
        last = origin if last is None else last
    elif isinstance(rule.until, datetime):  # one in UTC is applied to instants; this only ends the search
        last = reading_of(rule.until) + DAY * bool(rule.until.tzinfo)
    elif rule.until:
        last = reading_of(datetime.combine(rule.until, time.max))
    days = frozenset(day.toordinal() for day in excluded if not isinstance(day, datetime))
    return replace(pattern, bounds=range(origin, END_OF_TIME if last is None else last + 1), excluded_days=days)


@lru_cache(maxsize=4096)
def _instants(recurrence: Recurrence) -> _Instants:
    parsed, zone = parse_recurrence(recurrence.rule), parse_zone(recurrence.tz or "UTC")
    until, usual_time = parsed.rule.until, (recurrence.start or _ANY_START).time()
    excluded = frozenset(to_micros(parse_instant(day, zone)) for day in parsed.excluded if isinstance(day, datetime))
    moments = (day if isinstance(day, datetime) else datetime.combine(day, usual_time) for day in parsed.added)
    instants = (parse_instant(moment, zone) for moment in moments)
    added = {to_micros(at) for at in instants if at.astimezone(zone).date() not in parsed.excluded}
    end = to_micros(until) if isinstance(until, datetime) and until.tzinfo else LATEST
    return _Instants(end, excluded, sorted(added - excluded))
