"""`tocsin next` and `tocsin check`: schedules in words, with their next times. Neither touches a store."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from textwrap import indent
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from tocsin._util.times import from_micros, parse_instant, parse_zone, to_micros
from tocsin._util.wording import counted
from tocsin.cli import options
from tocsin.cli.exits import BAD_INPUT
from tocsin.cli.logs import silence
from tocsin.cli.output import say, say_json, when
from tocsin.cli.targets import declared, load, runtime
from tocsin.errors import BadInput, short_repr
from tocsin.schedules import (
    Blackout,
    Schedule,
    Window,
    bind,
    clock_change_note,
    from_text,
    to_spec,
    traits,
    warnings_of,
)

if TYPE_CHECKING:
    from tocsin.model.policy import Policy
    from tocsin.scheduler import Scheduler

MAX_TIMES = 10_000
Count = Annotated[int, Option("-n", "--count", min=1, max=MAX_TIMES, metavar="N", help="How many times to list.")]


def next_times(
    words: Annotated[
        list[str],
        Argument(metavar="EXPR", help="Quoted: cron's fields, an RRULE, a systemd event, an interval or an instant."),
    ],
    tz: Annotated[str, Option(metavar="ZONE", envvar="TOCSIN_TZ", help="The time zone.")] = "UTC",
    count: Count = 5,
    after: Annotated[str | None, Option(metavar="T", help="Start from this ISO 8601 time, not from now.")] = None,
    as_json: options.Json = False,
    dialect: Annotated[str | None, Option(metavar="NAME", help="Read it as quartz or aws does.")] = None,
) -> None:
    """Explain an expression and list its next times."""
    if len(words) > 1:
        raise BadInput(f"bad expression {short_repr(' '.join(words))}: put it in quotes, or the shell expands each *")
    schedule = bind(from_text(words[0], dialect), parse_zone(tz))
    zone = parse_zone(schedule.tz)
    times = _upcoming(schedule, count, _now() if after is None else parse_instant(after, zone, "--after"))
    if as_json:
        say_json([time.astimezone(zone).isoformat() for time in times])
    else:
        say(schedule.describe())
        _say_times(schedule, times)
    for warning in warnings_of(schedule):
        say(f"Warning: {warning}", err=True)


def check(
    targets: options.Targets = None,
    system: options.System = False,
    tz: options.Zone = None,
    count: Count = 3,
    as_json: options.Json = False,
) -> None:
    """Validate the targets, and explain each job."""
    from tocsin.config.document import entries_of
    from tocsin.model.hosts import shared_name
    from tocsin.scheduler import files

    with silence():  # the problems are printed below, once
        app = load(targets, system=system, dry=True, tz=tz)
        jobs = declared(app).catalog.manifest.jobs
        problems, warnings = files.problems(app), files.warnings(app)
    if as_json:
        say_json([_as_json(app, name, count) for name in jobs])
    else:
        # A crontab's job has a made-up name, which does not tell its author which line it is.
        places = {
            entry.name: f" ({entry.place}{_program(entry.table)})"
            for entry in entries_of(runtime(app).configuration.documents)
            if entry.line
        }
        for name, job in jobs.items():
            schedule = declared_schedule(app, name)
            task = "" if job.task == name else f", task {job.task}"
            say(f"{name}{places.get(shared_name(name, job.policy), '')}: {schedule.describe()}{task}")
            if description := _policy(app, name).description:
                say(indent(description.strip(), "  "))
            if is_enabled(app, name):
                _say_times(schedule, declared_times(app, name, count))
            else:
                say("  disabled")
        found = f"{counted(len(jobs), 'job')} and {counted(len(declared(app).overlay.registry.tasks), 'task')}"
        say(f"{found}; {counted(len(problems), 'problem') if problems else 'no problems'}")
    for line in [*(f"Warning: {text}" for text in warnings), *(f"Error: {text}" for text in problems)]:
        say(line, err=True)
    if problems:
        raise Exit(BAD_INPUT)


def _program(table: dict[str, Any]) -> str:
    return f", runs {table['metadata']['runs']}" if "metadata" in table else ""


def declared_schedule(app: "Scheduler", name: str) -> Schedule:
    from tocsin.model.definitions import stored_schedule

    catalog = declared(app).catalog
    job = catalog.manifest.jobs[name]
    return bind(catalog.local_schedules.get(name) or stored_schedule(job.schedule), job.tz)


def is_enabled(app: "Scheduler", name: str) -> bool:
    return _policy(app, name).enabled


def declared_times(app: "Scheduler", name: str, count: int) -> list[datetime]:
    """The next times within the job's bounds, if it were first stored now."""
    policy, now = _policy(app, name), _now()
    schedule = declared_schedule(app, name)
    after = max(now, policy.starts_at - timedelta.resolution) if policy.starts_at else now
    times = _upcoming(bind(schedule, schedule.tz or "UTC", now), count, after, policy.blackout)
    return [time for time in times if policy.ends_at is None or time <= policy.ends_at]


def _policy(app: "Scheduler", name: str) -> "Policy":
    from tocsin.model.policy import load_policy

    return load_policy("{}", declared(app).catalog.manifest.jobs[name].policy)


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def _upcoming(schedule: Schedule, count: int, after: datetime, windows: Sequence[Window] = ()) -> list[datetime]:
    def occurrence_after(at: int) -> int | None:
        found = schedule.next_after(from_micros(at))
        return None if found is None else to_micros(found)

    times: list[datetime] = []
    blackout = Blackout(windows, schedule.tz or "UTC")
    while len(times) < count and (at := blackout.next_outside(occurrence_after, to_micros(after))) is not None:
        times.append(after := from_micros(at))
    return times


def _say_times(schedule: Schedule, times: list[datetime]) -> None:
    zone = parse_zone(schedule.tz)
    for time in times:
        note = clock_change_note(schedule, time)
        say(f"  {time.astimezone(zone):%a} {when(time, zone.key)}" + (f"  (clock change: {note})" if note else ""))
    if not times and not (traits(schedule).runs_at_start or traits(schedule).is_on_demand):
        say("  no time is left")


def _as_json(app: "Scheduler", name: str, count: int) -> dict[str, Any]:
    job, schedule, enabled = (
        declared(app).catalog.manifest.jobs[name],
        declared_schedule(app, name),
        is_enabled(app, name),
    )
    times = [time.isoformat() for time in declared_times(app, name, count)] if enabled else []
    facts = {"name": name, "task": job.task, "schedule": to_spec(schedule), "tz": job.tz, "enabled": enabled}
    return facts | {"description": schedule.describe(), "next": times}
