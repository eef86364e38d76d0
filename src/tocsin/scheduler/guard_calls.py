"""The host's side of guarded scheduling: making callers, and answering their requests."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING

from tocsin import ops
from tocsin._util.aio import awaitable
from tocsin._util.times import Duration, parse_duration, parse_zone
from tocsin.errors import BadInput, Conflict, short_repr
from tocsin.guard.limits import Limits, named_limits
from tocsin.guard.refusals import Refused
from tocsin.handlers.context import current_attempt
from tocsin.model.conversions import job_record
from tocsin.model.records import Job
from tocsin.model.rows import JobRow
from tocsin.scheduler.base import Base
from tocsin.scheduler.runtime import Runtime

if TYPE_CHECKING:
    from tocsin.guard.caller import Caller
    from tocsin.ops.unit_of_work import UnitOfWork


class GuardCalls(Base):
    def caller(self, principal: str, *, limits: Limits | str, context: object = None, tz: object = None) -> "Caller":
        """The verbs of one tenant or agent. `limits` may name a `[limits.NAME]` table of the config file."""
        from tocsin.guard.caller import Caller

        settings, name = self._runtime.settings, limits if isinstance(limits, str) else None
        chosen = limits if name is None else named_limits(name, self._runtime.configuration.limits)
        if not isinstance(chosen, Limits):
            raise BadInput(f"bad limits {short_repr(limits)}: give a Limits, or the name of a [limits.NAME] table")
        zone = parse_zone(settings.tz if tz is None else tz).key
        sizes = settings.sizes
        principal, stored = sizes.name(principal, "principal"), sizes.json(context, "the context")
        return Caller(self._runtime, principal, stored, zone, chosen, name)

    @awaitable
    def approve(self, name: str, *, actor: str | None = None, ttl: Duration | None = None) -> Job:
        """Let a job that waits for approval run. A recurring one ends after `ttl`, by default its caller's."""
        return answer(self._runtime, partial(ops.approval.approve, name=name, actor=actor, ttl=approval_ttl(ttl)))

    @awaitable
    def reject(self, name: str, *, actor: str | None = None) -> Job:
        """End a job that waits for approval, as `done` with the reason `rejected`."""
        return answer(self._runtime, partial(ops.approval.reject, name=name, actor=actor))


def approval_ttl(ttl: Duration | None) -> timedelta | None:
    span = None if ttl is None else parse_duration(ttl, "ttl")
    if span is not None and not span:
        raise BadInput(f"bad ttl {short_repr(ttl)}: it must be longer than zero")
    return span


def answer(runtime: Runtime, use_case: "Callable[[UnitOfWork], tuple[JobRow, bool]]") -> Job:
    if (attempt := current_attempt.get(None)) is not None and attempt.run.notes.get("principal") is not None:
        raise Refused("needs_approval", "a guarded job cannot answer a request for approval: a person must")
    job, answered = runtime.backend.transact(use_case)
    if not answered:
        why = f" ({job.reason})" if job.reason else ""
        raise Conflict(f"job {job.name!r} is not waiting for approval: it is {job.state}{why}")
    return job_record(job)
