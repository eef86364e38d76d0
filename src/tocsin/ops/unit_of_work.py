"""One transaction's view of jobs and runs. Use cases change these rows in memory, and `commit` writes them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from tocsin._util.sizes import Sizes, is_name, one_line
from tocsin._util.times import micros
from tocsin.errors import TocsinError, summary
from tocsin.model.definitions import Manifest, stored_schedule
from tocsin.model.overrides import as_of
from tocsin.model.policy import Policy, load_policy
from tocsin.model.rows import SUCCEEDED, AuditRow, InstanceRow, JobRow, RunRow, TaskRow
from tocsin.ops.needs import need_of
from tocsin.rules import dependencies, review, routine
from tocsin.rules.jobs import UNREADABLE, hold, lift_holds, settle_state
from tocsin.rules.overlap import PARALLEL_BACKFILLS
from tocsin.rules.snapshot import JobSnapshot
from tocsin.rules.timeline import Timeline
from tocsin.schedules import Schedule
from tocsin.store import jobs, migrate, queue, tables
from tocsin.store import tasks as task_store
from tocsin.store.session import Session

stored_values = attrgetter(*tables.STORED_FIELDS[tables.queue])


class PendingEvent(NamedTuple):
    """An event before it is published."""

    name: str
    job: str | None = None
    run: RunRow | None = None
    text: str = ""
    by_call: bool = False  # someone asked for it, so it is no cause for an alert
    exception: BaseException | None = None


class Unreadable(Exception):
    """A job that cannot be reviewed. The transaction is run again with that job parked."""


@dataclass
class TransactionOptions:
    """What a transaction needs to know of the program that runs it."""

    sizes: Sizes
    may_plan: bool
    local_schedules: Mapping[str, Schedule]  # those with a callable, which the store cannot hold
    horizon: int | None = None  # during `tick`, nothing later than this counts as due
    parked: dict[str, str] = field(default_factory=dict)
    notify: Sequence[str] = ()  # hears of jobs whose task no program has published
    notify_on: tuple[str, ...] | None = None  # likewise
    web_url: str | None = None
    is_migration_finished: bool = False  # as far as is known; once true it stays so

    def due_by(self, now: int) -> int:
        return now if self.horizon is None else self.horizon


class UnitOfWork:
    """The rows that one transaction has locked or made, and the events and audit entries that it has raised."""

    def __init__(self, db: Session, options: TransactionOptions) -> None:
        self.db = db
        self.options = options
        self.now = db.now()
        self.jobs: dict[str, JobRow] = {}
        self.runs: dict[int, RunRow] = {}  # locked, by id
        self.new_runs: list[RunRow] = []
        self.events: list[PendingEvent] = []
        self.exceptions: dict[int, BaseException | None] = {}  # by the id of the run that each has failed
        self.audit: list[AuditRow] = []
        self.topics: set[str] = set()  # the wake-up hints to send
        self.as_stored: dict[int, tuple[object, ...] | None] = {}  # none for a run taken back from the history
        self.new_jobs: set[str] = set()
        self.removed_jobs: set[str] = set()
        self.missing_jobs: set[str] = set()  # were looked for, and had been removed earlier
        self.announced: set[int] = set()  # runs whose success was stored, and published, before this transaction
        self.up_to_date: set[str] = set()  # the jobs that the commit need not review
        self.all_paused: tuple[str, int | None] | None = None  # why, and until when
        self.manifests: list[tuple[InstanceRow, Manifest]] | None = None  # of the live instances, once read
        self._runs_of: dict[str, list[RunRow]] = {}
        self._tasks: dict[str, TaskRow | None] = {}

    @property
    def due_by(self) -> int:
        return self.options.due_by(self.now)

    @property
    def is_migration_finished(self) -> bool:
        """Whether release 1.0 is shut out, so that the store may hold what it does not know."""
        self.options.is_migration_finished = self.options.is_migration_finished or migrate.is_finished(self.db.conn)
        return self.options.is_migration_finished

    def lock_jobs(self, names: Iterable[str], *, skip_locked: bool = False) -> None:
        """Lock jobs with their unfinished runs. Each is reviewed before the commit."""
        wanted = set(names) - self.jobs.keys()
        found = jobs.lock(self.db, wanted, skip_locked=skip_locked)
        if not skip_locked:
            self.missing_jobs |= wanted.difference(job.name for job in found)
        self.take_locked(found)

    def take_locked(self, found: Sequence[JobRow]) -> None:
        """As `lock_jobs`, for jobs whose rows this transaction has just locked."""
        if not found:
            return
        self.jobs |= {job.name: job for job in found}
        self._runs_of |= {job.name: [] for job in found}
        self.track(queue.lock_of_jobs(self.db, [job.name for job in found]))
        for job in found:
            if job.has_line:
                job.has_line = int(bool(self.track(queue.lock_lined_up(self.db, job.name, PARALLEL_BACKFILLS))))
        self.load_tasks({job.task for job in found})
        self.now = max(self.now, self.db.now())  # the locks may have been a long time coming

    def lock_free_jobs(self, names: Iterable[str]) -> set[str]:
        """Lock these jobs, and return the names of those that another transaction holds.

        That may be a caller's, which can stay open for long and must not hold up the other runs.
        """
        self.lock_jobs(wanted := set(names), skip_locked=True)
        busy = jobs.existing(self.db, wanted - self.jobs.keys())
        self.missing_jobs |= wanted - self.jobs.keys() - busy
        return busy

    def job(self, name: str) -> JobRow:
        self.lock_jobs([name] if is_name(name) else [])
        if not is_name(name) or name not in self.jobs:
            raise jobs.not_found(self.db, name)
        return self.jobs[name]

    def add_job(self, job: JobRow) -> None:
        self.jobs[job.name] = job
        self.new_jobs.add(job.name)
        self._runs_of.setdefault(job.name, [])

    def hold(self, job: JobRow, runs: list[RunRow]) -> None:
        """Take in a locked job. Its review sees these runs, but the commit does not write them."""
        self.jobs[job.name], self._runs_of[job.name] = job, runs

    def adopt_runs(self, names: Collection[str]) -> None:
        """Lock the runs that bear the names of jobs which are about to be added."""
        self._runs_of |= {name: [] for name in names}
        self.track(queue.lock_of_jobs(self.db, sorted(names)))

    def lock_runs(self, wanted: Collection[RunRow]) -> None:
        """Lock runs that were read without a lock, and their jobs first. Those still unfinished go into `runs`."""
        self.lock_jobs(run.job for run in wanted if run.job)
        self.track(queue.lock(self.db, {run.id for run in wanted} - self.runs.keys()))

    def track(self, locked: Iterable[RunRow], *, finished: bool = False) -> list[RunRow]:
        fresh = [run for run in locked if run.id not in self.runs]
        for run in fresh:
            self.runs[run.id] = run
            if run.state == SUCCEEDED and not finished:
                self.as_stored[run.id] = ()  # so that the commit moves it to the history
                self.announced.add(run.id)
            else:
                self.as_stored[run.id] = None if finished else stored_values(run)
            if run.job in self._runs_of:
                self._runs_of[run.job].append(run)
        return fresh

    def add_run(self, run: RunRow) -> RunRow:
        self.new_runs.append(run)
        if run.job in self._runs_of:
            self._runs_of[run.job].append(run)
        return run

    def runs_of(self, job: JobRow) -> list[RunRow]:
        return self._runs_of[job.name]

    def all_runs_of(self, job: JobRow) -> list[RunRow]:
        """Including every backfill that waits for an earlier one."""
        if job.has_line:
            self.track(queue.lock_lined_up(self.db, job.name, None))
        return self._runs_of[job.name]

    def load_tasks(self, names: Collection[str]) -> None:
        if missing := set(names) - self._tasks.keys():
            self._tasks |= dict.fromkeys(missing) | {task.name: task for task in task_store.published(self.db, missing)}

    def cache_tasks(self, rows: Iterable[TaskRow]) -> None:
        self._tasks |= {task.name: task for task in rows}

    def task(self, name: str) -> TaskRow | None:
        """As published by the program that registers it, if any has."""
        if name not in self._tasks:
            self.load_tasks([name])
        return self._tasks[name]

    def policy(self, task: str, overrides: str | None) -> Policy:
        """Leaves out what is damaged, which is reported where it is used to plan or to run."""
        published = self.task(task)
        try:
            return load_policy(published.policy if published else "{}", overrides)
        except TocsinError:
            return load_policy("{}") if overrides is None else self.policy(task, None)

    def prepare_for_history(self, run: RunRow) -> None:
        policy = self.policy(run.task, run.policy)
        if policy.keep_args == "never" or (policy.keep_args == "on_error" and run.state == SUCCEEDED):
            run.args = None
            run.note(variables=None, answers=None)
        if policy.retention is not None and policy.retention != self.policy(run.task, None).retention:
            run.keep_until = self.now + micros(policy.retention)
        if run.notes_json is not None and '"fields"' in run.notes_json:
            run.note(fields=None)

    def bare_snapshot(self, job: JobRow) -> JobSnapshot:
        """For a job whose schedule and policy are not to be read."""
        return JobSnapshot(job, load_policy("{}"), None, self._runs_of[job.name], self.due_by, self.options.may_plan)

    def snapshot(self, job: JobRow) -> JobSnapshot:
        snapshot = self.bare_snapshot(job)
        if (why := self.options.parked.get(job.name)) is not None:
            if hold(job, UNREADABLE, why):
                self.events.append(PendingEvent("job.paused", job.name, text=why))
        elif job.is_local and job.state == "disabled" and job.name in self.options.local_schedules:
            lift_holds(job, [UNREADABLE], self.now)  # if its callable raises again, this transaction is run again
        if UNREADABLE not in (job.notes.get("holds") or ()):
            load_policy("{}", job.policy)  # raises where `policy` would fall back
            snapshot.policy = self.policy(job.task, job.policy)
            schedule = self.options.local_schedules.get(job.name) if job.is_local else stored_schedule(job.schedule)
            snapshot.timeline = Timeline(job, schedule, snapshot.policy) if schedule else None
        return snapshot

    def defer_review(self, job: JobRow) -> None:
        """Leave a new job to the planner, with just enough filled in to show it."""
        snapshot = self.snapshot(job)
        settle_state(job, snapshot.policy)
        if job.state == "active" and snapshot.timeline and not snapshot.timeline.delay:
            first = snapshot.timeline.next_to_run(job.floor)
            job.next_run_at = job.owed_since = None if first is None else snapshot.timeline.due(first)
            job.review_at = self.due_by
            self.up_to_date.add(job.name)

    def review(self, job: JobRow, *, closing: bool = False) -> None:
        """Bring a locked job and its runs up to date. `rules.review` explains `closing`."""
        known = set(map(id, self._runs_of[job.name]))
        try:
            snapshot = self.snapshot(job)
            snapshot.now = as_of(job, snapshot.now)
            if closing or not routine.review(snapshot):
                self._review_in_full(snapshot, closing)
        except Exception as error:
            if job.name in self.options.parked or isinstance(error, self.db.errors):
                raise
            cause = str(error) if isinstance(error, TocsinError) else summary(error)
            raise Unreadable(job.name, one_line(f"unreadable: {cause}")) from error
        self.new_runs += [run for run in (*snapshot.counted, *snapshot.runs) if id(run) not in known]
        for name, text in snapshot.events:
            self.events.append(PendingEvent(name, job.name, text=text))
            if name == "job.paused":
                self.add_audit("pause_after", "pause", job, text)

    def _review_in_full(self, snapshot: JobSnapshot, closing: bool) -> None:
        need = partial(need_of, self.db, snapshot.policy.needs, locked=self.jobs)
        review.prepare(snapshot)
        for run in dependencies.oldest_due(snapshot):
            dependencies.protect_if_need_is_running(run, need(run))
        review.catch_up(snapshot, closing=closing)
        needs = [(run, need(run)) for run in dependencies.due_runs(snapshot)]
        review.plan_next(snapshot, needs, closing=closing)

    def wake_dependants(self, needed: Collection[str]) -> None:
        """Runs of these jobs have ended."""
        if needed and (dependants := jobs.awaiting(self.db, needed)):
            jobs.review_soon(self.db, dependants, self.due_by)
            self.topics.add("plan")

    def add_audit(self, actor: str | None, action: str, subject: JobRow | RunRow | None, detail: object = None) -> None:
        job = subject.name if isinstance(subject, JobRow) else subject.job if subject else None
        run_id = (subject.id or None) if isinstance(subject, RunRow) else None
        if actor is not None:
            self.options.sizes.name(actor, "actor")
        self.audit.append(AuditRow(self.now, actor, action, job, run_id, None if detail is None else one_line(detail)))


def reading(db: Session) -> UnitOfWork:
    """For its caches of policies and manifests. Nothing commits it."""
    return UnitOfWork(db, TransactionOptions(Sizes(), may_plan=False, local_schedules={}))
