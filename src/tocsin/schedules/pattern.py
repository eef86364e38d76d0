"""Days times times of day: a set of wall-clock readings that knows no zone.

A reading is a number of seconds since 1970-01-01 00:00 on the local clock, and a day is a date's ordinal.
"""

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from calendar import monthrange
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property, lru_cache
from itertools import pairwise, repeat
from typing import NamedTuple

DAY = 86_400
EPOCH_DAY = date(1970, 1, 1).toordinal()
# Long enough for 29 February to fall twice on each weekday, which is the rarest that a cron expression can ask for.
_TWO_CALENDAR_CYCLES = range(date(2001, 1, 1).toordinal(), date(2057, 1, 1).toordinal())


class Month(NamedTuple):
    year: int
    number: int
    first_weekday: int
    length: int

    def weekday(self, day: int) -> int:
        """0 is Sunday, as in cron."""
        return (self.first_weekday + day - 1) % 7

    @property
    def days(self) -> range:
        return range(1, self.length + 1)


@lru_cache(maxsize=4096)
def month_of(year: int, number: int) -> Month:
    weekday, length = monthrange(year, number)
    return Month(year, number, (weekday + 1) % 7, length)


class Days(ABC):
    """A choice of days. Calling it with a date tells whether that is one of them."""

    @abstractmethod
    def among(self, days: range) -> Iterator[int]:
        """The chosen ones of `days`, which may count up or down."""

    def possible_weekdays(self) -> Sequence[int]:
        """No chosen day falls on any other. 0 is Sunday."""
        return range(7)

    def __call__(self, day: date) -> bool:
        return any(self.among(range(day.toordinal(), day.toordinal() + 1)))


class MonthlyDays(Days):
    """Days that are worked out a month at a time, so that a search skips what lies between them."""

    @abstractmethod
    def in_month(self, month: Month) -> Sequence[int]:
        """The numbers of the chosen days, in order."""

    def among(self, days: range) -> Iterator[int]:
        while days:
            start = date.fromordinal(days.start)
            month = month_of(start.year, start.month)
            eve = days.start - start.day
            for number in self.in_month(month)[:: days.step]:
                if eve + number in days:
                    yield eve + number
            days = range(eve + month.length + 1 if days.step > 0 else eve, days.stop, days.step)


@dataclass(frozen=True, slots=True)
class Times:
    """Seconds of the day, in order: each of `starts` plus each of `seconds`, so that even all 86,400 are small."""

    starts: Sequence[int]
    seconds: Sequence[int] = (0,)

    def __len__(self) -> int:
        return len(self.starts) * len(self.seconds)

    def __getitem__(self, index: int) -> int:
        start, second = divmod(index, len(self.seconds))
        return self.starts[start] + self.seconds[second]

    def count_before(self, second: int) -> int:
        start = bisect_right(self.starts, second) - 1
        return 0 if start < 0 else start * len(self.seconds) + bisect_left(self.seconds, second - self.starts[start])

    def gaps(self) -> list[int]:
        """Each length of time that separates two neighbours."""
        spread = self.seconds[-1] - self.seconds[0]
        return [b - a for a, b in pairwise(self.seconds)] + [b - a - spread for a, b in pairwise(self.starts)]


class Readings(ABC):
    """A set of readings. Searches cover those from `start` up to but not including `end`."""

    follows_real_time: bool
    bounds: range | None  # no reading lies outside

    def first(self, start: int, end: int) -> int | None:
        for midnight, times, low, _ in self._matches(start, end, 1):
            return midnight + times[low]
        return None

    def last(self, start: int, end: int) -> int | None:
        for midnight, times, _, high in self._matches(start, end, -1):
            return midnight + times[high - 1]
        return None

    def count(self, start: int, end: int) -> int:
        return sum(high - low for _, _, low, high in self._matches(start, end, 1))

    def _matches(self, start: int, end: int, step: int) -> Iterator[tuple[int, Times, int, int]]:
        """For each day with a reading in range: its midnight, its times, and the slice of them that is in range."""
        days = range(EPOCH_DAY + start // DAY, EPOCH_DAY + (end - 1) // DAY + 1)
        for day, times in self._days(days[::step]):
            midnight = (day - EPOCH_DAY) * DAY
            low = times.count_before(start - midnight) if start > midnight else 0
            high = times.count_before(end - midnight) if end < midnight + DAY else len(times)
            if low < high:
                yield midnight, times, low, high

    @abstractmethod
    def _days(self, days: range) -> Iterable[tuple[int, Times]]:
        """Those of `days` that have readings, each with its times. `days` may count up or down."""

    @abstractmethod
    def shortest_gap(self) -> int | None: ...

    @abstractmethod
    def weekly(self) -> tuple[Sequence[int], Times]:
        """Weekdays and times that between them cover every reading."""


@dataclass(frozen=True)
class Pattern(Readings):
    """Each of `times` on each of `days`, in `years` if it has any."""

    days: Days
    times: Times
    follows_real_time: bool = False
    years: tuple[int, ...] | None = None

    @cached_property
    def bounds(self) -> range | None:  # type: ignore[override]
        if not self.years:
            return None
        first, end = (date(year, 1, 1).toordinal() - EPOCH_DAY for year in (self.years[0], self.years[-1] + 1))
        return range(first * DAY, end * DAY)

    def _days(self, days: range) -> Iterable[tuple[int, Times]]:
        chosen = self.days.among(days)
        if years := self.years:
            chosen = (day for day in chosen if date.fromordinal(day).year in years)
        return zip(chosen, repeat(self.times))

    def weekly(self) -> tuple[Sequence[int], Times]:
        return self.days.possible_weekdays(), self.times

    def shortest_gap(self) -> int | None:
        gaps = self.times.gaps()
        spread = self.times[-1] - self.times[0]
        if gaps and min(gaps) <= DAY - spread:  # not even adjacent days would come closer
            return min(gaps)
        for a, b in pairwise(self.days.among(_TWO_CALENDAR_CYCLES)):
            gaps.append((b - a) * DAY - spread)
            if b - a == 1:
                break
        return min(gaps, default=None)
