"""Reads a request for a job, and refuses what can be refused without a transaction."""

import json
import re
from collections.abc import Callable, Mapping
from datetime import date, datetime
from typing import Any, NamedTuple

from tocsin._util.sizes import Sizes
from tocsin._util.times import parse_instant, parse_zone
from tocsin.errors import short_repr
from tocsin.guard.limits import Limits
from tocsin.guard.refusals import Refused, refusing
from tocsin.guard.schedules import read_schedule
from tocsin.handlers.arguments import args_text
from tocsin.handlers.handler import Handler
from tocsin.handlers.tasks import Task
from tocsin.model.policy import JOB_OPTIONS
from tocsin.schedules import Every, Schedule

BOUNDS = ("starts_at", "ends_at")
FIELDS = ("task", "schedule", "args", "key", *BOUNDS)
CHANGES = ("schedule", "args", *BOUNDS)
_HOSTS_OWN = JOB_OPTIONS - {"tz"} | {"principal", "context", "limits", "name", "actor"}
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


class Timing(NamedTuple):
    schedule: Schedule
    bounds: dict[str, datetime | None]  # those that were given; None takes one away


class Request(NamedTuple):
    task: str
    timing: Timing
    args: str
    key: str | None


class Reader(NamedTuple):
    """Reads the requests of one caller."""

    limits: Limits
    sizes: Sizes
    registered: Mapping[str, Handler]
    now: Callable[[], datetime]

    def request(self, fields: Mapping[str, Any], zone: str) -> Request:
        task, timing = self.task(fields.get("task")), self.timing(fields, zone)
        with refusing("bad_args"):
            key = None if fields.get("key") is None else self.sizes.name(fields["key"], "key")
        return Request(task, timing, self.args(task, fields.get("args")), key)

    def task(self, task: object) -> str:
        name = task.name if isinstance(task, Task) else task
        if not isinstance(name, str) or name not in self.limits.tasks:
            # The same words whether or not such a task exists.
            choices = f"choose from {', '.join(self.limits.tasks)}" if self.limits.tasks else "no task is"
            raise Refused("task_not_allowed", f"the task {short_repr(name)} is not allowed: {choices}")
        return name

    def timing(self, fields: Mapping[str, Any], zone: str, kept: Schedule | None = None) -> Timing:
        """`kept` is the schedule if the request names none."""
        spec, start = fields.get("schedule"), fields.get("starts_at")
        if spec is not None or kept is None:
            kept = read_schedule(spec, self.limits, zone, self.now, None if _is_none(start) else start)
        with refusing("bad_schedule"):
            bounds = {key: _bound(key, fields[key], kept.tz or zone) for key in BOUNDS if fields.get(key) is not None}
        if isinstance(kept, Every) and not kept.after_finish and bounds.get("starts_at"):  # its first run is then
            kept = Every(kept.period, bounds["starts_at"], tz=kept.tz)
        return Timing(kept, bounds)

    def args(self, task: str, args: object) -> str:
        with refusing("bad_args"):
            text, most = args_text(task, args, self.sizes), self.limits.max_args
            if (size := len(text.encode())) > most:
                raise Refused(
                    "too_large", f"args take {size:,} bytes as JSON: shorten them to max_args, {most:,} bytes"
                )
            local = self.registered.get(task)
            return text if local is None else local.arguments.dump(json.loads(text), self.sizes)


def only_fields(fields: object, known: tuple[str, ...]) -> Mapping[str, Any]:
    if not isinstance(fields, Mapping):
        raise Refused("bad_args", f"a request is an object with {', '.join(known)}, not {short_repr(fields)}")
    for name in fields:
        if name not in known:
            cause = f"only the host sets {name!r}" if name in _HOSTS_OWN else f"{short_repr(name)} is not expected"
            raise Refused("bad_args", f"{cause}: leave it out. This request takes {', '.join(known) or 'nothing'}")
    return fields


def read_day(value: object) -> date:
    text = value.strip() if isinstance(value, str) else str(value)
    if not _DATE.fullmatch(text):
        raise Refused("bad_args", f"bad day {short_repr(value)}: write a date such as '2027-01-05'")
    with refusing("bad_args"):
        return parse_instant(text, parse_zone("UTC"), "day").date()


def _is_none(value: object) -> bool:
    """Null means that a field is not given, so it takes a word to say that there is no bound."""
    return isinstance(value, str) and value.strip().lower() in ("", "none", "never")


def _bound(key: str, value: Any, zone: str) -> datetime | None:
    if _is_none(value):
        return None
    if key == "ends_at" and isinstance(value, str) and _DATE.fullmatch(value.strip()):
        value = f"{value.strip()}T23:59:59"  # "until Friday" includes Friday
    return parse_instant(value, parse_zone(zone), key)
