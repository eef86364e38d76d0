"""Reads a request for a job, and refuses what can be refused without the store."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from tocsin._util.sizes import Sizes
from tocsin._util.times import duration_in_words, format_duration
from tocsin.errors import short_repr, unknown
from tocsin.guard.limits import Limits
from tocsin.guard.refusals import Refused, refusing
from tocsin.handlers.arguments import args_text
from tocsin.handlers.handler import Handler
from tocsin.handlers.tasks import Task
from tocsin.model.policy import JOB_OPTIONS
from tocsin.schedules import KINDS, Schedule, from_spec, shortest_gap

FIELDS = ("task", "schedule", "args", "key")
_HOSTS_OWN = JOB_OPTIONS - {"tz"} | {"principal", "context", "limits", "name", "actor"}
_KINDS = [key for key, kind in KINDS.items() if kind.for_callers]
_FORMS = (
    'give exactly one of {"at": "2027-01-05T09:00"}, {"every": "1h"} or {"cron": "0 9 * * mon-fri"}, '
    'each with an optional "tz"'
)


class Request(NamedTuple):
    task: str
    schedule: Schedule
    args: str
    key: str | None


def read_request(fields: object, limits: Limits, sizes: Sizes, registered: Mapping[str, Handler]) -> Request:
    if not isinstance(fields, Mapping):
        raise Refused("bad_args", f"a request is an object with {', '.join(FIELDS)}, not {short_repr(fields)}")
    refuse_others(fields, FIELDS)
    task = _task(fields.get("task"), limits)
    schedule = _schedule(fields.get("schedule"), limits)
    with refusing("bad_args"):
        key = None if fields.get("key") is None else sizes.name(fields["key"], "key")
        args = args_text(task, fields.get("args"), sizes)
        if (size := len(args.encode())) > limits.max_args:
            raise Refused(
                "too_large", f"args take {size:,} bytes as JSON: shorten them to max_args, {limits.max_args:,} bytes"
            )
        if task in registered:
            args = registered[task].arguments.dump(json.loads(args), sizes)
    return Request(task, schedule, args, key)


def refuse_others(fields: Mapping[str, object], known: tuple[str, ...]) -> None:
    for name in fields:
        if name not in known:
            cause = f"only the host sets {name!r}" if name in _HOSTS_OWN else f"{short_repr(name)} is not expected"
            raise Refused("bad_args", f"{cause}: leave it out. This request takes {', '.join(known) or 'nothing'}")


def _task(task: object, limits: Limits) -> str:
    name = task.name if isinstance(task, Task) else task
    if not isinstance(name, str) or name not in limits.tasks:
        # The same words whether or not such a task exists.
        choices = f"choose from {', '.join(limits.tasks)}" if limits.tasks else "no task is"
        raise Refused("task_not_allowed", f"the task {short_repr(name)} is not allowed: {choices}")
    return name


def _schedule(spec: object, limits: Limits) -> Schedule:
    if not isinstance(spec, Mapping):
        raise Refused("bad_schedule", f"bad schedule {short_repr(spec)}: {_FORMS}")
    for key in spec:
        if key not in (*_KINDS, "tz"):
            raise Refused("bad_schedule", unknown("schedule key", short_repr(key).strip("'"), (*_KINDS, "tz")))
    # Models that must fill in every field of a schema send null for the forms they do not use.
    given = {key: value for key, value in spec.items() if value is not None}
    if sum(kind in given for kind in _KINDS) != 1:
        raise Refused("bad_schedule", f"bad schedule {short_repr(spec)}: {_FORMS}")
    with refusing("bad_schedule"):
        schedule = from_spec(given)
    gap = shortest_gap(schedule)
    if gap is not None and gap < limits.min_period:
        raise Refused(
            "too_frequent",
            f"this schedule has runs {duration_in_words(gap)} apart, and min_period is "
            f"{duration_in_words(limits.min_period)}: space every two runs at least that far apart, "
            f'as in {{"every": "{format_duration(limits.min_period)}"}}',
        )
    return schedule
