"""The transactions behind a caller's verbs."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tocsin._util.digests import digest
from tocsin._util.sizes import Sizes, is_name
from tocsin._util.times import micros
from tocsin.errors import Conflict, short_repr
from tocsin.guard.approvals import end_of_ttl, first_run, needs_approval, recurs, refuse_if_denied
from tocsin.guard.limits import Limits
from tocsin.guard.quota import Quota
from tocsin.guard.refusals import Refused, refusing
from tocsin.guard.requests import Request
from tocsin.model.definitions import Definition, define_job
from tocsin.model.pauses import Terms
from tocsin.model.rows import ENDED, JobRow, RunRow, dumps, loads
from tocsin.ops import approval, pauses
from tocsin.ops import jobs as job_ops
from tocsin.ops.unit_of_work import UnitOfWork
from tocsin.rules import planning
from tocsin.rules.jobs import CALLER
from tocsin.store import jobs, runs
from tocsin.store.session import Session


def own_job(db: Session, principal: str, name: object) -> JobRow:
    """Another's job is refused in the very words of one that does not exist."""
    job = jobs.get(db, name) if isinstance(name, str) and len(name) < 1000 and is_name(name) else None
    if job is None or job.principal != principal:
        raise _absent(name)
    return job


def own_run(db: Session, principal: str, run_id: object) -> RunRow:
    run = runs.get(db, run_id) if type(run_id) is int and 0 < run_id < 2**63 else None
    job = jobs.get(db, run.job) if run and run.job else None
    if run is None or job is None or job.principal != principal:
        raise Refused("not_found", f"you have no run {short_repr(run_id)}: list your runs to see their ids")
    return run


def create(work: UnitOfWork, request: Request, limits: Limits, guard: Mapping[str, Any]) -> tuple[JobRow, bool]:
    """The job, and whether it is new. `guard` holds the principal, the context and the caller."""
    principal = guard["principal"]
    quota = Quota(work, principal, limits)
    # The tag narrows the search for a key. The random part keeps a name from ever being guessed or used again.
    tag = digest(dumps([principal, request.key]), 3)
    for job in [] if request.key is None else jobs.listing(work.db, principal=principal, search=f"-{tag}"):
        if loads(job.facts)["caller"].get("key") == request.key:
            return job, False
    name = f"{request.task[:40]}-{secrets.token_hex(3) if request.key is None else tag}{secrets.token_hex(5)}"
    facts = {**guard, "caller": guard["caller"] | {"key": request.key}}
    definition = _define(name, request, facts["caller"]["tz"], work.options.sizes, facts)
    draft, first = _draft(definition, limits, work.now)
    quota.admit(first, pending=draft.state == approval.PENDING)

    job_ops.lock_for(work, [definition])
    with unless_upgrading():
        job = job_ops.define(work, definition, None)
    work.add_audit(principal, "add", job)
    job.expires_at = draft.expires_at
    if draft.state == approval.PENDING:
        approval.request(work, job)
    return job, True


def preview(request: Request, limits: Limits, zone: str, sizes: Sizes, now: int) -> JobRow:
    """The job as `create` would store it, if the quota has room."""
    return _draft(_define("preview", request, zone, sizes, None), limits, now)[0]


def pause(work: UnitOfWork, principal: str, name: str) -> JobRow:
    job = lock_own(work, principal, name)
    if job.state not in ENDED:
        pauses.pause(work, [job.name], CALLER, Terms(principal))
    return job


def resume(work: UnitOfWork, principal: str, name: str, limits: Limits) -> JobRow:
    quota = Quota(work, principal, limits)
    job = lock_own(work, principal, name)
    holds = job.notes.get("holds") or {}
    if job.state in ENDED:
        return job
    if others := [why for holder, why in holds.items() if holder != CALLER]:
        raise Refused("needs_approval", f"only an operator can resume {name!r}, as you did not pause it ({others[0]})")
    if job.state == "pending_approval" and not holds:
        raise Refused("needs_approval", f"{name!r} waits for approval: it starts by itself once a person approves it")
    if holds:
        quota.count_change()
        if job.state == "paused":
            _forgo_late_run(work, job, limits)
        pauses.resume(work, [job.name], [CALLER], principal)
    return job


def remove(work: UnitOfWork, principal: str, name: str, limits: Limits) -> None:
    quota = Quota(work, principal, limits)
    quota.count_removal(lock_own(work, principal, name))
    job_ops.remove(work, name, principal)


def _absent(name: object) -> Refused:
    return Refused("not_found", f"you have no job named {short_repr(name)}: list your jobs to see their names")


def lock_own(work: UnitOfWork, principal: str, name: str) -> JobRow:
    # Looking first means that no caller ever takes, or waits for, the lock of another's job.
    work.lock_jobs([own_job(work.db, principal, name).name])
    job = work.jobs.get(name)
    if job is None or job.principal != principal:
        raise _absent(name)
    return job


def _define(name: str, request: Request, zone: str, sizes: Sizes, facts: Mapping[str, Any] | None) -> Definition:
    schedule, bounds = request.timing
    options = {key: at for key, at in bounds.items() if at is not None}
    with refusing("bad_schedule"):
        return define_job(name, request.task, schedule, request.args, options, zone, sizes, facts)


def _draft(definition: Definition, limits: Limits, now: int) -> tuple[JobRow, int]:
    """A row that is not stored, and its first run."""
    job = JobRow(*definition, None, origin=now, since=now)
    first = first_run(job, now)
    if needs_approval(limits, job, first - now):
        refuse_if_denied(limits, job)
        job.state = approval.PENDING
    if job.state == approval.PENDING or recurs(job):
        job.expires_at = end_of_ttl(limits, now)
    return job, first


@contextmanager
def unless_upgrading() -> Iterator[None]:
    """The store's own words are advice for an operator."""
    try:
        yield
    except Conflict:
        raise Refused(
            "bad_schedule", 'this form cannot be stored until an upgrade is finished: use {"cron": …} or {"days": …}'
        ) from None


def _forgo_late_run(work: UnitOfWork, job: JobRow, limits: Limits) -> None:
    """A run held back until just before the next one would bring the two closer than `min_period`."""
    snapshot = work.snapshot(job)
    following = snapshot.timeline.after(snapshot.now) if snapshot.timeline else None
    if snapshot.timeline and following is not None and following - snapshot.now < micros(limits.min_period):
        planning.withdraw(snapshot)
        for run in snapshot.unstarted():
            planning.skip(run, "missed", snapshot.now)
        work.review(job, closing=True)
