"""The calls that pause and resume."""

from collections.abc import Callable, Sequence
from functools import partial

from tocsin import ops
from tocsin._util.aio import awaitable
from tocsin._util.times import Duration, Instant
from tocsin.errors import BadInput, NotFound, short_repr
from tocsin.handlers.tasks import AnyTask, task_name
from tocsin.model.hosts import check_host
from tocsin.model.pauses import RESTORED
from tocsin.model.queues import check_name
from tocsin.rules.jobs import EVERYTHING, HOLDERS, OPERATOR
from tocsin.scheduler import checks
from tocsin.scheduler.base import Base
from tocsin.scheduler.checks import JobName, job_name
from tocsin.scheduler.runtime import Runtime

# Jobs in one transaction when a call covers a group or all of them.
BATCH = 500


def held_name(runtime: Runtime, kind: str, name: object) -> str:
    """The checked name of a queue, a task or a host."""
    if kind == "task":
        return runtime.settings.sizes.name(name, "task name")
    return check_name(name) if kind == "queue" else check_host(name)


class PauseCalls(Base):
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
        until: Instant | Duration | None = None,
        reason: str | None = None,
    ) -> None:
        """Keep a job or a group's jobs from starting scheduled runs, or a queue, task or host from starting any run.

        With `until`, an instant or a duration, it resumes by itself.
        """
        terms = checks.terms(self._runtime, actor, reason, until)
        if held := self._held(name, group, queue, task, host):
            self._backend.transact(partial(ops.holds.pause, kind=held[0], name=held[1], terms=terms))
        elif name is not None:
            self._backend.transact(partial(ops.each_host.pause, name=job_name(name), terms=terms))
        else:
            self._each(self._in_group(group), partial(ops.pauses.pause, holder=OPERATOR, terms=terms, group=group))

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
            self._backend.transact(partial(ops.holds.resume, kind=held[0], name=held[1], actor=actor))
        elif name is not None:
            self._backend.transact(partial(ops.each_host.resume, name=job_name(name), actor=actor))
        else:
            self._each(self._in_group(group), partial(ops.pauses.resume, holders=HOLDERS, actor=actor, group=group))

    @awaitable
    def pause_all(
        self, *, actor: str | None = None, until: Instant | Duration | None = None, reason: str | None = None
    ) -> None:
        """Pause every job, also those that are defined later, until `resume_all` or `until`."""
        terms = checks.terms(self._runtime, actor, reason, until)
        self._backend.transact(
            partial(ops.pauses.keep_for_later, key=ops.pauses.ALL_PAUSED, holder=EVERYTHING, terms=terms)
        )
        self._each(self._backend.read(ops.queries.job_names), partial(ops.pauses.pause, holder=EVERYTHING, terms=terms))

    @awaitable
    def resume_all(self, *, actor: str | None = None) -> None:
        """Undo `pause_all`, and the hold on a restored store. A job that was also paused by itself stays paused."""
        checks.terms(self._runtime, actor)  # before the first of several transactions, to leave nothing half done
        self._backend.transact(
            partial(ops.pauses.keep_for_later, key=ops.pauses.ALL_PAUSED, holder=EVERYTHING, terms=None)
        )
        self._each(
            self._backend.read(ops.queries.job_names), partial(ops.pauses.resume, holders=[EVERYTHING], actor=actor)
        )
        self._backend.transact(partial(ops.holds.resume, kind=RESTORED[0], name=RESTORED[1], actor=actor))

    def _held(
        self, name: object, group: object, queue: object, task: AnyTask | str | None, host: object
    ) -> tuple[str, str] | None:
        """The kind and name of what is to be paused or resumed, unless that is jobs."""
        if sum(value is not None for value in (name, group, queue, task, host)) != 1:
            raise BadInput("give either a job's name or group=, or one of queue=, task= and host=")
        given = {"queue": queue, "task": None if task is None else task_name(task), "host": host}
        held = ((kind, held_name(self._runtime, kind, value)) for kind, value in given.items() if value is not None)
        return next(held, None)

    def _in_group(self, group: str | None) -> list[str]:
        names = self._backend.read(partial(ops.queries.job_names, group=checks.name(group, "group")))
        if not names:
            raise NotFound(f"there is no job in a group named {short_repr(group)}")
        return names

    def _each(self, names: Sequence[str], use_case: Callable[..., None]) -> None:
        for start in range(0, len(names), BATCH):
            self._backend.transact(partial(use_case, names=names[start : start + BATCH]))
