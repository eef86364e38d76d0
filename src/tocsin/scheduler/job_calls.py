"""The calls on jobs."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Unpack

from tocsin._util.aio import awaitable
from tocsin._util.sizes import Sizes
from tocsin._util.times import Instant
from tocsin.errors import BadInput, BadSchedule, NotFound, short_repr
from tocsin.handlers.tasks import AnyTask, task_name
from tocsin.model.definitions import Definition
from tocsin.model.policy import read_names
from tocsin.model.queues import check_name
from tocsin.model.records import (
    JOB_STATES,
    JOB_TROUBLES,
    AuditEntry,
    Job,
    JobState,
    JobTrouble,
    Run,
    Stats,
    audit_record,
    job_record,
    run_record,
    stats_record,
)
from tocsin.model.rows import JobRow
from tocsin.model.settings import MAX_HOST
from tocsin.model.typed_options import JobOptions
from tocsin.ops import backfill, holds, jobs, queries, runs
from tocsin.ops.enqueue import check_published
from tocsin.ops.unit_of_work import UnitOfWork
from tocsin.rules.jobs import EVERYTHING, HOLDERS, OPERATOR
from tocsin.scheduler import checks
from tocsin.scheduler.base import Base
from tocsin.scheduler.checks import JobName, job_name
from tocsin.scheduler.registry import Declaration
from tocsin.schedules import Schedule, as_schedule, traits

# Jobs in one transaction when a call covers a group or all of them.
BATCH = 500


class JobCalls(Base):
    @awaitable
    def add_job(
        self,
        /,
        name: str,
        task: AnyTask | str,
        schedule: Schedule | str,
        args: Mapping[str, Any] | None = None,
        *,
        connection: object = None,
        actor: str | None = None,
        **policy: Unpack[JobOptions],
    ) -> Job:
        """Store a job until `remove_job`. The same name replaces it."""
        return self._add_jobs([self._define(name, task, schedule, args, policy)], connection, actor)[0]

    @awaitable
    def add_jobs(
        self, jobs: Iterable[Mapping[str, Any]], *, connection: object = None, actor: str | None = None
    ) -> list[Job]:
        """Store many jobs, all or none. Each is a dict of the arguments of `add_job`."""
        if isinstance(jobs, Mapping | str) or not isinstance(jobs, Iterable):
            raise BadInput(f"add_jobs takes a list of dicts, not a {type(jobs).__name__}")
        definitions: dict[str, Definition] = {}
        for index, job in enumerate(jobs):
            try:
                if not isinstance(job, Mapping) or not job.keys() >= {"name", "task", "schedule"}:
                    raise BadInput("give a dict with a name, a task and a schedule")
                policy = dict(job)
                parts = [policy.pop(key, None) for key in ("name", "task", "schedule", "args")]
                definition = self._define(parts[0], parts[1], parts[2], parts[3], policy)
                if definitions.setdefault(definition.name, definition) is not definition:
                    raise BadInput(f"the name {definition.name!r} is given twice")
            except BadInput as error:
                raise type(error)(f"job {index} of add_jobs: {error}") from None
        return self._add_jobs([*definitions.values()], connection, actor)

    @awaitable
    def remove_job(self, name: JobName, *, connection: object = None, actor: str | None = None) -> None:
        """Remove an added job, and cancel its runs that are not going. Its history stays."""
        self._backend.transact(partial(jobs.remove, name=job_name(name), actor=actor), connection)

    @awaitable
    def run_now(self, name: JobName, *, connection: object = None, actor: str | None = None) -> Run:
        """An extra run, also of a paused job. It waits its turn behind one that is going."""
        return run_record(self._backend.transact(partial(runs.run_now, name=job_name(name), actor=actor), connection))

    @awaitable
    def backfill(
        self, name: JobName, start: Instant, end: Instant, rerun: bool = False, *, actor: str | None = None
    ) -> list[Run]:
        """New runs, oldest first, for the past occurrences from `start` to `end` that have none but a skipped one."""
        if not isinstance(rerun, bool):
            raise BadInput(f"bad rerun {short_repr(rerun)}: give true or false")
        use_case = partial(backfill.backfill, name=job_name(name), start=start, end=end, rerun=rerun, actor=actor)
        return [run_record(run) for run in self._backend.transact(use_case)]

    @awaitable
    def pause(
        self,
        name: JobName | None = None,
        *,
        group: str | None = None,
        actor: str | None = None,
        queue: str | None = None,
        task: AnyTask | str | None = None,
        host: str | None = None,
    ) -> None:
        """Keep a job or a group's jobs from starting scheduled runs, or a queue, task or host from starting any run."""
        if held := self._held(name, group, queue, task, host):
            self._backend.transact(partial(holds.pause, kind=held[0], name=held[1], actor=actor))
        else:
            why = f"paused by {actor}" if actor else "paused"
            self._each(self._chosen(name, group), partial(jobs.pause, holder=OPERATOR, why=why, actor=actor))

    @awaitable
    def resume(
        self,
        name: JobName | None = None,
        *,
        group: str | None = None,
        actor: str | None = None,
        queue: str | None = None,
        task: AnyTask | str | None = None,
        host: str | None = None,
    ) -> None:
        """Undo `pause`. For a job it lifts every pause, and its `misfire` says what becomes of the time between."""
        if held := self._held(name, group, queue, task, host):
            self._backend.transact(partial(holds.resume, kind=held[0], name=held[1], actor=actor))
        else:
            self._each(self._chosen(name, group), partial(jobs.resume, holders=HOLDERS, actor=actor))

    @awaitable
    def pause_all(self, *, actor: str | None = None) -> None:
        """Pause every job, also those that are defined later, until `resume_all`."""
        why = "all jobs are paused"
        self._set_all_paused(why, actor)
        self._each(self._backend.read(queries.job_names), partial(jobs.pause, holder=EVERYTHING, why=why, actor=actor))

    @awaitable
    def resume_all(self, *, actor: str | None = None) -> None:
        """Undo `pause_all`. A job that was also paused by itself stays paused."""
        self._set_all_paused(None, actor)
        self._each(self._backend.read(queries.job_names), partial(jobs.resume, holders=[EVERYTHING], actor=actor))

    @awaitable
    def jobs(
        self,
        *,
        state: JobState | JobTrouble | None = None,
        group: str | None = None,
        task: AnyTask | str | None = None,
        principal: str | None = None,
        search: str | None = None,
        after: str | None = None,
        limit: int | None = None,
    ) -> list[Job]:
        """By name. `search` looks in the names of jobs and tasks; `after` is the last name of the page before."""
        query = partial(
            queries.job_listing,
            state=checks.word(state, "state", (*JOB_STATES, *JOB_TROUBLES)),
            group_name=checks.name(group, "group"),
            task=None if task is None else checks.name(task_name(task), "task"),
            principal=checks.name(principal, "principal"),
            search=checks.name((search.strip() or None) if isinstance(search, str) else search, "search"),
            after=checks.name(after, "name"),
            limit=None if limit is None else checks.count(limit, "limit"),
        )
        return [job_record(row) for row in self._backend.read(query)]

    @awaitable
    def get_job(self, name: JobName) -> Job:
        return job_record(self._backend.read(partial(queries.current_job, name=job_name(name))))

    @awaitable
    def stats(self, name: JobName) -> Stats:
        """A job's totals, which pruning does not reset."""
        return stats_record(*self._backend.read(partial(queries.job_with_last_run, name=job_name(name))))

    @awaitable
    def audit(self, job: JobName | None = None, *, limit: int = 100, before: int | None = None) -> list[AuditEntry]:
        """Who changed what, newest first. `before` is the last id of the page before."""
        place = None if before is None else checks.count(before, "before")
        query = partial(
            queries.audit_trail, job=checks.job_filter(job), before=place, limit=checks.count(limit, "limit")
        )
        return [audit_record(row) for row in self._backend.read(query)]

    def _define(self, name: Any, task: Any, schedule: Any, args: object, policy: Mapping[str, Any]) -> Definition:
        rule, settings, owner = as_schedule(schedule), self._runtime.settings, f"job {short_repr(name)}"
        if not traits(rule).is_storable:
            raise BadSchedule(
                f"{owner}: a callable cannot be stored, so only a declared job can have one in its Timetable"
            )
        if policy.get("ping") is not None or any("://" in to for to in read_names(policy.get("notify") or ())):
            raise BadInput(f"{owner}: the store holds no URL, so only a declared job can ping or notify one")
        declaration = Declaration(name, task_name(task), rule, args, policy)
        return declaration.define(self._registry.tasks.get(declaration.task), settings.tz, settings.sizes)

    def _add_jobs(self, definitions: Sequence[Definition], connection: object, actor: str | None) -> list[Job]:
        def add(work: UnitOfWork) -> list[JobRow]:
            for definition in definitions:
                if definition.task not in self._registry.tasks:
                    check_published(work, definition.task, [definition.args])
            return jobs.add(work, definitions, actor)

        return [job_record(row) for row in self._backend.transact(add, connection)]

    def _set_all_paused(self, why: str | None, actor: str | None) -> None:
        if actor is not None:  # before the first of several transactions, so that a refusal leaves nothing half done
            self._runtime.settings.sizes.name(actor, "actor")
        self._backend.transact(partial(jobs.set_all_paused, why=why))

    def _held(self, name: object, group: object, queue: object, task: object, host: object) -> tuple[str, str] | None:
        """The kind and name of what is to be paused or resumed, unless that is jobs."""
        if sum(value is not None for value in (name, group, queue, task, host)) != 1:
            raise BadInput("give either a job's name or group=, or one of queue=, task= and host=")
        if queue is not None:
            return "queue", check_name(queue)
        if task is not None:
            return "task", self._runtime.settings.sizes.name(task_name(task), "task name")
        return None if host is None else ("host", Sizes(max_name=MAX_HOST).name(host, "host"))

    def _chosen(self, name: JobName | None, group: str | None) -> list[str]:
        if name is not None:
            return [self._backend.read(partial(queries.job, name=job_name(name))).name]
        names = self._backend.read(partial(queries.job_names, group=checks.name(group, "group")))
        if not names:
            raise NotFound(f"there is no job in a group named {short_repr(group)}")
        return names

    def _each(self, names: Sequence[str], use_case: Any) -> None:
        for start in range(0, len(names), BATCH):
            self._backend.transact(partial(use_case, names=names[start : start + BATCH]))
