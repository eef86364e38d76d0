"""Reads that sum up the whole store, or many jobs at once, for the dashboard and the metrics."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from itertools import islice
from typing import Any, NamedTuple

from tocsin._util.times import from_micros
from tocsin.errors import TocsinError
from tocsin.model.conversions import instance_record, job_record, run_record, stats_record
from tocsin.model.definitions import stored_schedule
from tocsin.model.facts import Waiting
from tocsin.model.hosts import without_pid
from tocsin.model.policy import load_policy
from tocsin.model.records import Health, Instance, Job, Run, Stats, program_of
from tocsin.model.rows import DAWN, ENDED, NEVER, PENDING, SUCCEEDED, JobRow, loads
from tocsin.ops import approval, queries
from tocsin.ops.health import OwnReport, read_facts
from tocsin.ops.reviews import up_to_date
from tocsin.rules.health import judge
from tocsin.rules.review import OVERDUE_AFTER
from tocsin.rules.timeline import Timeline, job_schedule
from tocsin.schedules import Schedule, clock_change_note, traits
from tocsin.store import holds, instances, jobs, overview, runs, tasks
from tocsin.store.health import first_jobs, running_since
from tocsin.store.session import Session

COUNTED_RUNS = 100_000
COUNTED_OVERDUE = jobs.COUNTED_OVERDUE

Timing = overview.Timing
TaskTotals = overview.TaskTotals
RunSummary = overview.RunSummary


@dataclass
class JobView:
    """A job with its totals, recent runs and coming times."""

    row: JobRow
    recent_runs: list[RunSummary] = field(default_factory=list)
    is_overdue: bool = False

    def __post_init__(self) -> None:
        self.job: Job = job_record(self.row)
        self.stats: Stats = stats_record(self.row, None)
        self.is_active = self.row.state == "active"
        self.failures_in_a_row = self.row.failures_in_a_row
        self.last_failed: int | None = self.row.totals.get("last_failed")

    @property
    def condition(self) -> str:
        """Its state, unless it is active and in trouble."""
        if self.is_overdue:
            return "overdue"
        return "failing" if self.is_active and self.failures_in_a_row else self.row.state

    @property
    def schedule(self) -> Schedule | None:
        """In the job's zone."""
        try:
            return None if self.job.schedule is None else job_schedule(self.row, self.job.schedule)
        except TocsinError:  # a zone that this host does not know
            return None

    @property
    def runs_program(self) -> str | None:
        return program_of(self.job)

    @property
    def recurs(self) -> bool:
        return not (self.job.schedule and traits(self.job.schedule).is_one_shot)

    @property
    def ttl(self) -> timedelta | None:
        return approval.default_ttl(self.row)

    def coming(self, after: int, count: int, gap: int = 0, until: int = NEVER) -> list[int]:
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
    running_by_queue: dict[str, int]
    awaiting_input: int
    waiting: list[Waiting]  # the oldest first
    incidents: list[tuple[Run, int]]  # as in `Facts`

    @property
    def running(self) -> int:
        return sum(self.running_by_queue.values())

    @property
    def backlog(self) -> int:
        return sum(each.runs for each in self.waiting)

    @property
    def backlog_since(self) -> int | None:
        return self.waiting[0].since if self.waiting else None


@dataclass(frozen=True)
class Attention:
    """The first few failing jobs, and how the recent runs ended."""

    failing: list[JobView]
    outcomes: dict[str, int]


class JobMetrics(NamedTuple):
    name: str
    last_success: int | None
    next_run: int | None
    running_since: int | None
    is_failing: bool
    is_paused: bool


def instance_records(db: Session) -> list[Instance]:
    at = db.now()
    return [instance_record(row, at) for row in instances.listing(db)]


def held(db: Session) -> list[tuple[str, str]]:
    return [(hold.kind, hold.name) for hold in holds.listing(db)]


def count_running(db: Session, kind: str, name: str) -> int:
    counts = overview.running_by(db, kind)
    return sum(count for value, count in counts if (without_pid(value) if kind == "host" else value) == name)


def figures(db: Session, own: OwnReport) -> Figures:
    facts = read_facts(db, own)
    return Figures(
        now=facts.now,
        health=judge(facts),
        jobs=overview.jobs_by_state(db),
        **count_troubles(db),
        running_by_queue=dict(overview.running_by(db, "queue")),
        awaiting_input=overview.count_awaiting(db),
        waiting=facts.waiting,
        incidents=[(run_record(run), count) for run, count in facts.incidents],
    )


def attention(db: Session, since: int, limit: int) -> Attention:
    failing = up_to_date(db, lambda: overview.failing(db, limit))
    return Attention(
        [JobView(job) for job in failing if job.failures_in_a_row], overview.outcomes(db, since, COUNTED_RUNS)
    )


def job_metrics(db: Session, limit: int) -> list[JobMetrics]:
    found, running = up_to_date(db, lambda: first_jobs(db, limit)), running_since(db)
    successes = {job.name: job.totals.get("last_success") for job in found}
    # Release 1.0 did not note the last success, but the last run may be one.
    last_runs = runs.finished(db, [job.last_run for job in found if job.last_run and not successes[job.name]])
    successes |= {run.job: run.finished_at for run in last_runs if run.job and run.state == SUCCEEDED}
    return [
        JobMetrics(
            job.name,
            successes[job.name],
            job.next_run_at,
            running.get(job.name),
            job.failures_in_a_row > 0,
            job.state == "paused",
        )
        for job in found
    ]


def schemas_of(db: Session, names: Collection[str]) -> dict[str, dict[str, Any]]:
    return {row.name: loads(row.args_schema, {}) for row in tasks.published(db, names)}


def task_totals(db: Session, since: int) -> tuple[list[str], list[TaskTotals]]:
    """The names of the published tasks, and the totals of the runs that finished after `since`."""
    return [task.name for task in tasks.published(db)], overview.task_totals(db, since)


def job_view(db: Session, name: str) -> JobView:
    return _views(db, [queries.current_job(db, name)])[0]


def job_views(db: Session, **filters: Any) -> list[JobView]:
    return _views(db, queries.job_listing(db, **filters))


def _views(db: Session, rows: Sequence[JobRow]) -> list[JobView]:
    due_before = db.now() - OVERDUE_AFTER
    late = [row.name for row in rows if row.owed_since is not None and row.owed_since <= due_before]
    overdue = jobs.overdue_among(db, due_before, late)
    return [JobView(row, is_overdue=row.name in overdue) for row in rows]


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
