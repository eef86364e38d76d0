"""The wall-clock readings of an RFC 5545 rule, found without walking from its start.

dateutil says which days of one year pass the rule's filters. It is never asked to search, as it cannot be stopped when
nothing matches. Which periods count, and which times of day, is arithmetic.
"""

from array import array
from bisect import bisect_left
from calendar import isleap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, time
from functools import cached_property, lru_cache
from itertools import groupby, pairwise
from math import gcd

from tocsin.schedules.pattern import DAY, EPOCH_DAY, Readings, Times
from tocsin.schedules.rrule_parser import Rule

YEAR = 365 * DAY
LONGEST_COUNT = 100 * 366 * DAY
END_OF_TIME = 2**39
# Each kind of year follows each other kind somewhere in these.
_CALENDAR_CYCLE = range(date(2001, 1, 1).toordinal(), date(2030, 1, 1).toordinal())


def reading_of(moment: datetime) -> int:
    return (moment.toordinal() - EPOCH_DAY) * DAY + moment.hour * 3600 + moment.minute * 60 + moment.second


def completed(rule: Rule, start: datetime) -> Rule:
    """With the parts that it leaves to its start."""
    if rule.freq == "WEEKLY" and not rule.names_days:
        rule = rule._replace(byday=((0, start.weekday()),))
    elif rule.freq in ("MONTHLY", "YEARLY") and not rule.names_days:
        months = rule.bymonth or ((start.month,) if rule.freq == "YEARLY" else ())
        rule = rule._replace(bymonthday=(start.day,), bymonth=months)
    elif rule.byweekno and not (rule.byday or rule.bymonthday or rule.byyearday):
        rule = rule._replace(byday=((0, start.weekday()),))
    return rule._replace(
        byhour=rule.byhour or (start.hour,) * (rule.period > 3600),
        byminute=rule.byminute or (start.minute,) * (rule.period > 60),
        bysecond=rule.bysecond or (start.second,) * (rule.period > 1),
    )


@dataclass(frozen=True)
class RulePattern(Readings):
    rule: Rule  # completed
    origin: int
    bounds: range
    excluded_days: frozenset[int] = frozenset()

    @property
    def follows_real_time(self) -> bool:  # type: ignore[override]
        """It fires in every hour. With COUNT it does not, or a repeated hour would add to the count."""
        rule = self.rule
        is_hourly = rule.period >= DAY or rule.period * rule.interval <= 3600
        return is_hourly and len(rule.byhour) in (0, 24) and not rule.limit

    def nth(self, number: int) -> int | None:
        """The reading with that place, counting from 1, if it comes within `LONGEST_COUNT`."""
        for midnight, times, low, high in self._matches(self.origin, self.origin + LONGEST_COUNT, 1):
            if number <= high - low:
                return midnight + times[low + number - 1]
            number -= high - low
        return None

    def shortest_gap(self) -> int:
        """Never more than the true one, and a year at most."""
        rule, step = self.rule, self.rule.period * self.rule.interval
        if rule.period < DAY:
            _, times = self.weekly()
            apart = min(b - a for a, b in pairwise([*times.starts, times.starts[0] + DAY]))
            spread = times.seconds[-1] - times.seconds[0]
            return min(max(apart, step) - spread, *(b - a for a, b in pairwise(times.seconds)), YEAR)
        # Any period may be one of those that count, so look at them all.
        each = replace(self, rule=rule._replace(interval=1), excluded_days=frozenset())
        within, between, head, tail, last = YEAR, YEAR, YEAR, YEAR, None
        cycle = each._days(_CALENDAR_CYCLE)  # noqa: SLF001 - of this very class
        for period, group in groupby(cycle, lambda pair: self._period_of(pair[0])):
            days = list(group)
            if rule.bysetpos or last is None:
                within = min([within, *(gap for _, times in days for gap in times.gaps())])
            edges = [(day * DAY + times[0], day * DAY + times[-1]) for day, times in days]
            within = min([within, *(b[0] - a[1] for a, b in pairwise(edges))])
            between = between if last is None else min(between, edges[0][0] - last)
            last, whole = edges[-1][1], self._days_of(period)
            head, tail = min(head, edges[0][0] - whole.start * DAY), min(tail, whole.stop * DAY - last)
        return min(within, max(between, tail + step - rule.period + head))

    def weekly(self) -> tuple[Sequence[int], Times]:
        rule = self.rule
        weekdays = [(weekday + 1) % 7 for _, weekday in rule.byday] or range(7)
        if rule.period >= DAY:
            return weekdays, self._times
        step = gcd(rule.period * rule.interval, DAY)
        return weekdays, self._times_from(self._first_period_start % step, step)

    def _matches(self, start: int, end: int, step: int) -> Iterator[tuple[int, Times, int, int]]:
        return super()._matches(max(start, self.bounds.start), min(end, self.bounds.stop), step)

    def _days(self, days: range) -> Iterator[tuple[int, Times]]:
        rule, first = self.rule, self._period_of(EPOCH_DAY + self.origin // DAY)
        passing = (day for day in _passing(rule, days) if day not in self.excluded_days)
        if rule.period < DAY:
            step = rule.period * rule.interval
            for day in passing:
                phase = (self._first_period_start - (day - EPOCH_DAY) * DAY) % step
                if phase < DAY and (times := self._times_from(phase, step)):
                    yield day, times
            return
        for period, group in groupby(passing, self._period_of):
            if (period - first) % rule.interval:
                continue
            if rule.bysetpos and rule.period > DAY:
                picked = self._picked(period)
                yield from ((day, picked[day]) for day in group if day in picked)
            elif self._times:
                yield from ((day, self._times) for day in group)

    def _picked(self, period: int) -> dict[int, Times]:
        """BYSETPOS: the chosen places among all the period's readings."""
        days, each = list(_passing(self.rule, self._days_of(period))), len(self._times)
        places = groupby(_places(self.rule.bysetpos, len(days) * each), lambda place: place // each)
        return {days[index]: Times([self._times[place % each] for place in group]) for index, group in places}

    @cached_property
    def _times(self) -> Times:
        """The times of each day, or for a shorter period the offsets into each."""
        rule = self.rule
        hours = rule.byhour if rule.period > 3600 else (0,)
        minutes = rule.byminute if rule.period > 60 else (0,)
        starts = [hour * 3600 + minute * 60 for hour in hours for minute in minutes]
        times = Times(starts, rule.bysecond if rule.period > 1 else (0,))
        if rule.bysetpos and rule.period <= DAY:
            return Times([times[place] for place in _places(rule.bysetpos, len(times))])
        return times

    @cached_property
    def _offsets(self) -> Sequence[int]:
        return [self._times[index] for index in range(len(self._times))]

    @property
    def _first_period_start(self) -> int:
        return self.origin - self.origin % self.rule.period

    def _times_from(self, phase: int, step: int) -> Times:
        rule = self.rule
        minutes, seconds = rule.byminute * (rule.period <= 60), rule.bysecond * (rule.period == 1)
        return Times(_period_starts(phase, step, rule.byhour, minutes, seconds), self._offsets)

    def _period_of(self, day: int) -> int:
        if self.rule.freq == "WEEKLY":
            return (day - 1 - self.rule.wkst) // 7  # day 1 was a Monday
        if self.rule.period <= DAY:
            return day
        when = date.fromordinal(day)
        return when.year if self.rule.freq == "YEARLY" else when.year * 12 + when.month - 1

    def _days_of(self, period: int) -> range:
        return range(self._first_day_of(period), self._first_day_of(period + 1))

    def _first_day_of(self, period: int) -> int:
        if self.rule.freq == "WEEKLY":
            return period * 7 + 1 + self.rule.wkst
        if self.rule.period <= DAY:
            return period
        year, month = (period, 0) if self.rule.freq == "YEARLY" else divmod(period, 12)
        return date(year, month + 1, 1).toordinal()


@lru_cache(maxsize=4096)
def _places(positions: tuple[int, ...], total: int) -> Sequence[int]:
    return sorted(
        {position - 1 if position > 0 else total + position for position in positions if abs(position) <= total}
    )


@lru_cache(maxsize=1024)
def _period_starts(
    phase: int, step: int, hours: tuple[int, ...], minutes: tuple[int, ...], seconds: tuple[int, ...]
) -> Sequence[int]:
    starts: Sequence[int] = range(phase, DAY, step)
    for allowed, unit in ((set(hours), 3600), (set(minutes), 60), (set(seconds), 1)):
        if allowed:
            starts = array("i", [start for start in starts if start // unit % 60 in allowed])
    return starts


def _passing(rule: Rule, days: range) -> Iterator[int]:
    """Those of `days`, which may count up or down, that pass the rule's filters on days."""
    if not days:
        return
    low, high = sorted((days[0], days[-1]))
    for year in range(date.fromordinal(low).year, date.fromordinal(high).year + 1)[:: days.step]:
        first = date(year, 1, 1).toordinal()
        offsets = _passing_in_year(rule, _YEAR_LIKE[_shape(year)])
        for index in range(bisect_left(offsets, low - first), bisect_left(offsets, high + 1 - first))[:: days.step]:
            yield first + offsets[index]


def _shape(year: int) -> tuple[int, bool, bool]:
    """All that a year's days and week numbers depend on."""
    return date(year, 1, 1).weekday(), isleap(year), isleap(year - 1)


_YEAR_LIKE = {_shape(year): year for year in range(2001, 2029)}


@lru_cache(maxsize=4096)
def _passing_in_year(rule: Rule, year: int) -> Sequence[int]:
    """Days after 1 January."""
    from dateutil.rrule import YEARLY, rrule, weekday

    first = datetime.combine(date(year, 1, 1), time())
    # Given both kinds of weekday at once, dateutil would want a day to be of both.
    plain = [weekday(day) for place, day in rule.byday or [(0, day) for day in range(7)] if not place]
    placed = [weekday(day, place) for place, day in rule.byday if place]
    found = {
        (day - first).days
        for weekdays in filter(None, (plain, placed))
        for day in rrule(
            YEARLY,
            first,
            interval=10_000,  # there is no second year
            wkst=rule.wkst,
            bymonth=rule.bymonth or (range(1, 13) if rule.freq == "MONTHLY" else None),
            bymonthday=rule.bymonthday or None,
            byyearday=rule.byyearday or None,
            byweekno=rule.byweekno or None,
            byweekday=weekdays,
        )
    }
    return array("h", sorted(found))
