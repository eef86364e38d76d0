"""What each tool answers a language model: the facts, and a summary that says what will happen."""

from datetime import datetime
from typing import Any

from tocsin._util.times import duration_in_words, parse_zone
from tocsin.guard.answers import last_instant
from tocsin.guard.caller import Caller, next_times
from tocsin.guard.limits import Limits
from tocsin.guard.requests import BOUNDS
from tocsin.model.records import Job
from tocsin.schedules import bind, to_spec

Json = dict[str, Any]
NEXT_TIMES = 3
PAGE = 20


def limits_in_words(limits: Limits) -> str:
    horizon = duration_in_words(limits.max_horizon)
    beyond = {
        "approval": f"A single run within {horizon} is active at once; anything recurring or later waits for a "
        f"person's approval, and at most {limits.max_pending} may wait.",
        "deny": f"Only a single run within {horizon} is accepted.",
        "allow": "No job needs approval.",
    }
    ends = f" A recurring job ends after {duration_in_words(limits.ttl)}." if limits.ttl else ""
    recurring = f" Runs of a recurring job must be at least {duration_in_words(limits.min_period)} apart.{ends}"
    return f"You may have {limits.max_jobs} jobs. {beyond[limits.beyond]}{recurring * (limits.beyond != 'deny')}"


def _local(instant: datetime | None, zone: str) -> str | None:
    return None if instant is None else instant.astimezone(parse_zone(zone)).isoformat(timespec="seconds")


def job_reply(caller: Caller, job: Job, opening: str = "") -> Json:
    """All that a model needs of a job. The context is the host's, and stays out."""
    words = bind(job.schedule, job.tz).describe() if job.schedule else "on a schedule that cannot be read"
    times = [str(_local(at, job.tz)) for at in next_times(caller, job, NEXT_TIMES)]
    ends, why = _local(job.expires_at, job.tz), f" ({job.reason})" if job.reason else ""
    bounds = {
        key: _local(datetime.fromisoformat(at), job.tz) if (at := job.policy.get(key)) else None for key in BOUNDS
    }
    words += "".join(f", {word} {at}" for word, at in zip(("from", "until"), bounds.values(), strict=True) if at)
    summary = f"{opening}Job {job.name} is for {job.task}, {words}. "
    if job.state == "pending_approval":
        summary += "It will NOT run until a person approves it, so tell the user."
        summary += f" The request lapses at {ends}." if ends else ""
    else:
        summary += f"It is {job.state}{why}."
        if ends and job.state != "done":
            summary += f" It ends at {_local(last_instant(job), job.tz)}."
    if times:
        summary += f" Next{'' if job.state == 'active' else ', if it is active by then'}: {', '.join(times)}."
    elif ends and job.state == "active":
        summary += " That is before its next time, so tell the user."
    return {
        "summary": summary + _warned(job.warnings),
        "name": job.name,
        "task": job.task,
        "args": job.args,
        "schedule": to_spec(job.schedule) if job.schedule else None,
        "tz": job.tz,
        "state": job.state,
        "reason": job.reason,
        "next_times": times,
        "expires_at": ends,
        **{key: value for key, value in (bounds | {"warnings": job.warnings}).items() if value},
    }


def create_job(caller: Caller, **request: Any) -> Json:
    job = caller.create_job(**request)
    known = "Nothing was created or changed: this key already has a job. For another job, use another key. "
    return job_reply(caller, job, "Created. " if job.created else known) | {"created": job.created}


def preview(caller: Caller, **request: Any) -> Json:
    seen = caller.preview(**request)
    times, ends = [_local(at, seen.tz) for at in seen.next_times], _local(seen.expires_at, seen.tz)
    summary = f"Nothing was stored. Such a job would run {seen.description}. "
    if seen.needs_approval:
        summary += "It would NOT run until a person approves it."
    else:
        summary += "It would be active at once" + (f", and end by {ends}." if ends else ".")
    summary += f" Next: {', '.join(map(str, times))}." if times else " That is before its first time."
    return {
        "summary": summary + _warned(seen.warnings),
        "tz": seen.tz,
        "next_times": times,
        "needs_approval": seen.needs_approval,
        "expires_at": ends,
        "warnings": seen.warnings,
    }


def update_job(caller: Caller, **request: Any) -> Json:
    return job_reply(caller, caller.update_job(**request), "Updated. ")


def skip_next(caller: Caller, name: str, on: str | None = None) -> Json:
    run, job = caller.skip_next(name, on=on), caller.get_job(name)
    skipped = _local(run.scheduled_for, job.tz)
    return job_reply(caller, job, f"The run at {skipped} is skipped. ") | {"skipped": skipped}


def _warned(warnings: list[str]) -> str:
    return "".join(f" Warning: {warning}." for warning in warnings)


def jobs(caller: Caller, limit: int = PAGE, **filters: Any) -> Json:
    found = caller.jobs(limit=limit, **filters)
    return _page("jobs", [job_reply(caller, job) for job in found], limit, "after", "name")


def runs(caller: Caller, limit: int = PAGE, **filters: Any) -> Json:
    found = [
        {field: getattr(run, field) for field in ("id", "job", "task", "state", "reason", "attempt", "result")}
        | {field: _local(getattr(run, field), caller.tz) for field in ("scheduled_for", "started_at", "finished_at")}
        for run in caller.runs(limit=limit, **filters)
    ]
    return _page("runs", found, limit, "before", "id")


def _page(name: str, found: list[Json], limit: int, parameter: str, key: str) -> Json:
    if not 0 < len(found) == limit:
        return {name: found}
    return {name: found, "more": f"There may be more: call again with {parameter}={found[-1][key]!r}."}


def remove_job(caller: Caller, name: str) -> Json:
    caller.remove_job(name)
    return {"summary": f"Job {name} is removed, and will start no more runs.", "name": name}


def status(caller: Caller) -> Json:
    found = caller.status()
    now = found.now.astimezone(parse_zone(found.tz))
    return {
        "summary": f"It is {now:%A %Y-%m-%d %H:%M} in {found.tz}. {limits_in_words(found.limits)}",
        "now": _local(now, found.tz),
        "tz": found.tz,
        "jobs": found.jobs,
        "pending": found.pending,
        "limits": found.limits.model_dump(mode="json"),
    }
