"""The verbs of one principal. Python, HTTP and MCP all come through here."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import date, datetime
from functools import partial
from inspect import getdoc
from typing import Any, Protocol, TypeVar

from tocsin._util.aio import awaitable
from tocsin._util.times import Instant, from_micros, to_micros
from tocsin.errors import short_repr, unknown
from tocsin.guard import changes, updates
from tocsin.guard.answers import Preview, Status, after_update, preview_of, with_warnings
from tocsin.guard.limits import Limits
from tocsin.guard.refusals import Denials, Refused, refusing
from tocsin.guard.requests import BOUNDS, CHANGES, FIELDS, Reader, Request, only_fields, read_day
from tocsin.handlers.handler import Handler
from tocsin.handlers.tasks import AnyTask
from tocsin.model.conversions import job_record, run_record
from tocsin.model.records import JOB_STATES, RUN_STATES, Job, Run, TaskInfo
from tocsin.model.rows import JobRow, RunRow, loads
from tocsin.model.settings import Settings
from tocsin.ops.enqueue import check_published
from tocsin.ops.overview import JobView
from tocsin.ops.queries import current_job, job_listing
from tocsin.ops.unit_of_work import UnitOfWork
from tocsin.store import jobs, principals, runs
from tocsin.store import tasks as task_store
from tocsin.store.session import Session

T = TypeVar("T")
MAX_LISTED = 1000


class Transactions(Protocol):
    def transact(self, use_case: Callable[[UnitOfWork], T]) -> T: ...
    def read(self, query: Callable[[Session], T]) -> T: ...


class Host(Protocol):
    """What a caller needs of `scheduler.runtime.Runtime`."""

    denials: Denials

    @property
    def settings(self) -> Settings: ...
    @property
    def handlers(self) -> Mapping[str, Handler]: ...
    @property
    def backend(self) -> Transactions: ...


class Caller:
    """Schedules work for one principal, within limits. `app.caller(…)` makes one."""

    def __init__(
        self, host: Host, principal: str, context: str, tz: str, limits: Limits, limits_name: str | None
    ) -> None:
        self._host = host
        self._principal = principal
        self._context = context  # as JSON text, which nobody can change from outside
        self._tz = tz
        self._limits = limits
        self._limits_name = limits_name

    def __repr__(self) -> str:
        return f"<Caller {self._principal!r}>"

    @property
    def principal(self) -> str:
        return self._principal

    @property
    def context(self) -> Any:
        return loads(self._context)

    @property
    def tz(self) -> str:
        return self._tz

    @property
    def limits(self) -> Limits:
        return self._limits

    @awaitable
    def create_job(
        self,
        /,
        task: AnyTask | str | None = None,
        schedule: Mapping[str, Any] | None = None,
        args: Mapping[str, Any] | None = None,
        key: str | None = None,
        *,
        starts_at: Instant | None = None,
        ends_at: Instant | None = None,
        **others: object,
    ) -> Job:
        """A job for a schedule such as `{"in": "20m"}`. A `key` in use returns its job, with `created` false."""
        only_fields(others, FIELDS)
        fields = {"task": task, "schedule": schedule, "args": args, "key": key}
        request = self._reader.request(fields | {"starts_at": starts_at, "ends_at": ends_at}, self._tz)
        caller = {"tz": self._tz, "limits": self._limits.model_dump(mode="json"), "limits_name": self._limits_name}
        guard = {"principal": self._principal, "context": self.context, "caller": caller}

        def create(work: UnitOfWork) -> tuple[JobRow, bool]:
            if request.task not in self._host.handlers:
                with refusing("bad_args"):
                    check_published(work, request.task, [request.args])
            return changes.create(work, request, self._limits, guard)

        row, is_new = self._within_quota(create)
        return replace(with_warnings(row), created=is_new)

    @awaitable
    def preview(
        self,
        /,
        schedule: Mapping[str, Any] | None = None,
        *,
        starts_at: Instant | None = None,
        ends_at: Instant | None = None,
        **others: object,
    ) -> Preview:
        """What `create_job` would make of a schedule. It stores nothing."""
        only_fields(others, ("schedule", *BOUNDS))
        timing = self._reader.timing({"schedule": schedule, "starts_at": starts_at, "ends_at": ends_at}, self._tz)
        status, request = self.status(), Request("preview", timing, "{}", None)
        row = changes.preview(request, self._limits, self._tz, self._host.settings.sizes, to_micros(status.now))
        return preview_of(row, status)

    @awaitable
    def update_job(
        self,
        /,
        name: str,
        *,
        schedule: Mapping[str, Any] | None = None,
        args: Mapping[str, Any] | None = None,
        starts_at: Instant | None = None,
        ends_at: Instant | None = None,
        **others: object,
    ) -> Job:
        """Change only what is given. `args` changes those of the same names. Asking for more needs a new approval."""
        only_fields(others, CHANGES)
        fields = {"schedule": schedule, "starts_at": starts_at, "ends_at": ends_at}
        if args is None and all(value is None for value in fields.values()):
            raise Refused("bad_args", f"give what is to change: {', '.join(CHANGES)}")
        row = None
        while row is None:  # again, if another change came in between
            # Read before the transaction, so that no lock waits while a schedule is worked out.
            seen = self._host.backend.read(lambda db: changes.own_job(db, self._principal, name))
            self._reader.task(seen.task)
            timing = self._reader.timing(fields, seen.tz, job_record(seen).schedule)
            row = self._within_quota(partial(updates.update, seen=seen, timing=timing, args=args, reader=self._reader))
        return after_update(seen, row, self._reader.now())

    @awaitable
    def skip_next(self, name: str, *, on: date | str | None = None) -> Run:
        """Cancel the next occurrence that is still to come, or the next `on` that day, and return its run."""
        day = None if on is None else read_day(on)
        change = partial(updates.skip_next, principal=self._principal, name=name, limits=self._limits, on=day)
        return _own_part(self._within_quota(change))

    @awaitable
    def tasks(self) -> list[TaskInfo]:
        """The tasks that may be scheduled, with the JSON Schema of their arguments."""
        published = (
            self._host.backend.read(lambda db: task_store.published(db, self._limits.tasks))
            if self._limits.tasks
            else []
        )
        schemas = {row.name: loads(row.args_schema, {}) for row in published}
        found = []
        for name in self._limits.tasks:
            task = self._host.handlers.get(name)
            words = {"description": doc} if task and (doc := getdoc(task.function)) else {}
            found.append(TaskInfo(name, words | (schemas.get(name) or {"type": "object"}), {}))
        return found

    @awaitable
    def jobs(self, *, state: str | None = None, after: str | None = None, limit: int | None = None) -> list[Job]:
        """By name. `after` is the last name of the page before."""
        with refusing("bad_args"):
            after = None if after is None else self._host.settings.sizes.name(after, "name")
        state, limit = _state(state, JOB_STATES), None if limit is None else _limit(limit)
        query = partial(job_listing, principal=self._principal, state=state, after=after, limit=limit)
        return [job_record(row) for row in self._host.backend.read(query)]

    @awaitable
    def get_job(self, name: str) -> Job:
        """One of the principal's own jobs."""
        return job_record(
            self._host.backend.read(lambda db: current_job(db, changes.own_job(db, self._principal, name).name))
        )

    @awaitable
    def runs(
        self, job: str | None = None, *, state: str | None = None, before: int | None = None, limit: int = 100
    ) -> list[Run]:
        """Newest first, without what belongs to the host: tracebacks, checkpoints, output and host names.

        `before` is the last id of the page before.
        """
        state, limit = _state(state, RUN_STATES), _limit(limit)

        def read(db: Session) -> list[RunRow]:
            name = None if job is None else changes.own_job(db, self._principal, job).name
            last = None if before is None else changes.own_run(db, self._principal, before)
            place = None if last is None else (last.listed_at, last.id)
            return runs.listing(db, principal=self._principal, job=name, state=state, before=place, limit=limit)

        return [*map(_own_part, self._host.backend.read(read))]

    @awaitable
    def pause(self, name: str) -> Job:
        """Keep one of the principal's jobs from starting scheduled runs."""
        return job_record(self._host.backend.transact(partial(changes.pause, principal=self._principal, name=name)))

    @awaitable
    def resume(self, name: str) -> Job:
        """Lift this principal's own pause. Any other is an operator's to lift."""
        change = partial(changes.resume, principal=self._principal, name=name, limits=self._limits)
        return job_record(self._within_quota(change))

    @awaitable
    def remove_job(self, name: str) -> None:
        """Remove one of the principal's jobs."""
        self._host.backend.transact(partial(changes.remove, principal=self._principal, name=name, limits=self._limits))

    @awaitable
    def status(self) -> Status:
        """The time, the limits, and how much of them is in use."""

        def read(db: Session) -> Status:
            held = principals.open_jobs(db, self._principal, now := db.now())
            pending = sum(job.state == "pending_approval" for job in held)
            return Status(self._principal, from_micros(now), self._tz, len(held), pending, self._limits)

        return self._host.backend.read(read)

    @property
    def _reader(self) -> Reader:
        host = self._host
        return Reader(
            self._limits, host.settings.sizes, host.handlers, lambda: from_micros(host.backend.read(Session.now))
        )

    def _within_quota(self, change: Callable[[UnitOfWork], T]) -> T:
        """Make a change, and tell the host if the quota refuses it."""
        now = 0

        def timed(work: UnitOfWork) -> T:
            nonlocal now
            now = work.now
            return change(work)

        try:
            return self._host.backend.transact(timed)
        except Refused as refusal:
            if refusal.code == "quota_exceeded":
                self._host.denials.add(self._principal, refusal.message.partition(",")[0], now)
            raise

    def _next_times(self, job: Job, count: int) -> list[datetime]:
        """For a job that is held, those it would have if it were not. None for one that has just been removed."""

        def read(db: Session) -> list[int]:
            row = jobs.get(db, job.name)
            return JobView(row).coming(db.now(), count) if row and row.principal == self._principal else []

        return [*map(from_micros, self._host.backend.read(read))]


def _own_part(run: RunRow) -> Run:
    return replace(run_record(run), errors=[], checkpoint=None, output=None, host=None, starts=[])


def _state(state: object, known: tuple[str, ...]) -> str | None:
    word = state.strip().lower() if isinstance(state, str) else state
    if word is not None and word not in known:
        raise Refused("bad_args", unknown("state", word if isinstance(word, str) else short_repr(word), known))
    return None if word is None else str(word)


def _limit(limit: object) -> int:
    if type(limit) is not int or not 0 <= limit <= MAX_LISTED:
        raise Refused("bad_args", f"bad limit {short_repr(limit)}: give a whole number up to {MAX_LISTED:,}")
    return limit


# For HTTP and MCP. As methods of `Caller` these would be promised to users.
def next_times(caller: Caller, job: Job, count: int) -> list[datetime]:
    return caller._next_times(job, count)  # noqa: SLF001 - see above


def max_request_size(caller: Caller) -> int:
    return caller._host.settings.max_payload  # noqa: SLF001 - see above
