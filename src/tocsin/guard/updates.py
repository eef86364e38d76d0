"""The transactions that change a caller's job. Each holds it to all that a new job is held to."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date, datetime, time

from tocsin._util.times import parse_zone, to_micros
from tocsin.errors import InThePast
from tocsin.guard import approvals
from tocsin.guard.changes import lock_own, unless_upgrading
from tocsin.guard.limits import Limits
from tocsin.guard.quota import Quota
from tocsin.guard.refusals import Refused, refusing
from tocsin.guard.requests import Reader, Timing
from tocsin.model.definitions import stored_schedule
from tocsin.model.overrides import changed, in_force, overrides_of
from tocsin.model.policy import JOB_OPTIONS, check_options
from tocsin.model.rows import CANCELLED, ENDED, PENDING, JobRow, RunRow, dumps, loads
from tocsin.ops import approval, editing, job_work
from tocsin.ops import jobs as job_ops
from tocsin.ops.enqueue import check_published
from tocsin.ops.overview import JobView
from tocsin.ops.unit_of_work import UnitOfWork
from tocsin.rules import planning
from tocsin.schedules import for_job, to_spec

_END_OF_DAY = time.max.replace(fold=1)  # some zones repeat the hour before midnight


def update(work: UnitOfWork, seen: JobRow, timing: Timing, args: object, reader: Reader) -> JobRow | None:
    """None if its schedule is no longer that of `seen`, against which `timing` was read."""
    principal, limits = str(seen.principal), reader.limits
    quota = Quota(work, principal, limits)
    job_ops.lock_for(work, [in_force(seen)])  # its task comes first
    job = _lock_open(work, principal, seen.name)
    if (job.schedule, job.tz) != (seen.schedule, seen.tz):
        return None
    if overrides_of(job):
        raise Refused("needs_approval", f"an operator has changed {job.name!r} for a time: only they can change it now")
    changes = _changes(work, job, timing, args, reader)
    if not changes:
        return job
    quota.count_change()
    definition = changed(in_force(job), changes)
    new = replace(job, **definition._asdict(), origin=job.origin if definition.schedule == job.schedule else work.now)
    coming = approvals.next_occurrence(job, work.now)
    if approvals.has_same_times(job, new):
        first = max(coming or 0, work.now)
    else:
        first = approvals.first_run(new, work.now)
        if "schedule" in changes:  # what is due by now gets its run or its record first
            work.review(job, closing=True)
        if coming is None or coming <= work.now or first < coming:
            quota.admit_sooner(job, first)
    is_request, expires_at = _judge(job, new, first, limits, work.now)
    if is_request and job.state != approval.PENDING:
        quota.admit_request()
    was_request = job.state == approval.PENDING
    try:
        job_ops.refuse_the_past(work, definition, job)
    except InThePast as error:
        raise Refused("in_the_past", str(error)) from None
    with unless_upgrading():
        job_ops.define(work, definition, None)
    work.add_audit(principal, "update", job, editing.in_words(changes))
    job.expires_at = expires_at
    if is_request or was_request:
        quota.count_alert()
    if is_request:
        _ask(work, job)
    elif was_request:
        facts = loads(job.facts)
        job.state, job.facts = "active", dumps(facts | {"caller": facts["caller"] | {"unanswered": True}})
        job.note(resumed_at=work.now)
    return job


def skip_next(work: UnitOfWork, principal: str, name: str, limits: Limits, on: date | None) -> RunRow:
    quota = Quota(work, principal, limits)
    job = _lock_open(work, principal, name)
    if (occurrence := next_on(job, on, work.now) if on else job_work.next_occurrence(work, job)) is None:
        raise Refused("not_found", f"{name!r} has no run to come{f' on {on}' if on else ''}, so there is none to skip")
    quota.count_change()
    return job_work.skip(work, job, occurrence, principal)


def next_on(job: JobRow, day: date, now: int) -> int | None:
    """Its next occurrence on that day of its zone."""
    first, last = (to_micros(datetime.combine(day, at, parse_zone(job.tz))) for at in (time.min, _END_OF_DAY))
    return next(iter(JobView(job).coming(max(now, first - 1), 1, until=last)), None)


def _lock_open(work: UnitOfWork, principal: str, name: str) -> JobRow:
    job = lock_own(work, principal, name)
    editing.end_overrides_if_due(work, job)
    work.review(job)
    if job.state in ENDED or (job.expires_at is not None and job.expires_at < work.now):
        why = f" ({job.reason})" if job.reason else ""
        raise Refused("in_the_past", f"{name!r} has ended{why}, so it cannot be changed: create a new job")
    return job


def _changes(work: UnitOfWork, job: JobRow, timing: Timing, args: object, reader: Reader) -> dict[str, object]:
    """Only what differs, so that a request which is repeated changes nothing and costs nothing."""
    policy, owner = loads(job.policy, {}), f"job {job.name!r}"
    with refusing("bad_schedule"):
        bounds = check_options(policy | timing.bounds, owner, JOB_OPTIONS)
    changes = {key: bounds[key] for key in timing.bounds if bounds[key] != policy.get(key)}
    if (spec := to_spec(for_job(timing.schedule, job.name))) != to_spec(stored_schedule(job.schedule)):
        changes |= {"schedule": spec, "tz": timing.schedule.tz or job.tz}
    if args is not None:
        text = reader.args(job.task, loads(job.args, {}) | dict(args) if isinstance(args, Mapping) else args)
        with refusing("bad_args"):
            check_published(work, job.task, [text])
        stored = loads(job.args, {})
        if other := {
            k: value for k, value in loads(text).items() if k not in stored or dumps(value) != dumps(stored[k])
        }:
            changes["args"] = other
    return changes


def _judge(job: JobRow, new: JobRow, first: int, limits: Limits, now: int) -> tuple[bool, int | None]:
    """Whether the changed job must wait for approval, and when its time is over."""
    if not approvals.needs_approval(limits, new, first - now) and (
        limits.beyond != "allow" or job.state != approval.PENDING
    ):
        if not approvals.recurs(new):
            return False, None
        return False, job.expires_at if approvals.recurs(job) else approvals.end_of_ttl(limits, now)
    if job.state == approval.PENDING:
        if approvals.asks_no_more(replace(job, expires_at=None), replace(new, expires_at=None), now):
            return True, job.expires_at
    elif approvals.asks_no_more(job, new, now):
        if approvals.has_same_times(job, new) or not approvals.recurs(new):
            return False, job.expires_at
        compared_to = now + approvals.COMPARED_FOR
        return False, min(job.expires_at or compared_to, compared_to)
    approvals.refuse_if_denied(limits, new)
    # An answer names only the job, so it must never come to stand for more than the person has read.
    if job.state == approval.PENDING or loads(job.facts)["caller"].get("unanswered"):
        raise Refused(
            "needs_approval",
            f"a person has been asked about {job.name!r} as it was, so it cannot get other arguments, more runs or a "
            "later end: remove it, and create the job that you want",
        )
    return True, approvals.end_of_ttl(limits, now)


def _ask(work: UnitOfWork, job: JobRow) -> None:
    """A run that has yet to start now has what was not approved."""
    approval.request(work, job)
    planning.withdraw(work.bare_snapshot(job))
    for run in work.all_runs_of(job):
        if run.state in PENDING and run.started_at is None:
            run.end(CANCELLED, "the job was changed, and waits for approval", work.now)
