"""Reads that sum up the whole store, or many jobs at once, for the dashboard and the metrics."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from itertools import islice
from typing import Any

from tocsin._util.times import from_micros
from tocsin.errors import TocsinError
from tocsin.model.policy import load_policy
from tocsin.model.records import (
    Health,
    Instance,
    Job,
    Run,
    Stats,
    instance_record,
    job_record,
    run_record,
    stats_record,
    stored_schedule,
)
from tocsin.model.rows import DAWN, FAILED, PENDING, SKIPPED, JobRow, loads
from tocsin.ops import approval, queries
from tocsin.ops.health import OwnReport, health
from tocsin.rules.jobs import ENDED
from tocsin.rules.review import OVERDUE_AFTER
from tocsin.rules.timeline import Timeline, job_schedule
from tocsin.schedules import Schedule, clock_change_note, traits
from tocsin.store import holds, instances, jobs, overview, runs, tasks
from tocsin.store.session import Session

COUNTED_RUNS = 100_000
COUNTED_OVERDUE = jobs.COUNTED_OVERDUE

Timing = overview.Timing
TaskTotals = overview.TaskTotals
RunSummary = overview.RunSummary
groups = overview.groups
jobs_by_state = overview.jobs_by_state


@dataclass
class JobView:
    """A job with its totals, recent runs and coming times."""

    row: JobRow
    recent_runs: list[RunSummary] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.job: Job = job_record(self.row)
        self.stats: Stats = stats_record(self.row, None)
        self.is_active = self.row.state == "active"
        self.failures_in_a_row = self.row.failures_in_a_row
        self.last_failed: int | None = loads(self.row.stats, {}).get("last_failed")

    @property
    def schedule(self) -> Schedule | None:
        """In the job's zone."""
        try:
            return None if self.job.schedule is None else job_schedule(self.row, self.job.schedule)
        except TocsinError:  # a zone that this host does not know
            return None

    @property
    def recurs(self) -> bool:
        return not (self.job.schedule and traits(self.job.schedule).is_one_shot)

    @property
    def ttl(self) -> timedelta | None:
        return approval.default_ttl(self.row)

    def coming(self, after: int, count: int, gap: int = 0, until: int = 2**62) -> list[int]:
        """Its next occurrences, at least `gap` apart. Where the stored schedule cannot tell, the planned one."""
        if self.row.state in ENDED:
            return []
        # What a request for approval has is its own end, not the job's.
        row = replace(self.row, expires_at=None) if self.row.state == "pending_approval" else self.row
        try:
            timeline = Timeline(row, stored_schedule(self.row.schedule), load_policy("{}", self.row.policy))
        except (TocsinError, ValueError):
            return []
        if self.row.is_local or timeline.delay is not None:
            return [self.row.next_run_at] if self.row.next_run_at and after < self.row.next_run_at <= until else []

        cancelled = set(self.row.notes.get("taken") or ())

        def occurrences(instant: int) -> Iterator[int]:
            while (found := timeline.next_to_run(instant)) is not None and found <= until:
                if found not in cancelled:
                    yield found
                instant = found if found in cancelled else found + gap

        return [*islice(occurrences(after), count)]

    def note(self, occurrence: int) -> str | None:
        schedule = None if self.row.is_local else self.schedule
        return None if schedule is None else clock_change_note(schedule, from_micros(occurrence))


@dataclass(frozen=True)
class Figures:
    now: int
    health: Health
    jobs: dict[str, int]
    failing: int
    overdue: int
    running: int
    awaiting_input: int
    backlog: int  # due, and waiting for a worker or a limit
    backlog_since: int | None


@dataclass(frozen=True)
class Attention:
    """The first few of each thing that a person should look at, and how the recent runs ended."""

    failing: list[JobView]
    incidents: list[Run]  # failed or missed runs that no failing job stands for, and that no later run made up for
    outcomes: dict[str, int]


def instance_records(db: Session) -> list[Instance]:
    at = db.now()
    return [instance_record(row, at) for row in instances.listing(db)]


def held(db: Session) -> list[tuple[str, str]]:
    return [(hold.kind, hold.name) for hold in holds.listing(db)]


def count_running(db: Session, kind: str, name: str) -> int:
    # A run's host ends in a process id.
    counts = overview.running_by(db, kind)
    return sum(count for value, count in counts if (value.rpartition(":")[0] if kind == "host" else value) == name)


def figures(db: Session, own: OwnReport) -> Figures:
    at = db.now()
    backlog, backlog_since = overview.backlog(db, at)
    return Figures(
        now=at,
        health=health(db, own),
        jobs=overview.jobs_by_state(db),
        **count_troubles(db),
        running=overview.count_running(db),
        awaiting_input=overview.count_awaiting(db),
        backlog=backlog,
        backlog_since=backlog_since,
    )


def attention(db: Session, since: int, limit: int) -> Attention:
    failing = [*map(JobView, overview.failing(db, limit))]
    incidents = [run for state in (FAILED, SKIPPED) for run in _incidents(db, state, since, limit, failing)]
    return Attention(failing, incidents, overview.outcomes(db, since, COUNTED_RUNS))


def _incidents(db: Session, state: str, since: int, limit: int, failing: Sequence[JobView]) -> list[Run]:
    listed = {view.job.name for view in failing}
    found = [
        run
        for run in runs.listing(db, state=state, limit=10 * limit)
        if (run.finished_at or 0) > since and run.job not in listed and (state == FAILED or run.reason == "missed")
    ]
    names = [*dict.fromkeys(run.job for run in found if run.job)][: 2 * limit]
    newest = {run.job: run.id for run in overview.recent_runs(db, names, DAWN, db.now(), 1)}
    return [run_record(run) for run in found if run.job is None or newest.get(run.job) == run.id][:limit]


def schemas_of(db: Session, names: Collection[str]) -> dict[str, dict[str, Any]]:
    return {row.name: loads(row.args_schema, {}) for row in tasks.published(db, names)}


def task_totals(db: Session, since: int) -> tuple[list[str], list[TaskTotals]]:
    """The names of the published tasks, and the totals of the runs that finished after `since`."""
    return [task.name for task in tasks.published(db)], overview.task_totals(db, since)


def job_view(db: Session, name: str) -> JobView:
    return JobView(queries.current_job(db, name))


def job_views(db: Session, **filters: Any) -> list[JobView]:
    return [*map(JobView, queries.job_listing(db, **filters))]


def count_troubles(db: Session) -> dict[str, int]:
    overdue = jobs.overdue(db, db.now() - OVERDUE_AFTER, COUNTED_OVERDUE)
    return {"failing": overview.count_failing(db), "overdue": len(overdue)}


def add_recent_runs(db: Session, views: Sequence[JobView], each: int, since: int = DAWN) -> None:
    """Give each view its newest `each` finished runs, and those under way."""
    by_name: dict[str, list[RunSummary]] = {view.job.name: [] for view in views}
    for run in overview.recent_runs(db, [*by_name], since, db.now(), each):
        by_name[run.job].append(run._replace(state="pending") if run.state in PENDING else run)
    for view in views:
        view.recent_runs = by_name[view.job.name]
