"""A caller's verbs as tools for a language model: what each is said to do, and what it answers."""

import json
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from tocsin._util.times import duration_in_words, parse_zone
from tocsin.errors import unknown
from tocsin.guard.caller import MAX_LISTED, Caller, next_times, submit
from tocsin.guard.limits import Limits
from tocsin.guard.refusals import Refused
from tocsin.guard.requests import refuse_others
from tocsin.model.records import JOB_STATES, RUN_STATES, Job
from tocsin.schedules import bind, to_spec

Json = dict[str, Any]
NEXT_TIMES = 3
PAGE = 20
INSTRUCTIONS = (
    "Schedule work for later, such as reminders and recurring checks. Call status for the time now and your limits, "
    "then create_job. A refusal has a code and a message that says what would be accepted: change the request, "
    "since the same one will be refused again."
)


class _Tool(NamedTuple):
    answer: Callable[..., Json]
    description: str
    properties: Json
    required: tuple[str, ...] = ()
    effect: str = "reads"  # or "changes" or "destroys"


def describe(caller: Caller) -> list[Json]:
    """The tools in MCP's form. That of `create_job` tells of this caller's own tasks and limits."""
    listed = {
        name: {
            "name": name,
            "description": tool.description,
            "inputSchema": {
                "type": "object",
                "properties": tool.properties,
                "required": list(tool.required),
                "additionalProperties": False,
            },
            "annotations": {"readOnlyHint": tool.effect == "reads", "destructiveHint": tool.effect == "destroys"},
        }
        for name, tool in _TOOLS.items()
    }
    schemas = "".join(f"\n- {task.name}: {json.dumps(task.schema, ensure_ascii=False)}" for task in caller.tasks())
    listed["create_job"]["description"] = (
        f"{_TOOLS['create_job'].description} Times with no offset are read in {caller.tz}. "
        f"{_limits_in_words(caller.limits)}\nThe tasks, each with the JSON Schema of its args:{schemas}"
    )
    return [*listed.values()]


def call(caller: Caller, name: str, arguments: Mapping[str, Any]) -> Json:
    if name not in _TOOLS:
        raise Refused("not_found", unknown("tool", name, _TOOLS))
    tool = _TOOLS[name]
    refuse_others(arguments, tuple(tool.properties))
    given = {key: value for key, value in arguments.items() if value is not None}
    for missing in [key for key in tool.required if key not in given and name != "create_job"]:
        raise Refused("bad_args", f"{name} needs {missing!r}")
    return tool.answer(caller, **given)


def _limits_in_words(limits: Limits) -> str:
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


def _job(caller: Caller, job: Job, opening: str = "") -> Json:
    """All that a model needs of a job. The context is the host's, and stays out."""
    words = bind(job.schedule, job.tz).describe() if job.schedule else "on a schedule that cannot be read"
    times = [str(_local(at, job.tz)) for at in next_times(caller, job, NEXT_TIMES)]
    ends, why = _local(job.expires_at, job.tz), f" ({job.reason})" if job.reason else ""
    summary = f"{opening}Job {job.name} is for {job.task}, {words}. "
    if job.state == "pending_approval":
        summary += "It will NOT run until a person approves it, so tell the user."
        summary += f" The request lapses at {ends}." if ends else ""
    else:
        summary += f"It is {job.state}{why}." + (f" It ends at {ends}." if ends and job.state != "done" else "")
    if times:
        summary += f" Next{'' if job.state == 'active' else ', if it is active by then'}: {', '.join(times)}."
    elif ends and job.state == "active":
        summary += " That is before its next time, so tell the user."
    return {
        "summary": summary,
        "name": job.name,
        "task": job.task,
        "args": job.args,
        "schedule": to_spec(job.schedule) if job.schedule else None,
        "tz": job.tz,
        "state": job.state,
        "reason": job.reason,
        "next_times": times,
        "expires_at": ends,
    }


def _create_job(caller: Caller, **request: object) -> Json:
    job, is_new = submit(caller, request)
    known = "Nothing was created or changed: this key already has a job. For another job, use another key. "
    return _job(caller, job, "Created. " if is_new else known)


def _jobs(caller: Caller, limit: int = PAGE, **filters: Any) -> Json:
    jobs = caller.jobs(limit=limit, **filters)
    return _page("jobs", [_job(caller, job) for job in jobs], limit, "after", "name")


def _runs(caller: Caller, limit: int = PAGE, **filters: Any) -> Json:
    runs = [
        {field: getattr(run, field) for field in ("id", "job", "task", "state", "reason", "attempt", "result")}
        | {field: _local(getattr(run, field), caller.tz) for field in ("scheduled_for", "started_at", "finished_at")}
        for run in caller.runs(limit=limit, **filters)
    ]
    return _page("runs", runs, limit, "before", "id")


def _page(name: str, found: list[Json], limit: int, parameter: str, key: str) -> Json:
    if not 0 < len(found) == limit:
        return {name: found}
    return {name: found, "more": f"There may be more: call again with {parameter}={found[-1][key]!r}."}


def _remove_job(caller: Caller, name: str) -> Json:
    caller.remove_job(name)
    return {"summary": f"Job {name} is removed, and will start no more runs.", "name": name}


def _status(caller: Caller) -> Json:
    status = caller.status()
    now = status.now.astimezone(parse_zone(status.tz))
    return {
        "summary": f"It is {now:%A %Y-%m-%d %H:%M} in {status.tz}. {_limits_in_words(status.limits)}",
        "now": _local(now, status.tz),
        "tz": status.tz,
        "jobs": status.jobs,
        "pending": status.pending,
        "limits": status.limits.model_dump(mode="json"),
    }


def _text(description: str) -> Json:
    return {"type": "string", "description": description}


_NAME = {"name": _text("The job's name, as create_job or jobs gave it.")}
_LIMIT = {"limit": {"type": "integer", "minimum": 1, "maximum": MAX_LISTED, "default": PAGE}}
_REQUEST = {
    "task": _text("One of the tasks that this tool's description lists."),
    "schedule": {
        "type": "object",
        "description": "Exactly one of at, every and cron.",
        "properties": {
            "at": _text("Once, at this ISO 8601 time, such as 2027-01-05T09:00. Call status for the time now."),
            "every": _text("Repeatedly, such as 30m, 6h or 1d. The first run is one period from now."),
            "cron": _text("Repeatedly, by a cron expression, such as '0 9 * * mon-fri'."),
            "tz": _text("Another time zone than the user's, such as America/New_York."),
        },
        "additionalProperties": False,
    },
    "args": {"type": "object", "description": "The task's arguments, which must fit its schema."},
    "key": _text(
        "A label that makes a retry safe: the same key returns the first job, unchanged, until it is removed."
    ),
}
_TOOLS = {
    "create_job": _Tool(
        _create_job,
        "Schedule a task to run later, once or repeatedly. Check the times in the answer against what the user meant.",
        _REQUEST,
        ("task", "schedule"),
        "changes",
    ),
    "tasks": _Tool(
        lambda caller: {"tasks": [{"name": task.name, "schema": task.schema} for task in caller.tasks()]},
        "List the tasks that you may schedule, each with the JSON Schema of its args.",
        {},
    ),
    "jobs": _Tool(
        _jobs,
        "List your jobs by name, with their states and next times.",
        {"state": {"type": "string", "enum": [*JOB_STATES]}, "after": _text("The last name of the page before.")}
        | _LIMIT,
    ),
    "get_job": _Tool(
        lambda caller, name: _job(caller, caller.get_job(name)),
        "Show one job: its state, such as whether it has been approved, and its next times.",
        _NAME,
        ("name",),
    ),
    "runs": _Tool(
        _runs,
        "List the runs of your jobs, newest first, with their results or why they failed. A pending run is to come.",
        {
            "job": _text("Only this job's runs."),
            "state": {"type": "string", "enum": [*RUN_STATES]},
            "before": {"type": "integer", "description": "The last id of the page before."},
        }
        | _LIMIT,
    ),
    "pause": _Tool(
        lambda caller, name: _job(caller, caller.pause(name)),
        "Keep a job from running until you resume it. It still counts against your quota, and still expires.",
        _NAME,
        ("name",),
        "changes",
    ),
    "resume": _Tool(
        lambda caller, name: _job(caller, caller.resume(name)),
        "Resume a job that you paused. One that an operator paused, or that kept failing, needs an operator.",
        _NAME,
        ("name",),
        "changes",
    ),
    "remove_job": _Tool(
        _remove_job,
        "Delete a job for good, which frees its place in your quota. To change a job, remove it and create another.",
        _NAME,
        ("name",),
        "destroys",
    ),
    "status": _Tool(
        _status,
        "Get the time now in the user's zone, your limits and how many jobs you have. Use it to work out a time.",
        {},
    ),
}
