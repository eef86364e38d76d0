"""How wall-clock times become instants: the rules for clock changes, which all kinds that name times of day share.

A skipped time runs at the end of the gap, and a repeated time on its first pass. A pattern that follows real time
fires whenever the clocks show a match instead: twice in a repeated hour, and never for a skipped one.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from tocsin._util.times import from_micros
from tocsin.schedules.base import Schedule
from tocsin.schedules.pattern import DAY, Readings, Times
from tocsin.schedules.zone_spans import Span, spans

_SECOND = 1_000_000
# A search must end even if a callable never says yes. The rarest cron expression waits 40 years.
_HORIZON = 50 * 366 * DAY
# Bounds this close together are searched whole, as the years between two listed ones may be many.
_SEARCHED_WHOLE = 231 * 366 * DAY


def _horizon(bounds: range) -> int:
    return _SEARCHED_WHOLE if len(bounds) < _SEARCHED_WHOLE else _HORIZON


class WallClockSchedule(Schedule):
    """A schedule that names days and times of day in its zone."""

    _pattern: Readings

    def _next(self, after: int, until: int | None) -> int | None:
        start = after // _SECOND + 1
        bounds = self._pattern.bounds
        start = start if bounds is None else max(start, bounds.start - DAY)
        end = start + (_HORIZON if bounds is None else _horizon(bounds)) if until is None else until // _SECOND + 1
        end = end if bounds is None else min(end, bounds.stop + 2 * DAY)
        for offset, low, high, made_up in self._stretches(start, end, 1):
            found = low if made_up else self._pattern.first(low, high)
            if found is not None:
                return (found - offset) * _SECOND
        return None

    def _previous(self, before: int) -> int | None:
        end = (before - 1) // _SECOND + 1
        bounds = self._pattern.bounds
        end = end if bounds is None else min(end, bounds.stop + 2 * DAY)
        start = end - _HORIZON if bounds is None else max(end - _horizon(bounds), bounds.start - DAY)
        for offset, low, high, made_up in self._stretches(start, end, -1):
            found = self._pattern.last(low, high)
            if found is not None or made_up:
                return ((low if found is None else found) - offset) * _SECOND
        return None

    def _count(self, after: int, until: int) -> int:
        stretches = self._stretches(after // _SECOND + 1, until // _SECOND + 1, 1)
        # A made-up run and a real one in the same second are one.
        return sum(made_up + self._pattern.count(low + made_up, high) for _, low, high, made_up in stretches)

    def _stretches(self, start: int, end: int, step: int) -> Iterator[tuple[int, int, int, bool]]:
        """The readings that count in these seconds: offset, from, up to, and whether a run is made up at the first."""
        for span in spans(self._zone, start, end, step):
            if self._pattern.follows_real_time or not span.repeated:
                made_up = span.start >= start and self._first_skipped(span) is not None
                yield span.offset, max(span.start, start) + span.offset, min(span.end, end) + span.offset, made_up

    def _first_skipped(self, span: Span) -> int | None:
        """The first reading that the jump into this span owes a run."""
        if not span.skipped or self._pattern.follows_real_time:
            return None
        landing = span.start + span.offset
        return self._pattern.first(landing - span.skipped, landing)

    def _moved_from(self, at: int) -> datetime | None:
        span = next(spans(self._zone, at // _SECOND, at // _SECOND + 1))
        skipped = self._first_skipped(span) if at == span.start * _SECOND else None
        return None if skipped is None else from_micros(skipped * _SECOND).replace(tzinfo=None)

    def _weekly(self) -> tuple[Sequence[int], Times] | None:
        return self._pattern.weekly()

    def _shortest_gap(self) -> timedelta | None:
        seconds = self._pattern.shortest_gap()
        return None if seconds is None else timedelta(seconds=seconds)
