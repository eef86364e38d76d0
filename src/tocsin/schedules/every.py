"""A fixed rate or a fixed delay."""

from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from typing import Any, Self

from tocsin._util.times import (
    Duration,
    Instant,
    duration_in_words,
    format_duration,
    parse_datetime,
    parse_duration,
    parse_instant,
)
from tocsin.errors import BadSchedule, short_repr
from tocsin.schedules.base import Schedule, Traits
from tocsin.schedules.wording import moment_in_words

_SHORTEST = timedelta(milliseconds=100)


@dataclass(frozen=True, init=False, repr=False)
class Every(Schedule):
    """Fires each `period` of real time, without drift.

    It counts from `anchor`, else from when the job was first stored. With `after_finish` it counts from the end of
    the previous run instead.
    """

    period: timedelta
    after_finish: bool
    _anchor: datetime | None

    def __init__(
        self,
        period: Duration,
        anchor: Instant | None = None,
        *,
        after_finish: bool = False,
        tz: str | tzinfo | None = None,
    ) -> None:
        length = parse_duration(period, "period")
        if length < _SHORTEST:
            raise BadSchedule(f"bad period {short_repr(period)}: the shortest is 100ms")
        if not isinstance(after_finish, bool):
            raise BadSchedule(f"bad after_finish {short_repr(after_finish)}: give true or false")
        if after_finish and anchor is not None:
            raise BadSchedule(
                f"anchor {short_repr(anchor)} cannot go with after_finish, which counts from the last run"
            )
        start = None if anchor is None else parse_datetime(anchor, "anchor")
        super().__init__(tz, period=length, after_finish=after_finish, _anchor=start)

    @property
    def anchor(self) -> datetime | None:
        """The anchor in UTC; naive while it has neither an offset nor a zone to be read in."""
        return parse_instant(self._anchor, self._zone) if self._anchor and self.tz else self._anchor

    @property
    def _step(self) -> int:
        return self.period // timedelta.resolution

    def _since_tick(self, at: int) -> int:
        """How far `at` lies past the grid. With no anchor the grid is wherever the question starts."""
        return (at - self._micros(self._anchor)) % self._step if self._anchor else 0

    def _next(self, after: int, until: int | None) -> int:
        return after - self._since_tick(after) + self._step

    def _previous(self, before: int) -> int:
        return before - (self._since_tick(before) or self._step)

    def _count(self, after: int, until: int) -> int:
        return (until - after + self._since_tick(after)) // self._step

    def _shortest_gap(self) -> timedelta:
        return self.period

    def _counting_from(self, origin: datetime) -> Self:
        if self._anchor or self.after_finish:
            return self
        return self._replace(_anchor=parse_instant(origin, self._zone, "origin"))

    def _traits(self) -> Traits:
        return Traits(counts_from_origin=True, fixed_delay=self.period if self.after_finish else None)

    def _words(self) -> str:
        length = duration_in_words(self.period)
        if self.after_finish:
            return f"{length} after each run ends"
        rate = f"every {length.removeprefix('1 ') if length.count(' ') == 1 else length}"
        return f"{rate}, counted from {moment_in_words(self._anchor, self.tz)}" if self._anchor else rate

    def _arguments(self) -> list[str]:
        return [repr(value) if key == "every" else f"{key}={value!r}" for key, value in self._spec().items()]

    def _spec(self) -> dict[str, Any]:
        spec: dict[str, Any] = {"every": format_duration(self.period)}
        if self._anchor:
            spec["anchor"] = self._anchor.isoformat()
        if self.after_finish:
            spec["after_finish"] = True
        return spec
