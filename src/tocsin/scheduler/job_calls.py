"""The calls on jobs."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, Unpack

from tocsin import ops
from tocsin._util.aio import awaitable
from tocsin._util.log import log
from tocsin._util.times import Duration, Instant
from tocsin.errors import BadInput, BadSchedule, short_repr
from tocsin.handlers.arguments import args_text
from tocsin.handlers.tasks import AnyTask, task_name
from tocsin.model.conversions import audit_record, job_record, run_record, stats_record
from tocsin.model.definitions import Definition
from tocsin.model.policy import read_names
from tocsin.model.records import JOB_STATES, JOB_TROUBLES, AuditEntry, Job, JobState, JobTrouble, Run, Stats
from tocsin.model.rows import JobRow, loads
from tocsin.model.typed_options import JobOptions
from tocsin.scheduler import checks
from tocsin.scheduler.base import Base
from tocsin.scheduler.checks import JobName, job_name
from tocsin.scheduler.registry import Declaration
from tocsin.schedules import Schedule, as_schedule, traits, warnings_of

if TYPE_CHECKING:
    from tocsin.ops.unit_of_work import UnitOfWork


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
        self._backend.transact(partial(ops.jobs.remove, name=job_name(name), actor=actor), connection)

    @awaitable
    def update_job(
        self,
        /,
        name: JobName,
        *,
        schedule: Schedule | str | None = None,
        args: Mapping[str, Any] | None = None,
        until: Instant | Duration | None = None,
        reason: str | None = None,
        connection: object = None,
        actor: str | None = None,
        **options: Unpack[JobOptions],
    ) -> Job:
        """Change only what is given, and with `until` only until then. `args` changes those of the same names.

        For a declared job this is an override, which outranks the code and outlasts deploys until `reset_job`.
        """
        rule = None if schedule is None else _storable(name, schedule)
        terms = checks.terms(self._runtime, actor, reason, until)
        edit = ops.editing.Edit(rule, self._plain(name, args), options, terms, self._check_args)
        return job_record(
            self._backend.transact(partial(ops.each_host.update, name=job_name(name), edit=edit), connection)
        )

    @awaitable
    def reset_job(self, name: JobName, *, connection: object = None, actor: str | None = None) -> Job:
        """End a job's overrides."""
        return job_record(
            self._backend.transact(partial(ops.each_host.reset, name=job_name(name), actor=actor), connection)
        )

    @awaitable
    def run_now(
        self,
        name: JobName,
        *,
        args: Mapping[str, Any] | None = None,
        connection: object = None,
        actor: str | None = None,
    ) -> Run:
        """An extra run, also of a paused job, with `args` in place of those of the same names. It waits its turn."""
        use_case = partial(
            ops.runs.run_now,
            name=job_name(name),
            args=self._plain(name, args),
            check_args=self._check_args,
            actor=actor,
        )
        return run_record(self._backend.transact(use_case, connection))

    @awaitable
    def backfill(
        self, name: JobName, start: Instant, end: Instant, rerun: bool = False, *, actor: str | None = None
    ) -> list[Run]:
        """New runs, oldest first, for the past occurrences from `start` to `end` that have none but a skipped one."""
        if not isinstance(rerun, bool):
            raise BadInput(f"bad rerun {short_repr(rerun)}: give true or false")
        use_case = partial(ops.backfill.backfill, name=job_name(name), start=start, end=end, rerun=rerun, actor=actor)
        return [run_record(run) for run in self._backend.transact(use_case)]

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
            ops.queries.job_listing,
            state=checks.word(state, "state", (*JOB_STATES, *JOB_TROUBLES)),
            group_name=checks.name(group, "group"),
            task=None if task is None else checks.name(task_name(task), "task"),
            principal=checks.name(principal, "principal"),
            search=checks.search(search),
            after=checks.name(after, "name"),
            limit=None if limit is None else checks.count(limit, "limit"),
        )
        return [job_record(row) for row in self._backend.read(query)]

    @awaitable
    def get_job(self, name: JobName) -> Job:
        """The job as it is now. Raises `NotFound` if there is none."""
        return job_record(self._backend.read(partial(ops.queries.current_job, name=job_name(name))))

    @awaitable
    def stats(self, name: JobName) -> Stats:
        """A job's totals, which pruning does not reset."""
        return stats_record(*self._backend.read(partial(ops.queries.job_with_last_run, name=job_name(name))))

    @awaitable
    def audit(self, job: JobName | None = None, *, limit: int = 100, before: int | None = None) -> list[AuditEntry]:
        """Who changed what, newest first. `before` is the last id of the page before."""
        place = None if before is None else checks.count(before, "before")
        query = partial(
            ops.queries.audit_trail, job=checks.job_filter(job), before=place, limit=checks.count(limit, "limit")
        )
        return [audit_record(row) for row in self._backend.read(query)]

    def _define(self, name: Any, task: Any, schedule: Any, args: object, policy: Mapping[str, Any]) -> Definition:
        rule, settings, owner = _storable(name, schedule), self._runtime.settings, f"job {short_repr(name)}"
        if policy.get("ping") is not None or any("://" in to for to in read_names(policy.get("notify") or ())):
            raise BadInput(f"{owner}: the store holds no URL, so only a declared job can ping or notify one")
        if policy.get("each_host") is True:
            raise BadInput(f"{owner}: each host declares its own, so only a declared job can have each_host")
        declaration = Declaration(name, task_name(task), rule, args, policy)
        return declaration.define(self._registry.tasks.get(declaration.task), settings.tz, settings.sizes)

    def _add_jobs(self, definitions: Sequence[Definition], connection: object, actor: str | None) -> list[Job]:
        def add(work: "UnitOfWork") -> list[JobRow]:
            for definition in definitions:
                if definition.task not in self._registry.tasks:
                    ops.enqueue.check_published(work, definition.task, [definition.args])
            return ops.jobs.add(work, definitions, actor)

        return [job_record(row) for row in self._backend.transact(add, connection)]

    def _check_args(self, task: str, args: str) -> None:
        if (local := self._registry.tasks.get(task)) is not None:
            local.arguments.dump(loads(args), self._runtime.settings.sizes)

    def _plain(self, name: JobName, args: object) -> dict[str, Any]:
        return dict(loads(args_text(job_name(name), args, self._runtime.settings.sizes)))


def _storable(name: JobName, schedule: object) -> Schedule:
    if not traits(rule := as_schedule(schedule)).is_storable:
        cause = "a callable cannot be stored, so only a declared job can have one in its Timetable"
        raise BadSchedule(f"job {short_repr(job_name(name))}: {cause}")
    for warning in warnings_of(rule):
        _warn_once(warning)
    return rule


@lru_cache(maxsize=256)
def _warn_once(warning: str) -> None:
    """Thousands of added jobs may share a schedule."""
    log.warning("%s", warning)
