"""A caller's verbs as tools for a language model: what each is said to do, and what it takes."""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tocsin.errors import unknown
from tocsin.guard import replies
from tocsin.guard.caller import MAX_LISTED, Caller
from tocsin.guard.refusals import Refused
from tocsin.guard.replies import PAGE, Json
from tocsin.guard.requests import only_fields
from tocsin.guard.schedules import MOST_MEMBERS
from tocsin.model.records import JOB_STATES, RUN_STATES

INSTRUCTIONS = (
    "Schedule work for later, such as reminders and recurring checks. The summary in each answer says what will "
    "happen, and status has the time now. A refusal has a code and a message that says what would be accepted: "
    "change the request, since the same one will be refused again."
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
        f"{replies.limits_in_words(caller.limits)}\nThe tasks, each with the JSON Schema of its args:{schemas}"
    )
    return [*listed.values()]


def call(caller: Caller, name: str, arguments: Mapping[str, Any]) -> Json:
    if name not in _TOOLS:
        raise Refused("not_found", unknown("tool", name, _TOOLS))
    tool = _TOOLS[name]
    only_fields(arguments, tuple(tool.properties))
    given = {key: value for key, value in arguments.items() if value is not None}
    for missing in [key for key in tool.required if key not in given and name != "create_job"]:
        raise Refused("bad_args", f"{name} needs {missing!r}")
    return tool.answer(caller, **given)


def _text(description: str) -> Json:
    return {"type": "string", "description": description}


_NAME = {"name": _text("The job's name, as create_job or jobs gave it.")}
_LIMIT = {"limit": {"type": "integer", "minimum": 1, "maximum": MAX_LISTED, "default": PAGE}}
_FORMS = {
    "in": _text("Once, this long from now, such as 20m, 2h or 3d."),
    "at": _text("Once, at this ISO 8601 time, such as 2027-01-05T09:00. Call status for the date today."),
    "every": _text("Repeatedly, such as 30m, 6h or 1d. The first run is at starts_at, or else one period from now."),
    "days": {
        "anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}, {"type": "object"}],
        "description": 'Repeatedly, at times on these days: "daily", "mon-fri", ["tue", "thu"], '
        '{"days_of_month": [1, -1]} (-1 is the last) or {"business_days": {"country": "FR", "nth": 1}}.',
    },
    "times": {"type": "array", "items": {"type": "string"}, "description": 'With days, such as ["09:00", "17:30"].'},
    "cron": _text("Repeatedly, by a cron expression, such as '0 9 * * mon-fri'."),
    "dialect": _text("With cron: quartz or aws, for an expression of theirs, where Sunday is 1."),
    "rrule": _text("Repeatedly, by an RFC 5545 rule, such as FREQ=WEEKLY;INTERVAL=2;BYDAY=TU. Give start too."),
    "start": _text("With rrule: its first date and its time of day, such as 2027-01-05T09:00."),
    "calendar": _text("Repeatedly, by a systemd calendar event, such as 'Mon..Fri 09:00'."),
    "tz": _text("Another time zone than the user's, such as America/New_York. Not an abbreviation such as EST."),
}
_TIMING = {
    "schedule": {
        "type": "object",
        "description": "Exactly one of in, at, every, days, cron, rrule, calendar and any_of.",
        "properties": _FORMS
        | {
            "any_of": {
                "type": "array",
                "items": {"type": "object"},
                "maxItems": MOST_MEMBERS,
                "description": "Several schedules of the other forms, as one job.",
            }
        },
        "additionalProperties": False,
    },
    "starts_at": _text("No run before this ISO 8601 time or date."),
    "ends_at": _text("No run after this ISO 8601 time. A date alone includes that day."),
}
_REQUEST = {
    "task": _text("One of the tasks that this tool's description lists."),
    **_TIMING,
    "args": {"type": "object", "description": "The task's arguments, which must fit its schema."},
    "key": _text(
        "A label that makes a retry safe: the same key returns the first job, unchanged, until it is removed."
    ),
}
_TOOLS = {
    "create_job": _Tool(
        replies.create_job,
        "Schedule a task to run later, once or repeatedly. Check the times in the answer against what the user meant.",
        _REQUEST,
        ("task", "schedule"),
        "changes",
    ),
    "preview": _Tool(
        replies.preview,
        "See a schedule in words, its next times and whether it needs approval, without storing anything.",
        _TIMING,
        ("schedule",),
    ),
    "update_job": _Tool(
        replies.update_job,
        "Change a job, which keeps its name and history. Give only what changes; times are read in the job's zone, "
        'and "none" takes away starts_at or ends_at. With other args, more runs or a later end, an approved job '
        "stops until a person approves it again.",
        _NAME | _TIMING | {"args": {"type": "object", "description": "The arguments to change. The others stay."}},
        ("name",),
        "changes",
    ),
    "skip_next": _Tool(
        replies.skip_next,
        "Skip a job's next run, and keep the later ones. Each call skips one more. If the user names a day, give it as "
        "on, since the next run may be on another.",
        _NAME | {"on": _text("Skip the next run on this date in the job's zone, such as 2027-01-05.")},
        ("name",),
        "changes",
    ),
    "tasks": _Tool(
        lambda caller: {"tasks": [{"name": task.name, "schema": task.schema} for task in caller.tasks()]},
        "List the tasks that you may schedule, each with the JSON Schema of its args.",
        {},
    ),
    "jobs": _Tool(
        replies.jobs,
        "List your jobs by name, with their states and next times.",
        {"state": {"type": "string", "enum": [*JOB_STATES]}, "after": _text("The last name of the page before.")}
        | _LIMIT,
    ),
    "get_job": _Tool(
        lambda caller, name: replies.job_reply(caller, caller.get_job(name)),
        "Show one job: its state, such as whether it has been approved, and its next times.",
        _NAME,
        ("name",),
    ),
    "runs": _Tool(
        replies.runs,
        "List the runs of your jobs, newest first, with their results or why they failed. A pending run is to come.",
        {
            "job": _text("Only this job's runs."),
            "state": {"type": "string", "enum": [*RUN_STATES]},
            "before": {"type": "integer", "description": "The last id of the page before."},
        }
        | _LIMIT,
    ),
    "pause": _Tool(
        lambda caller, name: replies.job_reply(caller, caller.pause(name)),
        "Keep a job from running until you resume it. It still counts against your quota, and still expires.",
        _NAME,
        ("name",),
        "changes",
    ),
    "resume": _Tool(
        lambda caller, name: replies.job_reply(caller, caller.resume(name)),
        "Resume a job that you paused. One that an operator paused, or that kept failing, needs an operator.",
        _NAME,
        ("name",),
        "changes",
    ),
    "remove_job": _Tool(
        replies.remove_job,
        "Delete a job for good, which frees its place in your quota. To change a job, use update_job.",
        _NAME,
        ("name",),
        "destroys",
    ),
    "status": _Tool(
        replies.status,
        "Get the time now in the user's zone, your limits and how many jobs you have. Use it to work out a time.",
        {},
    ),
}
