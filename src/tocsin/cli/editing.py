"""`tocsin edit` and `tocsin reset`."""

import json
import tomllib
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from tocsin.cli import options
from tocsin.cli.job_changes import outlook
from tocsin.cli.options import who
from tocsin.cli.output import say, say_json, when
from tocsin.cli.targets import queries
from tocsin.cli.values import Document, Pairs, read_values
from tocsin.errors import BadInput, short_repr, unknown
from tocsin.schedules import Every, Once, Schedule, as_schedule, from_spec

if TYPE_CHECKING:
    from tocsin.model.records import Job
    from tocsin.scheduler import Scheduler


def edit(
    app: "Scheduler",
    job: options.JobName,
    pairs: Pairs = None,
    document: Document = None,
    schedule: Annotated[
        str | None, Option(metavar="CRON|JSON", help="A cron expression, or a schedule as the API takes it.")
    ] = None,
    every: Annotated[str | None, Option(metavar="DURATION", help="An interval, as the schedule.")] = None,
    at: Annotated[str | None, Option(metavar="T", help="One ISO 8601 time, as the schedule.")] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="OPTION=VALUE", help="Such as timeout=5m or tz=UTC. Repeatable.")
    ] = None,
    lasts: options.For = None,
    until: options.Until = None,
    reason: options.Reason = None,
    as_json: options.Json = False,
    actor: options.Actor = None,
) -> None:
    """Change a job's schedule, options or arguments (NAME=VALUE), with no deploy."""
    from tocsin.model import records

    edited = app.update_job(
        job,
        schedule=_schedule(schedule, every, at),
        args=read_values(pairs, document, queries(app).schema_of_job(job)),
        until=options.end(lasts, until),
        reason=reason,
        actor=who(actor),
        **_options(settings or []),
    )
    if as_json:
        say_json(records.as_json(edited))
        return
    for each in queries(app).jobs_meant_by(job):
        say(f"Changed. {outlook(each)}")
    say_overrides(edited)


def reset(app: "Scheduler", job: options.JobName, actor: options.Actor = None) -> None:
    """End a job's overrides, so that it follows its declaration again."""
    overridden = {each.name for each in queries(app).jobs_meant_by(job) if each.overrides}
    app.reset_job(job, actor=who(actor))
    for each in queries(app).jobs_meant_by(job):
        verdict = "It has no override." if each.name not in overridden else "Reset."
        say(f"{verdict} {outlook(each)}")
        say_overrides(each)


def say_overrides(job: "Job") -> None:
    for each in job.overrides:
        end = f"until {when(each.until, job.tz)}" if each.until else "until `tocsin reset`"
        say(f"Override{f' by {each.actor}' if each.actor else ''}, {end}" + (f": {each.reason}" if each.reason else ""))
        for key, value in each.changes.items():
            declared = json.dumps(each.declared[key], ensure_ascii=False) if key in each.declared else "nothing"
            say(f"  {key} = {json.dumps(value, ensure_ascii=False)} (declared: {declared})")
        if each.problem:
            say(f"  It is not in force: {each.problem}")


def _schedule(text: str | None, every: str | None, at: str | None) -> Schedule | None:
    if [text, every, at].count(None) < 2:
        raise BadInput("give only one of --schedule, --every and --at")
    if text is not None:
        return from_spec(_value(text)) if text.lstrip().startswith("{") else as_schedule(text)
    return Every(every) if every is not None else None if at is None else Once(at)


def _options(settings: list[str]) -> dict[str, Any]:
    from tocsin.model.policy import JOB_ARGUMENTS, JOB_OPTIONS

    given: dict[str, Any] = {}
    for setting in settings:
        name, equals, text = (part.strip() for part in setting.partition("="))
        if not equals or name in given:
            raise BadInput(f"bad --set {short_repr(setting)}: write OPTION=VALUE, and each option once")
        if name in JOB_ARGUMENTS:
            raise BadInput(f"{unknown('option', name, JOB_OPTIONS)} (see `tocsin edit --help`)")
        is_name = name in ("queue", "pool", "group", "limit_by", "needs") and not text.startswith(("[", '"'))
        given[name] = None if text.lower() in ("null", "none") else text if is_name else _value(text)
    return given


def _value(text: str) -> Any:
    """As JSON or TOML would write it, or else the text itself."""
    with suppress(ValueError, RecursionError):
        return json.loads(text.lower() if text.lower() in ("true", "false") else text)
    with suppress(ValueError, RecursionError):
        return tomllib.loads(f"value = {text}")["value"]
    return text
