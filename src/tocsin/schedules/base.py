"""What every schedule can do. Inside, an instant is a whole number of microseconds since the epoch."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any, NamedTuple, Self
from zoneinfo import ZoneInfo

from tocsin._util.times import FIRST_YEAR, LAST_YEAR, Instant, from_micros, parse_instant, parse_zone, to_micros
from tocsin.errors import BadSchedule
from tocsin.schedules.pattern import Times

EARLIEST = to_micros(datetime(FIRST_YEAR, 1, 1, tzinfo=UTC))
LATEST = to_micros(datetime(LAST_YEAR + 1, 1, 1, tzinfo=UTC)) - 1
_WEEK = timedelta(weeks=1)


class Traits(NamedTuple):
    """All that the rest of Tocsin may know of a schedule's kind."""

    is_one_shot: bool = False
    runs_at_start: bool = False  # it has no occurrences, and its job runs when an instance starts
    is_on_demand: bool = False  # it has no occurrences, and its job runs when someone asks
    counts_from_origin: bool = False  # its occurrences depend on when its job was stored
    fixed_delay: timedelta | None = None  # its next occurrence is this long after a run ends
    is_storable: bool = True  # another process could follow it from its JSON form alone
    may_end: bool = False  # it has several occurrences, and a last one
    is_drawn: bool = False  # its occurrences depend on its job's name
    beyond_release_1_0: str | None = None  # what release 1.0 could not read in it

    @property
    def names_times(self) -> bool:
        return not (self.fixed_delay or self.runs_at_start or self.is_on_demand)


@dataclass(frozen=True, init=False, repr=False)
class Schedule(ABC):
    """A rule that yields instants, its occurrences.

    An instant given with no offset is read in the schedule's zone. Instants come back aware and in UTC.
    """

    tz: str | None

    def __init__(self, tz: str | tzinfo | None, **fields: object) -> None:
        vars(self).update(fields, tz=None if tz is None else parse_zone(tz).key)

    def next_after(self, t: Instant) -> datetime | None:
        """The first occurrence strictly after `t`, or None."""
        found = self._next(self._micros(t), None)
        return None if found is None or found > LATEST else from_micros(found)

    def previous_before(self, t: Instant) -> datetime | None:
        """The last occurrence strictly before `t`, or None."""
        found = self._previous(self._micros(t))
        return None if found is None or found < EARLIEST else from_micros(found)

    def between(self, a: Instant, b: Instant) -> Iterator[datetime]:
        """The occurrences after `a`, up to and including `b`, lazily."""
        # Not itself a generator, so that a bad instant fails at this call.
        return self._walk(self._micros(a), self._micros(b))

    def describe(self) -> str:
        """The schedule in plain English."""
        return f"{self._words()} ({self.tz})" if self.tz else self._words()

    def __repr__(self) -> str:
        arguments = self._arguments() + ([f"tz={self.tz!r}"] if self.tz else [])
        return f"{type(self).__name__}({', '.join(arguments)})"

    @property
    def _zone(self) -> ZoneInfo:
        return parse_zone(self.tz or "UTC")

    def _micros(self, instant: Instant) -> int:
        return to_micros(parse_instant(instant, self._zone))

    def _walk(self, after: int, until: int) -> Iterator[datetime]:
        while (found := self._next(after, until)) is not None and found <= until:
            yield from_micros(found)
            after = found

    def _replace(self, **fields: object) -> Self:
        changed = copy(self)
        vars(changed).update(fields)
        return changed

    def _traits(self) -> Traits:
        return Traits()

    def _counting_from(self, origin: datetime) -> Self:
        return self

    def _drawn_for(self, name: str) -> Self:
        return self

    def _warnings(self) -> list[str]:
        return []

    def _weekly(self) -> tuple[Sequence[int], Times] | None:
        """Weekdays, with 0 for Sunday, and times of day that between them cover all its occurrences, if any do."""
        return None

    def _moved_from(self, at: int) -> datetime | None:
        """The local time that the clocks skipped and that the occurrence `at` stands for, if there is one."""
        return None

    @abstractmethod
    def _next(self, after: int, until: int | None) -> int | None:
        """The first occurrence after `after`. One beyond `until` need not be looked for."""

    @abstractmethod
    def _previous(self, before: int) -> int | None: ...

    @abstractmethod
    def _count(self, after: int, until: int) -> int: ...

    @abstractmethod
    def _shortest_gap(self) -> timedelta | None: ...

    @abstractmethod
    def _words(self) -> str: ...

    @abstractmethod
    def _arguments(self) -> list[str]:
        """The constructor's arguments as source text, `tz` aside."""

    @abstractmethod
    def _spec(self) -> dict[str, Any]:
        """The JSON form, `tz` aside."""


def bind(schedule: Schedule, zone: str | tzinfo, origin: datetime | None = None) -> Schedule:
    """The schedule as a job follows it: in `zone` unless it has its own, and counting from `origin` if unanchored."""
    if schedule.tz is None:
        schedule = schedule._replace(tz=parse_zone(zone).key)
    return schedule if origin is None else schedule._counting_from(origin)


def for_job(schedule: Schedule, name: str) -> Schedule:
    """The schedule as the job of that name stores it: with each `H` drawn."""
    return schedule._drawn_for(name)


def warnings_of(schedule: Schedule) -> list[str]:
    """Where it may not mean what its author did."""
    return schedule._warnings()


def one_zone(written: str | None, tz: str | tzinfo | None) -> str | None:
    """The zone of a schedule whose text may name one too."""
    zones = list(dict.fromkeys(parse_zone(zone).key for zone in (written, tz) if zone is not None))
    if len(zones) > 1:
        raise BadSchedule(f"the text names the zone {zones[0]}, but tz is {zones[1]}: keep one")
    return zones[0] if zones else None


def gap_around(schedule: Schedule, instants: Iterable[int], gap: timedelta | None) -> timedelta | None:
    """`gap`, or less if one of these occurrences is nearer than that to another. A year at most."""
    for at in instants:
        reach = (gap := 52 * _WEEK if gap is None else min(gap, 52 * _WEEK)) // timedelta.resolution
        earlier = schedule._next(at - reach, at)
        neighbours = (
            schedule._previous(at) if earlier is not None and earlier < at else None,
            schedule._next(at, at + reach),
        )
        gap = min([gap, *(abs(other - at) * timedelta.resolution for other in neighbours if other is not None)])
    return gap


def count_between(schedule: Schedule, a: Instant, b: Instant) -> int:
    """How many occurrences `schedule.between(a, b)` yields, without visiting them."""
    after, until = schedule._micros(a), schedule._micros(b)
    return schedule._count(after, until) if after < until else 0


def shortest_gap(schedule: Schedule) -> timedelta | None:
    """No two occurrences are closer than this on the wall clock. None if there are never two."""
    return schedule._shortest_gap()


def clock_change_note(schedule: Schedule, instant: Instant) -> str | None:
    """A few words on how a clock change bears on this occurrence, or None if none does."""
    zone, at = schedule._zone, schedule._micros(instant)
    local = from_micros(at).astimezone(zone)
    if skipped := schedule._moved_from(at):
        day = "" if skipped.date() == local.date() else f" on {skipped.date()}"
        return f"stands for {skipped:%H:%M}{day}, which the clocks skip"
    if local.utcoffset() != local.replace(fold=1 - local.fold).utcoffset():
        return f"{'second' if local.fold else 'first'} pass of a repeated time"
    if previous := schedule.previous_before(instant):
        # A time of day stays put, so an old change is no news. An interval's time of day moves with any.
        previous = previous if schedule._traits().counts_from_origin else max(previous, from_micros(at) - _WEEK)
        offset, earlier = local.utcoffset() or timedelta(), previous.astimezone(zone).utcoffset() or timedelta()
        if offset != earlier:
            return f"first after the clocks go {'forward' if offset > earlier else 'back'}"
    return None


def to_spec(schedule: Schedule) -> dict[str, Any]:
    """The canonical JSON form. Equal schedules have equal specs."""
    return schedule._spec() | ({"tz": schedule.tz} if schedule.tz else {})


def traits(schedule: Schedule) -> Traits:
    return schedule._traits()
