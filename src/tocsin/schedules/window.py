"""Stretches of time in which a job's occurrences are skipped. Instants are microseconds."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import date, timedelta, tzinfo
from typing import Any

from tocsin._util.times import (
    Duration,
    Instant,
    duration_in_words,
    format_duration,
    from_micros,
    micros,
    parse_duration,
)
from tocsin.errors import BadSchedule, short_repr
from tocsin.schedules.base import EARLIEST, LATEST, Schedule, bind, to_spec
from tocsin.schedules.spec import from_spec, from_text

MOST_WINDOWS = 100
# A search for an occurrence outside the windows must end even if there is none.
_MOST_JUMPS = 100


@dataclass(frozen=True, init=False, repr=False)
class Window:
    """Opens at `start`, which is an instant, a cron expression or a schedule, and stays open for `duration`."""

    start: Schedule
    duration: timedelta

    def __init__(self, start: Schedule | Instant | date, duration: Duration, *, tz: str | tzinfo | None = None) -> None:
        opens = (
            start if isinstance(start, Schedule) else from_text(start.isoformat() if isinstance(start, date) else start)
        )
        traits, length = opens._traits(), parse_duration(duration)
        if not traits.is_storable or not traits.names_times or traits.is_drawn or _floats(opens):
            raise BadSchedule(f"a window cannot open {opens.describe()}: give fixed times, such as '0 22 * * FRI'")
        if not length:
            raise BadSchedule(f"bad duration {short_repr(duration)}: a window must last some time")
        vars(self).update(start=opens if tz is None else bind(opens, tz), duration=length)

    def describe(self) -> str:
        """The window in plain English."""
        return f"for {duration_in_words(self.duration)}, starting {self.start.describe().removeprefix('once, ')}"

    def __repr__(self) -> str:
        return f"Window({self.start!r}, {format_duration(self.duration)!r})"


def _floats(schedule: Schedule) -> bool:
    """Whether it has an interval with no anchor."""
    return schedule._counting_from(from_micros(0)) != schedule


def read_windows(value: object) -> tuple[Window, ...]:
    """One window or a list of them, each a `Window` or its JSON form."""
    items = value if isinstance(value, list | tuple) else [value]
    if len(items) > MOST_WINDOWS:
        raise BadSchedule(f"a job takes {MOST_WINDOWS} windows at most")
    return tuple(map(_read_window, items))


def _read_window(item: object) -> Window:
    if isinstance(item, Window):
        return item
    if not isinstance(item, Mapping) or item.keys() - {"tz"} != {"start", "duration"}:
        raise BadSchedule(
            f"bad window {short_repr(item)}: give a Window, or its start and duration, "
            'as in {"start": "0 22 * * FRI", "duration": "56h"}'
        )
    start = from_spec(item["start"]) if isinstance(item["start"], Mapping) else item["start"]
    return Window(start, item["duration"], tz=item.get("tz"))


def write_windows(windows: Iterable[Window]) -> list[dict[str, Any]]:
    return [{"start": to_spec(window.start), "duration": format_duration(window.duration)} for window in windows]


class Blackout:
    """A job's windows, in its zone. Each includes the instant at which it opens, and not that at which it closes."""

    def __init__(self, windows: Iterable[Window], zone: str) -> None:
        self._windows = [(bind(window.start, zone), micros(window.duration)) for window in windows]

    def end(self, at: int) -> int | None:
        """When the windows that are open at `at` have all closed, or None if none is open."""
        ends = [
            (start._previous(at + 1) or opened) + length
            for start, length in self._windows
            if (opened := start._next(max(at - length, EARLIEST), at)) is not None and opened <= at
        ]
        return min(max(ends), LATEST) if ends else None

    def next_start(self, after: int, until: int) -> int | None:
        starts = (start._next(after, until) for start, _ in self._windows)
        return min((at for at in starts if at is not None and at <= until), default=None)

    def next_outside(self, occurrence_after: Callable[[int], int | None], after: int) -> int | None:
        """The first occurrence after `after` that no window covers, if there is one soon."""
        for _ in range(_MOST_JUMPS):
            found = occurrence_after(after)
            if found is None or (end := self.end(found)) is None:
                return found
            after = max(found, end - 1)
        return None
