"""The transactions behind a caller's verbs."""

import secrets
from collections.abc import Mapping
from hashlib import blake2b
from typing import Any

from tocsin._util.sizes import is_name
from tocsin._util.times import duration_in_words, from_micros, micros, parse_zone, to_micros
from tocsin.errors import short_repr
from tocsin.guard.limits import Limits
from tocsin.guard.quota import Quota
from tocsin.guard.refusals import Refused, refusing
from tocsin.guard.requests import Request
from tocsin.model.definitions import define_job
from tocsin.model.pauses import Terms
from tocsin.model.rows import DAWN, MINUTE, JobRow, RunRow, dumps, loads
from tocsin.ops import approval, pauses
from tocsin.ops import jobs as job_ops
from tocsin.ops.unit_of_work import UnitOfWork
from tocsin.rules import planning
from tocsin.rules.jobs import CALLER, ENDED
from tocsin.schedules import bind, traits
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
    tag = blake2b(dumps([principal, request.key]).encode(), digest_size=3).hexdigest()
    for job in [] if request.key is None else jobs.listing(work.db, principal=principal, search=f"-{tag}"):
        if loads(job.facts)["caller"].get("key") == request.key:
            return job, False
    name = f"{request.task[:40]}-{secrets.token_hex(3) if request.key is None else tag}{secrets.token_hex(5)}"
    facts = {**guard, "caller": guard["caller"] | {"key": request.key}}
    definition = define_job(
        name, request.task, request.schedule, request.args, {}, facts["caller"]["tz"], work.options.sizes, facts
    )
    first_run = _first_run(request, definition.tz, work.now)
    recurs = not traits(request.schedule).is_one_shot
    pending = _needs_approval(limits, recurs, first_run - work.now)
    quota.admit(first_run, pending=pending)

    job_ops.lock_for(work, [definition])
    job = job_ops.define(work, definition, None)
    work.add_audit(principal, "add", job)
    if limits.ttl is not None and (pending or recurs):
        job.expires_at = work.now + micros(limits.ttl)
    if pending:
        approval.request(work, job)
    return job, True


def pause(work: UnitOfWork, principal: str, name: str) -> JobRow:
    job = _lock_own(work, principal, name)
    if job.state not in ENDED:
        pauses.pause(work, [job.name], CALLER, Terms(principal))
    return job


def resume(work: UnitOfWork, principal: str, name: str, limits: Limits) -> JobRow:
    quota = Quota(work, principal, limits)
    job = _lock_own(work, principal, name)
    holds = job.notes.get("holds") or {}
    if job.state in ENDED:
        return job
    if others := [why for holder, why in holds.items() if holder != CALLER]:
        raise Refused("needs_approval", f"only an operator can resume {name!r}, as you did not pause it ({others[0]})")
    if job.state == "pending_approval" and not holds:
        raise Refused("needs_approval", f"{name!r} waits for approval: it starts by itself once a person approves it")
    if holds:
        quota.count_resumption()
        if job.state == "paused":
            _forgo_late_run(work, job, limits)
        pauses.resume(work, [job.name], [CALLER], principal)
    return job


def remove(work: UnitOfWork, principal: str, name: str, limits: Limits) -> None:
    quota = Quota(work, principal, limits)
    quota.count_removal(_lock_own(work, principal, name))
    job_ops.remove(work, name, principal)


def _absent(name: object) -> Refused:
    return Refused("not_found", f"you have no job named {short_repr(name)}: list your jobs to see their names")


def _lock_own(work: UnitOfWork, principal: str, name: str) -> JobRow:
    # Looking first means that no caller ever takes, or waits for, the lock of another's job.
    work.lock_jobs([own_job(work.db, principal, name).name])
    job = work.jobs.get(name)
    if job is None or job.principal != principal:
        raise _absent(name)
    return job


def _first_run(request: Request, zone: str, now: int) -> int:
    schedule = bind(request.schedule, zone)
    with refusing("bad_schedule"):
        first = schedule.next_after(from_micros(DAWN if traits(schedule).is_one_shot else now))
    if first is None or to_micros(first) < now - MINUTE:
        local = from_micros(now).astimezone(parse_zone(zone)).isoformat(timespec="seconds")
        raise Refused("in_the_past", f"{schedule.describe()} is in the past: it is now {local}, so give a later time")
    return max(to_micros(first), now)


def _needs_approval(limits: Limits, recurs: bool, lead: int) -> bool:
    if limits.beyond == "allow" or (not recurs and lead <= micros(limits.max_horizon)):
        return False
    if limits.beyond == "deny":
        raise Refused(
            "needs_approval",
            f"{'a recurring job' if recurs else 'a run that far ahead'} is beyond your limits: ask for a single run "
            f'({{"at": …}}) within max_horizon, {duration_in_words(limits.max_horizon)} from now',
        )
    return True


def _forgo_late_run(work: UnitOfWork, job: JobRow, limits: Limits) -> None:
    """A run held back until just before the next one would bring the two closer than `min_period`."""
    snapshot = work.snapshot(job)
    following = snapshot.timeline.after(snapshot.now) if snapshot.timeline else None
    if snapshot.timeline and following is not None and following - snapshot.now < micros(limits.min_period):
        planning.withdraw(snapshot)
        for run in snapshot.unstarted():
            planning.skip(run, "missed", snapshot.now)
        work.review(job, closing=True)
