"""The commands that add or change single runs."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from tocsin.cli import options
from tocsin.cli.exits import FAILURE
from tocsin.cli.options import who
from tocsin.cli.output import progress, say, say_json, when
from tocsin.cli.targets import queries
from tocsin.cli.values import Document, Pairs, read_values
from tocsin.errors import NotFound, unknown

if TYPE_CHECKING:
    from tocsin.model.records import Run
    from tocsin.scheduler import Scheduler

Wait = Annotated[bool, Option("--wait", help="Wait for the run to finish, and exit 1 unless it succeeds.")]


def trigger(
    app: "Scheduler",
    job: options.JobName,
    wait: Wait = False,
    as_json: options.Json = False,
    actor: options.Actor = None,
) -> None:
    """Run a job now, on top of its schedule."""
    _report(app, app.run_now(job, actor=who(actor)), as_json, wait)


def enqueue(
    app: "Scheduler",
    task: Annotated[str, Argument(metavar="TASK", help="The task's name.")],
    pairs: Pairs = None,
    document: Document = None,
    at: Annotated[str | None, Option(metavar="T", help="Not before this ISO 8601 time.")] = None,
    delay: Annotated[str | None, Option(metavar="DURATION", help="Not before this has passed.")] = None,
    priority: Annotated[int | None, Option(metavar="N", help="Higher goes first.")] = None,
    key: Annotated[str | None, Option(metavar="TEXT", help="Add nothing while a run with it is unfinished.")] = None,
    wait: Wait = False,
    as_json: options.Json = False,
) -> None:
    """Add one run of a task."""
    schemas = {published.name: published.schema for published in app.tasks()}
    if task not in schemas:  # the run would wait for ever
        raise NotFound(f"{unknown('task', task, schemas)} (a task is known once its program has run on this store)")
    args = read_values(pairs, document, schemas[task])
    _report(app, app.enqueue(task, args, at=at, delay=delay, priority=priority, key=key), as_json, wait)


def cancel(app: "Scheduler", run_id: options.RunId, as_json: options.Json = False, actor: options.Actor = None) -> None:
    """Cancel a run, or tell it to stop if it has started."""
    run = app.cancel(run_id, actor=who(actor))
    _report(app, run, as_json)
    if run.state == "running" and not as_json:
        say("It has been told to stop, and shows as running until it has.")


def retry(
    app: "Scheduler",
    run_id: options.RunId,
    wait: Wait = False,
    as_json: options.Json = False,
    actor: options.Actor = None,
) -> None:
    """Give a failed, cancelled or skipped run fresh attempts."""
    _report(app, app.retry(run_id, actor=who(actor)), as_json, wait)


def provide(
    app: "Scheduler",
    run_id: options.RunId,
    pairs: Pairs = None,
    document: Document = None,
    wait: Wait = False,
    as_json: options.Json = False,
    actor: options.Actor = None,
) -> None:
    """Give a run the input that it awaits."""
    values = read_values(pairs, document, app.get_run(run_id).fields or {})
    _report(app, app.provide(run_id, values, actor=who(actor)), as_json, wait)


def _report(app: "Scheduler", run: "Run", as_json: bool, wait: bool = False) -> None:
    from tocsin.model import records

    if run.state == "pending" and not any(instance.live and instance.work for instance in app.health().instances):
        say("No worker is live, so the run waits for `tocsin run`.", err=True)
    if wait:
        with progress(f"Waiting for run {run.id}"):
            run = app.wait(run)
    if as_json:
        say_json(records.as_json(run))
    else:
        detail = f", due at {when(run.due_at, queries(app).settings.tz)}" if run.state == "pending" else ""
        detail = detail or (f": {run.reason}" if run.reason else "")
        say(f"Run {run.id} of {run.job or run.task}: {run.state}{detail}")
    if wait and run.state != "succeeded":
        raise Exit(FAILURE)
