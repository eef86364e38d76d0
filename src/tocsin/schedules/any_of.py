"""Several schedules as one."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from heapq import merge
from itertools import groupby, islice, pairwise
from typing import Any, Self

from tocsin._util.times import parse_zone
from tocsin.errors import BadSchedule, short_repr
from tocsin.schedules.base import EARLIEST, Schedule, Traits, bind, gap_around, to_spec
from tocsin.schedules.cron import Cron
from tocsin.schedules.pattern import DAY

MOST_MEMBERS = 20
# Telling which occurrences coincide means visiting them, so only so many are compared.
_MOST_COMPARED = 5000


@dataclass(frozen=True, init=False, repr=False)
class AnyOf(Schedule):
    """Fires whenever one of `schedules` does. Equal instants are one occurrence, and text is a cron expression."""

    schedules: tuple[Schedule, ...]

    def __init__(self, *schedules: Schedule | str, tz: str | tzinfo | None = None) -> None:
        members: list[Schedule] = []
        for given in schedules[: MOST_MEMBERS + 1]:
            member = Cron(given) if isinstance(given, str) else given
            if not isinstance(member, Schedule):
                raise BadSchedule(f"bad schedule {short_repr(member)} in AnyOf: give each schedule as an argument")
            if not member._traits().names_times:
                raise BadSchedule(f"{member.describe()!r} names no times of its own, so it cannot be one of several")
            members += member._members if isinstance(member, AnyOf) else [member]
        if not 1 <= len(members) <= MOST_MEMBERS:
            raise BadSchedule(f"AnyOf takes 1 to {MOST_MEMBERS} schedules")
        super().__init__(None if tz is None else parse_zone(tz), schedules=tuple(members))

    @property
    def _members(self) -> list[Schedule]:
        return [bind(member, self.tz) if self.tz else member for member in self.schedules]

    def _micros(self, instant: datetime | str) -> int:
        zones = {member.tz for member in self.schedules}
        return self.schedules[0]._micros(instant) if not self.tz and len(zones) == 1 else super()._micros(instant)

    def _next(self, after: int, until: int | None) -> int | None:
        best = None
        for member in self._members:
            found = member._next(after, until)
            if found is not None and (until is None or found <= until):
                best = until = found
        return best

    def _previous(self, before: int) -> int | None:
        return max((at for member in self._members if (at := member._previous(before)) is not None), default=None)

    def _count(self, after: int, until: int) -> int:
        """Never too low, and exact unless the members but the busiest have over `_MOST_COMPARED` occurrences."""
        counted = sorted(((member._count(after, until), member) for member in self._members), key=lambda pair: pair[0])
        *others, busiest = (member for _, member in counted)
        visited = islice(merge(*(_occurrences(member, after, until) for member in others)), _MOST_COMPARED)
        repeats = sum(len([*same]) - (busiest._next(at - 1, at) != at) for at, same in groupby(visited))
        return sum(count for count, _ in counted) - repeats

    def _shortest_gap(self) -> timedelta | None:
        """Zero where nothing keeps two members apart, as with an interval or two zones."""
        members = self._members
        singles = [member for member in members if member._traits().is_one_shot]
        repeating = [member for member in members if not member._traits().is_one_shot]
        instants = [at for member in singles if (at := member._next(EARLIEST - 1, None)) is not None]
        if len(members) == 1:
            return members[0]._shortest_gap()
        # Each of these moves one member against another when the job is stored.
        if self._traits().counts_from_origin or self._traits().is_drawn or (singles and not all(m.tz for m in members)):
            return timedelta()
        gap = _weekly_gap(repeating) if len(repeating) > 1 else repeating[0]._shortest_gap() if repeating else None
        return gap_around(self, instants, gap)

    def _counting_from(self, origin: datetime) -> Self:
        return self._replace(schedules=tuple(member._counting_from(origin) for member in self.schedules))

    def _drawn_for(self, name: str) -> Self:
        return self._replace(schedules=tuple(member._drawn_for(name) for member in self.schedules))

    def _moved_from(self, at: int) -> datetime | None:
        return next(filter(None, (member._moved_from(at) for member in self._members)), None)

    def _warnings(self) -> list[str]:
        return [warning for member in self.schedules for warning in member._warnings()]

    def _traits(self) -> Traits:
        each = [member._traits() for member in self.schedules]
        return Traits(
            counts_from_origin=any(traits.counts_from_origin for traits in each),
            is_storable=all(traits.is_storable for traits in each),
            may_end=all(traits.may_end or traits.is_one_shot for traits in each),
            is_drawn=any(traits.is_drawn for traits in each),
            beyond_release_1_0="AnyOf",
        )

    def _words(self) -> str:
        return "; and ".join(member._words() if member.tz == self.tz else member.describe() for member in self._members)

    def _arguments(self) -> list[str]:
        return [*map(repr, self.schedules)]

    def _spec(self) -> dict[str, Any]:
        return {"any_of": [*map(to_spec, self.schedules)]}


def _occurrences(schedule: Schedule, after: int, until: int) -> Iterator[int]:
    while (found := schedule._next(after, until)) is not None and found <= until:
        yield (after := found)


def _weekly_gap(members: list[Schedule]) -> timedelta:
    """The least gap in a week in which each member fires at every time at which it ever may."""
    weeks = [week for member in members if (week := member._weekly())]
    if len(weeks) < len(members) or len({member.tz for member in members}) > 1:
        return timedelta()
    if any(len(times) > 1440 for _, times in weeks):
        return timedelta(seconds=1)
    seconds = sorted({day * DAY + times[n] for days, times in weeks for day in days for n in range(len(times))})
    return timedelta(seconds=min(b - a for a, b in pairwise([*seconds, seconds[0] + 7 * DAY])))
