"""`tocsin show`: all that is known of one run."""

import json
from contextlib import suppress
from textwrap import indent
from typing import TYPE_CHECKING, Any

from tocsin.cli import options
from tocsin.cli.listing import say_runs, took
from tocsin.cli.output import say, say_json, say_table, state, when
from tocsin.cli.steps import say_steps
from tocsin.cli.targets import queries
from tocsin.errors import Conflict, NotFound

if TYPE_CHECKING:
    from tocsin.model.records import Run
    from tocsin.scheduler import Scheduler

LISTED_CHILDREN = 50
PAGE = 500


def show(
    app: "Scheduler",
    what: options.RunOrJob,
    as_json: options.Json = False,
) -> None:
    """Show a run with its steps, errors, output, checkpoint and result."""
    from tocsin.model import records

    run = find_run(app, what)
    steps = app.steps(run)
    if as_json:
        say_json(records.as_json(run) | ({"steps": [*map(records.as_json, steps)]} if steps else {}))
        return
    zone = queries(app).settings.tz
    with suppress(NotFound):  # history outlives a job
        zone = app.get_job(run.job).tz if run.job else zone
    for label, value in _facts(run, zone).items():
        if value not in (None, ""):
            say(f"{label + ':':<15}{_hanging(str(value))}")
    if run.state == "awaiting_input":
        _say_section(
            f"Awaits (tocsin provide {run.id} --question {run.question} NAME=VALUE ...)", _fields(run.fields or {})
        )
    if run.starts and (len(run.starts) > 1 or run.starts[0].outcome != run.state):
        say("\nStarts:")
        say_table(
            ["HOST", "STARTED", "ENDED", "OUTCOME", "REASON"],
            (
                [one.host, when(one.started_at, zone), when(one.ended_at, zone), state(one.outcome), one.reason]
                for one in run.starts
            ),
        )
    if steps:
        say_steps(steps, zone)
    for step in [step for step in steps if step.waits_for and step.error][:1]:
        _say_section(f"Last error of step {step.position}", step.error or "")
    for number, error in enumerate(run.errors, 1):
        _say_section(f"Error {number} of {len(run.errors)}", error)
    if run.output:
        _say_section("Output", run.output)
    if children := app.runs(parent=run, limit=LISTED_CHILDREN + 1):
        if len(children) > LISTED_CHILDREN:
            say(f"\nChildren (the failed and the newest; for all, tocsin runs --parent {run.id}):")
            failed = app.runs(parent=run, state="failed", limit=LISTED_CHILDREN)
            children = [*{child.id: child for child in (*failed, *children)}.values()][:LISTED_CHILDREN]
        else:
            say("\nChildren:")
        say_runs(children, zone)


def find_run(app: "Scheduler", what: str) -> "Run":
    if not (what.isascii() and what.isdigit() and len(what) < 19):
        return _latest_started(app, what)
    try:
        return app.get_run(int(what))
    except NotFound:
        with suppress(NotFound):  # a job may be named with digits
            return _latest_started(app, what)
        raise


def _latest_started(app: "Scheduler", job: str) -> "Run":
    # A backfilled or retried run may be listed far down, so the job's own note of its last run counts too.
    candidates = app.runs(job, state="running", limit=PAGE)
    with suppress(NotFound):
        candidates += filter(None, [app.stats(job).last_run])
    page = app.runs(job, limit=PAGE)
    while page and not any(run.started_at for run in (*page, *candidates)):
        page = app.runs(job, limit=PAGE, before=page[-1])
    started = [run for run in (*candidates, *page) if run.started_at is not None]
    if not started:
        raise Conflict(f"job {job!r} has not started a run yet")
    return max(started, key=lambda run: (run.started_at, run.id))


def _facts(run: "Run", zone: str) -> dict[str, object]:
    from tocsin.model.records import args_were_erased
    from tocsin.model.rows import DEFAULT_QUEUE

    return {
        "Run": f"{run.id} ({run.kind})",
        "Job": run.job,
        "Task": run.task,
        "Queue": None if run.queue == DEFAULT_QUEUE else run.queue,
        "State": run.state,
        "Reason": run.reason,
        "Missed": f"{run.missed:,} occurrences" if run.missed > 1 else None,
        "Scheduled for": when(run.scheduled_for, zone),
        "Enqueued": when(run.enqueued_at, zone) if run.enqueued_at != run.scheduled_for else None,
        "Due": when(run.due_at, zone) if run.due_at != run.scheduled_for else None,
        "Started": when(run.started_at, zone),
        "Finished": when(run.finished_at, zone),
        "Took": took(run),
        "Attempt": run.attempt or None,
        "Progress": run.progress,
        "Host": run.host,
        "Exit code": run.exit_code,
        "Key": run.key,
        "Tags": ", ".join(run.tags),
        "Parent": run.parent and f"run {run.parent}",
        "Arguments": "erased" if args_were_erased(run) else _json(run.args or None),
        "Checkpoint": _json(run.checkpoint),
        "Result": _json(run.result),
    }


def _json(value: object) -> str | None:
    if value is None:
        return None
    line = json.dumps(value, ensure_ascii=False)
    return line if len(line) <= 80 else json.dumps(value, ensure_ascii=False, indent=2)


def _hanging(text: str) -> str:
    return text.replace("\n", "\n" + " " * 15)


def _fields(schema: dict[str, Any]) -> str:
    lines = []
    for name, field in schema.get("properties", {}).items():
        notes = [
            field.get("type"),
            None if name in schema.get("required", ()) else "optional",
            field.get("description"),
        ]
        lines.append(f"{name}: {', '.join(str(note) for note in notes if note) or 'any value'}")
    return "\n".join(lines) or "any values"


def _say_section(title: str, text: str) -> None:
    say(f"\n{title}:\n{indent(text.rstrip(), '  ')}")
