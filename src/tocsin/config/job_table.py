"""The keys of a `[jobs.NAME]` table."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from tocsin.config.toml import expand
from tocsin.errors import BadInput, BadSchedule, short_repr, unknown
from tocsin.model.policy import JOB_OPTIONS
from tocsin.model.settings import Settings
from tocsin.schedules import KINDS, AtStart, Cron, OnDemand, Schedule, from_spec

REBOOT = "@reboot"
# The keys of which a job has one, each with those that may go with it.
_WHEN = {"schedule" if key == "cron" else key: kind.companions for key, kind in KINDS.items()}
_WHAT = {
    "command": ("env", "cwd", "shell", "stdin", "user", "env_file", "inherit_env", "success_codes", "wait_for_output"),
    "url": ("method", "headers", "secret", "call_timeout", "retry_timeouts"),
    "task": (),
}
_KEYS = {"args", *JOB_OPTIONS, *_WHEN, *_WHAT}.union(*_WHEN.values(), *_WHAT.values())
_EXPANDED = {"url", "headers", "secret", "ping", "notify"}
_TYPES: dict[str, type] = dict.fromkeys(("cwd", "shell", "stdin", "user", "url", "method", "secret"), str)
_TYPES |= {"task": str, "env": dict, "headers": dict, "args": dict, "retry_timeouts": bool}
_TYPES |= {"inherit_env": bool, "wait_for_output": bool}
_TYPE_NAMES = {str: "text in quotes", dict: "a table", bool: "true or false"}
# Other schedulers' words, whose nearest spelling is not the key that they mean.
_SYNONYMS = {
    "cron": "schedule",
    "interval": "every",
    "OnCalendar": "calendar",
    "recurrence": "rrule",
    "timezone": "tz",
    "time_zone": "tz",
    "retries": "retry",
    "attempts": "retry",
    "kwargs": "args",
    "queues": "queue",
    "environment": "env",
    "dotenv": "env_file",
}


class JobTable(NamedTuple):
    """With neither an action nor a task, it overrides a job that is declared elsewhere."""

    schedule: Schedule | None
    action: Callable[..., Any] | None
    task: str | None
    args: dict[str, Any] | None
    options: dict[str, Any]


def read_job(table: object) -> JobTable:
    if not isinstance(table, dict):
        raise BadInput("a job is a table with keys such as schedule and command")
    for key, value in table.items():
        if key not in _KEYS:
            raise BadInput(_misplaced(key, value))
        if not isinstance(value, _TYPES.get(key, object)):
            raise BadInput(f"{key} must be {_TYPE_NAMES[_TYPES[key]]}")
    values = {key: expand(value, key) if key in _EXPANDED else value for key, value in table.items()}
    when, what = _one_of(_WHEN, values), _one_of(_WHAT, values)
    options = {key: value for key, value in values.items() if key in JOB_OPTIONS}
    schedule = OnDemand() if "command" in what and not when else _schedule(when)
    return JobTable(schedule, _action(what), what.get("task"), values.get("args"), options)


def _misplaced(key: str, value: object) -> str:
    if key in Settings.model_fields and key not in ("tasks", "queues"):
        return f"{key!r} is a setting, not a key of a job: settings go above the first table"
    if key in _SYNONYMS:
        return f"unknown key {key!r}: did you mean {_SYNONYMS[key]!r}?"
    dotted = isinstance(value, dict) and not value.keys().isdisjoint({"enabled", *_WHEN, *_WHAT})
    return unknown("key", key, _KEYS) + (' (a name with a dot needs quotes: [jobs."a.b"])' if dotted else "")


def _one_of(kinds: dict[str, tuple[str, ...]], values: dict[str, Any]) -> dict[str, Any]:
    """The values of the one kind that the table has, if it has any."""
    present = [kind for kind in kinds if kind in values]
    if len(present) > 1:
        raise BadInput(f"it has both {present[0]} and {present[1]}: keep one")
    for kind, companions in kinds.items():
        for key in companions:
            if key in values and kind not in values:
                raise BadInput(f"{key} goes with {kind}, which this job does not have")
    return {key: values[key] for kind in present for key in (kind, *kinds[kind]) if key in values}


def _schedule(when: dict[str, Any]) -> Schedule | None:
    if "schedule" not in when:
        return from_spec(when) if when else None
    expression, dialect = when["schedule"], {key: when[key] for key in when.keys() & {"dialect"}}
    if isinstance(expression, list):
        return from_spec(
            {"any_of": [{"cron": each} | dialect if isinstance(each, str) else each for each in expression]}
        )
    if isinstance(expression, dict):
        return from_spec(expression | dialect)
    text = str(expression).strip().lower()
    if text == REBOOT:
        return AtStart()
    if text.startswith(("every", "@every")) or not (len(text.split()) > 2 or re.search(r"^@|[(=]|^[^-]*:|ly$", text)):
        raise BadSchedule(
            f"bad schedule {short_repr(expression)}: give a cron expression, "
            'or use every = "5m" for an interval and at = 2027-01-05T09:00:00 for one time'
        )
    return Cron(expression, **dialect)


def _action(what: dict[str, Any]) -> Callable[..., Any] | None:
    for key in what.keys() & {"env", "headers"}:
        what[key] = _texts(what[key], key)
    if "command" in what:
        from tocsin.actions import Shell

        if "cwd" in what:
            what["cwd"] = _folder(what["cwd"])
        return Shell(**what)
    if "url" in what:
        from tocsin.actions import Http

        if "call_timeout" in what:  # `timeout` is the policy's
            what["timeout"] = what.pop("call_timeout")
        return Http(**what)
    return None


def _texts(table: dict[str, Any], key: str) -> dict[str, str]:
    for name, value in table.items():
        if type(value) not in (str, int):
            raise BadInput(f"{short_repr(name)} in {key} must be text in quotes")
    return {name: str(value) for name, value in table.items()}


def _folder(cwd: str) -> str:
    """`~` and `~user` are homes. Service accounts often have none, and their commands start in `/`."""
    if not cwd.startswith("~"):
        return cwd
    try:
        folder = Path(cwd).expanduser()
        return str(folder) if "/" in cwd or folder.is_dir() else "/"
    except (RuntimeError, OSError, ValueError):
        return cwd if "/" in cwd else "/"
