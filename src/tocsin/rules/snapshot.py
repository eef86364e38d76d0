"""One job and its unfinished runs, as the rules see them during a review."""

from dataclasses import dataclass, field
from typing import Literal

from tocsin._util.times import micros
from tocsin.model.policy import Policy
from tocsin.model.rows import BUSY, MINUTE, WAITING, JobRow, RunRow
from tocsin.rules.timeline import Timeline


@dataclass(slots=True)
class JobSnapshot:
    job: JobRow
    policy: Policy
    timeline: Timeline | None  # none where this program cannot evaluate the schedule
    runs: list[RunRow]  # unfinished or just ended; the rules append new ones
    now: int
    may_plan: bool
    counted: list[RunRow] = field(default_factory=list)  # ended runs, moved here once they are in the totals
    events: list[tuple[str, str]] = field(default_factory=list)
    first_floor: int = 0  # the job's `floor` before this review dealt with what is due

    @property
    def max_lateness(self) -> int | None:
        if self.policy.max_lateness is not None:
            return micros(self.policy.max_lateness)
        return MINUTE if self.policy.misfire == "skip" else None

    def unstarted(self) -> list[RunRow]:
        """The scheduled runs that lateness rules apply to, oldest first."""
        runs = [run for run in self.runs if run.state in WAITING and run.started_at is None and is_on_schedule(run)]
        return sorted(runs, key=lambda run: run.scheduled_for) if len(runs) > 1 else runs

    def planned(self) -> list[RunRow]:
        """The runs past the cursor: a cache that may be deleted and rebuilt."""
        cursor = self.job.cursor_at
        return [run for run in self.unstarted() if cursor is None or run.scheduled_for > cursor]

    def is_replaceable_retry(self, run: RunRow) -> bool:
        """Whether a newer occurrence would end this run: it waits to retry and has no progress to lose."""
        waits = run.state in WAITING and not run.has_progress and is_marked(run, "retrying")
        return waits and self.policy.misfire != "all" and is_on_schedule(run)

    def under_way(self, at: int) -> list[RunRow]:
        """The runs that had started before `at` and were not over by then."""
        return [
            run
            for run in self.runs
            if run.started_at is not None
            and run.started_at < at
            and (run.state in BUSY or run.state in WAITING or (run.finished_at or at) > at)
        ]


def is_on_schedule(run: RunRow) -> bool:
    """Whether lateness rules apply to it: it is a scheduled run that nobody has brought back with `retry`."""
    return run.kind == "scheduled" and not is_marked(run, "revived")


def is_marked(run: RunRow, mark: Literal["revived", "retrying", "spared"]) -> bool:
    """A review asks this very often, so the JSON is parsed only if its text holds the word."""
    return run.notes_json is not None and mark in run.notes_json and bool(run.notes.get(mark))
