"""The geometry of the pictures. Places are percentages, so that a picture fits any width."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tocsin._util.times import from_micros, parse_zone
from tocsin.model.records import Run
from tocsin.model.rows import HOUR, MINUTE, SECOND
from tocsin.ops.overview import JobView, RunSummary

# How far back the timeline looks, and the step of its axis. It looks half as far ahead.
WINDOWS = {
    "5m": (5 * MINUTE, MINUTE),
    "1h": (HOUR, 15 * MINUTE),
    "6h": (6 * HOUR, 2 * HOUR),
    "24h": (24 * HOUR, 6 * HOUR),
    "7d": (168 * HOUR, 48 * HOUR),
}
CELLS = 108
RUNS_IN_LANE = 500
_WORST_FIRST = ("failed", "awaiting_input", "running", "pending", "cancelled", "skipped", "succeeded")


class Mark(NamedTuple):
    """The runs of a job within one cell of the timeline, shown as the one that most needs a look."""

    x: float
    run: RunSummary
    states: Counter[str]


class Lane(NamedTuple):
    view: JobView
    marks: list[Mark]
    coming: list[tuple[float, int]]
    unread: float  # up to here there may be more runs than were read


@dataclass(frozen=True)
class Timeline:
    now: int
    window: str

    @property
    def start(self) -> int:
        return self.now - WINDOWS[self.window][0]

    @property
    def length(self) -> int:
        return WINDOWS[self.window][0] * 3 // 2

    def x(self, instant: int) -> float:
        return round(100 * max(instant - self.start, 0) / self.length, 2)

    def ticks(self, zone: str) -> list[tuple[float, int]]:
        """Round local times, but none that would crowd an edge or the word "now"."""
        step, offset = WINDOWS[self.window][1], from_micros(self.now).astimezone(parse_zone(zone)).utcoffset()
        first = self.start - (self.start + int(offset.total_seconds() if offset else 0) * SECOND) % step
        places = ((self.x(at), at) for at in range(first, self.start + self.length, step))
        return [(x, at) for x, at in places if 4 < x < 96 and abs(x - self.x(self.now)) > 5]

    def lane(self, view: JobView) -> Lane:
        cell = self.length // CELLS
        cells: dict[int, list[RunSummary]] = defaultdict(list)
        for run in view.recent_runs:
            cells[max(run.listed_at, self.start) // cell].append(run)
        marks = [
            Mark(
                self.x(recent_runs[0].listed_at),
                min(reversed(recent_runs), key=_urgency),
                Counter(t.state for t in recent_runs),
            )
            for recent_runs in cells.values()
        ]
        coming = view.coming(self.now, CELLS // 3, cell - 1, self.start + self.length) if view.is_active else []
        unread = marks[0].x if len(view.recent_runs) >= RUNS_IN_LANE else 0
        return Lane(view, marks, [(self.x(at), at) for at in coming], unread)


def fitting_window(views: Sequence[JobView], now: int) -> str:
    """A day, so that last night shows, unless every job is so frequent that it would be one solid bar."""
    upcoming = [view.coming(now, 4) for view in views if view.is_active]
    needed = max((times[-1] - now if len(times) == 4 else 24 * HOUR for times in upcoming), default=24 * HOUR)
    return next((name for name in ("5m", "1h") if needed <= WINDOWS[name][0]), "24h")


def _urgency(run: RunSummary) -> int:
    return _WORST_FIRST.index(run.state) if run.state in _WORST_FIRST else 0


class Bar(NamedTuple):
    run: Run
    seconds: float
    height: float


def bars(runs: Sequence[Run]) -> dict[str, list[Bar]]:
    """The duration and the lateness of the runs that started and ended, oldest first."""
    timed = [(run, run.started_at, run.finished_at) for run in reversed(runs) if run.started_at and run.finished_at]
    series = {
        "Duration": [(run, (end - start).total_seconds()) for run, start, end in timed],
        "Lateness": [(run, (start - run.due_at).total_seconds()) for run, start, _ in timed if start >= run.due_at],
    }
    return {name: _scaled(points) for name, points in series.items() if points}


def _scaled(points: list[tuple[Run, float]]) -> list[Bar]:
    top = max(seconds for _, seconds in points) or 1
    return [Bar(run, seconds, max(round(100 * seconds / top, 1), 2)) for run, seconds in points]
