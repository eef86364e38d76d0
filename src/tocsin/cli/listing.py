"""The commands that list what is in the store."""

import json
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Argument, Exit, Option

from tocsin._util.wording import counted
from tocsin.cli import options
from tocsin.cli import run_filters as only
from tocsin.cli.editing import say_overrides
from tocsin.cli.exits import FAILURE
from tocsin.cli.migrating import UNFINISHED
from tocsin.cli.output import say, say_json, say_records, say_table, span, state, when
from tocsin.cli.targets import queries, runtime
from tocsin.errors import BadInput, StoreError

if TYPE_CHECKING:
    from tocsin.model.records import Health, Run
    from tocsin.scheduler import Scheduler

OneJob = Annotated[str | None, Argument(metavar="[JOB]", help="Only this job's.")]
Task = Annotated[str | None, Option("--task", metavar="NAME", help="Only those of this task.")]


def jobs(
    app: "Scheduler",
    only_state: only.State = None,
    group: Annotated[str | None, Option(metavar="NAME", help="Only this group's.")] = None,
    task: Task = None,
    principal: Annotated[str | None, Option(metavar="NAME", help="Only those that this principal created.")] = None,
    search: Annotated[str | None, Option(metavar="TEXT", help="Only those whose name or task holds this.")] = None,
    limit: Annotated[int | None, Option("--limit", "-n", min=1, metavar="N", help="List at most this many.")] = None,
    as_json: options.Json = False,
) -> None:
    """List the jobs, with their states and next times."""
    from tocsin.model.records import program_of

    found = app.jobs(
        state=cast(Any, only_state), group=group, task=task, principal=principal, search=search, limit=limit
    )
    if as_json:
        say_records(found)
    elif not found:
        say("There are no jobs.")
    else:
        to_approve = only_state == "pending_approval"
        rows = [
            (
                job.name,
                state(job.state),
                job.schedule.describe() if job.schedule else "unreadable",
                job.tz if to_approve else None,
                when(job.next_run_at, job.tz),
                job.task if job.task != job.name else program_of(job),
                job.group,
                job.principal,
                job.reason,
                json.dumps(job.args, ensure_ascii=False) if to_approve else None,
            )
            for job in found
        ]
        say_table(
            ["JOB", "STATE", "SCHEDULE", "ZONE", "NEXT", "TASK", "GROUP", "PRINCIPAL", "REASON", "ARGUMENTS"], rows
        )
        for job in found:
            if job.overrides:
                say(f"\nJob {job.name} is overridden.")
                say_overrides(job)


def runs(
    app: "Scheduler",
    job: OneJob = None,
    only_state: only.State = None,
    task: Task = None,
    queue: only.Queue = None,
    tag: only.Tag = None,
    key: only.Key = None,
    host: only.Host = None,
    since: only.Since = None,
    until: only.Until = None,
    search: only.Search = None,
    parent: only.Parent = None,
    of_job: only.Job = None,
    before: Annotated[str | None, Option(metavar="RUN_ID|T|now", help="Only those before this run or time.")] = None,
    limit: options.Limit = 100,
    as_json: options.Json = False,
) -> None:
    """List runs, newest first, planned ones included."""
    from tocsin._util.times import from_micros

    now = from_micros(queries(app).now() + 1)
    end = now if before and before.strip().lower() == "now" else before
    if job is not None and of_job is not None:
        raise BadInput("give the job's name once")
    filters: dict[str, Any] = {"task": task, "state": only_state, "queue": queue, "tag": tag, "key": key, "host": host}
    filters |= {"since": since, "until": until, "search": search, "parent": parent}
    found = app.runs(job if of_job is None else of_job, limit=limit, before=end, **filters)
    if as_json:
        say_records(found)
    elif not found:
        say("There are no runs.")
    else:
        say_runs(found, queries(app).settings.tz)
        if len(found) == limit and found[-1].scheduled_for > now:
            say("These are planned. For the history, add --before now", err=True)
        elif len(found) == limit:
            say(f"For older runs, add --before {found[-1].id}", err=True)


def say_runs(found: "list[Run]", zone: str) -> None:
    from tocsin.model.rows import DEFAULT_QUEUE

    has_queues = any(run.queue != DEFAULT_QUEUE for run in found)
    rows = [
        (
            run.id,
            run.job or run.task,
            run.kind,
            run.queue if has_queues else None,
            state(run.state),
            when(run.scheduled_for, zone),
            took(run),
            run.attempt or None,
            ", ".join(run.tags),
            f"{run.reason} ({run.missed:,} occurrences)" if run.missed > 1 else (run.reason or "")[:100],
        )
        for run in found
    ]
    headings = ["RUN", "JOB OR TASK", "KIND", "QUEUE", "STATE", "SCHEDULED FOR", "TOOK", "ATTEMPT", "TAGS", "REASON"]
    say_table(headings, rows)


def took(run: "Run") -> str | None:
    return span(run.finished_at - run.started_at) if run.started_at and run.finished_at else None


def audit(
    app: "Scheduler",
    job: OneJob = None,
    before: Annotated[int | None, Option(metavar="ID", help="Only those before this entry.")] = None,
    limit: options.Limit = 100,
    as_json: options.Json = False,
) -> None:
    """List who changed what, newest first."""
    found, zone = app.audit(job, limit=limit, before=before), queries(app).settings.tz
    if as_json:
        say_records(found)
    elif not found:
        say("There are no audit entries.")
    else:
        rows = [(e.id, when(e.at, zone), e.actor, e.action, e.job, e.run_id, e.detail) for e in found]
        say_table(["ID", "AT", "ACTOR", "ACTION", "JOB", "RUN", "DETAIL"], rows)


def status(
    app: "Scheduler",
    job: Annotated[str | None, Option(metavar="NAME", help="Judge this job only.")] = None,
    strict: Annotated[bool, Option("--strict", help="Exit 1 on a warning too.")] = False,
    as_json: options.Json = False,
) -> None:
    """Show the instances and any problems and warnings; exit 1 on a problem."""
    from tocsin.model import records
    from tocsin.model.findings import with_advice
    from tocsin.model.queues import served_text

    with suppress(StoreError):  # a store that is down is a finding, but one that does not exist is bad input
        queries(app).check_store()
    health, zone = app.health() if job is None else queries(app).job_health(job), queries(app).settings.tz
    if as_json:
        say_json(records.as_json(health))
    else:
        say(f"Store {queries(app).store_name}, namespace {queries(app).settings.namespace}")
        rows = [
            (
                instance.name,
                instance.host,
                state("live" if instance.live else "gone"),
                ", ".join(role for role in ("plan", "work") if getattr(instance, role)),
                instance.slots,
                served_text(instance.queues),
                when(instance.started_at, zone),
                when(instance.heartbeat_at, zone),
            )
            for instance in health.instances
        ]
        if rows:
            say_table(["PROGRAM", "HOST", "STATE", "ROLES", "SLOTS", "QUEUES", "STARTED", "LAST SEEN"], rows)
        for problem in health.problems:
            say(f"Problem: {with_advice(problem)}")
        for warning in health.warnings:
            say(f"Warning: {warning}")
        if _is_upgrading(app, health):
            say(f"Note: the upgrade of this store is not finished. {UNFINISHED}")
        if health.ok:
            live = counted(sum(instance.live for instance in health.instances), "live instance")
            warned = f" and {counted(len(health.warnings), 'warning')}" if health.warnings else ""
            say(f"Healthy, with {live}{warned}.")
    if not health.ok or (strict and health.warnings):
        raise Exit(FAILURE)


def _is_upgrading(app: "Scheduler", health: "Health") -> bool:
    """No warning, since keeping the way back to 1.0 open is a choice."""
    from tocsin.ops import upgrading

    if all(problem.code != "store_unreachable" for problem in health.problems):
        with suppress(StoreError):
            return not runtime(app).backend.read(upgrading.is_finished)
    return False
