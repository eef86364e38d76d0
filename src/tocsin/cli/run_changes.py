"""The commands that add or change single runs."""

import json
import time
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from tocsin._util.outages import Poller
from tocsin.cli import options
from tocsin.cli.exits import FAILURE
from tocsin.cli.options import who
from tocsin.cli.output import progress, say, say_json, when
from tocsin.cli.targets import queries
from tocsin.cli.values import Document, Pairs, read_values
from tocsin.errors import BadInput, NotFound, short_repr, unknown

if TYPE_CHECKING:
    from tocsin.model.records import Run
    from tocsin.scheduler import Scheduler

POLL_SECONDS = 0.1

Wait = Annotated[bool, Option("--wait", help="Wait for the run to finish, and exit 1 unless it succeeds.")]


def trigger(
    app: "Scheduler",
    job: options.JobName,
    pairs: Pairs = None,
    document: Document = None,
    wait: Wait = False,
    as_json: options.Json = False,
    actor: options.Actor = None,
) -> None:
    """Run a job now, on top of its schedule. NAME=VALUE changes an argument for this run."""
    args = read_values(pairs, document, queries(app).schema_of_job(job))
    report(app, app.run_now(job, args=args, actor=who(actor)), as_json, wait)


def enqueue(
    app: "Scheduler",
    task: Annotated[str, Argument(metavar="TASK", help="The task's name.")],
    pairs: Pairs = None,
    document: Document = None,
    at: Annotated[str | None, Option(metavar="T", help="Not before this ISO 8601 time.")] = None,
    delay: Annotated[str | None, Option(metavar="DURATION", help="Not before this has passed.")] = None,
    priority: Annotated[int | None, Option(metavar="N", help="Higher goes first.")] = None,
    key: Annotated[str | None, Option(metavar="TEXT", help="Add nothing while a run with it is unfinished.")] = None,
    queue: Annotated[str | None, Option(metavar="NAME", help="In place of the task's queue.")] = None,
    timeout: Annotated[str | None, Option(metavar="DURATION", help="In place of the task's timeout.")] = None,
    attempts: Annotated[
        str | None, Option("--retry", metavar="N|JSON", help='Attempts, or an object such as {"attempts": 5}.')
    ] = None,
    expires: Annotated[str | None, Option(metavar="DURATION|T", help="Skip it unless it has started by then.")] = None,
    tags: Annotated[list[str] | None, Option("--tag", metavar="TEXT", help="To find it by. Repeatable.")] = None,
    debounce: Annotated[
        str | None, Option(metavar="DURATION", help="With --key: run the last call once none has come for this long.")
    ] = None,
    max_wait: Annotated[str | None, Option(metavar="DURATION", help="The longest that --debounce puts it off.")] = None,
    wait: Wait = False,
    as_json: options.Json = False,
    actor: options.Actor = None,
) -> None:
    """Add one run of a task."""
    schemas = {published.name: published.schema for published in app.tasks()}
    if task not in schemas:  # the run would wait for ever
        raise NotFound(f"{unknown('task', task, schemas)} (a task is known once its program has run on this store)")
    args = read_values(pairs, document, schemas[task])
    given: dict[str, Any] = {"at": at, "delay": delay, "priority": priority, "key": key, "queue": queue}
    given |= {"timeout": timeout, "retry": _read_retry(attempts), "expires": expires, "tags": tags or None}
    report(app, app.enqueue(task, args, debounce=debounce, max_wait=max_wait, actor=who(actor), **given), as_json, wait)


def _read_retry(text: str | None) -> object:
    try:
        return None if text is None else json.loads(text)
    except (ValueError, RecursionError):
        advice = 'give a number of attempts, or a JSON object such as {"attempts": 5, "delay": "1m"}'
        raise BadInput(f"bad --retry {short_repr(text)}: {advice}") from None


def dismiss(
    app: "Scheduler", run_id: options.RunId, as_json: options.Json = False, actor: options.Actor = None
) -> None:
    """End the warning about a failed or dropped run, and the earlier ones of its job or task."""
    report(app, app.dismiss(run_id, actor=who(actor)), as_json)


def provide(
    app: "Scheduler",
    run_id: options.RunId,
    pairs: Pairs = None,
    document: Document = None,
    question: Annotated[
        str | None, Option(metavar="ID", help="As `tocsin show` gives it. Refuses if that is no longer what is asked.")
    ] = None,
    wait: Wait = False,
    as_json: options.Json = False,
    actor: options.Actor = None,
) -> None:
    """Give a run the input that it awaits."""
    run = app.get_run(run_id)
    values = read_values(pairs, document, run.fields or {})
    report(app, app.provide(run_id, values, question=question or run.question, actor=who(actor)), as_json, wait)


def _say_what_holds_it_up(app: "Scheduler", run: "Run") -> None:
    from tocsin.model.queues import slots_for

    workers = [instance for instance in queries(app).instances() if instance.live and instance.work]
    if not workers:
        say("No worker is live, so the run waits for `tocsin run`.", err=True)
    elif not any(slots_for(worker.queues, run.queue) for worker in workers):
        say(f"No live worker serves the queue {run.queue}, so the run waits for one.", err=True)
    for kind, name in queries(app).holds():
        if (kind, name) in (("queue", run.queue), ("task", run.task)):
            say(f"The {kind} {name} is paused, so the run waits for `tocsin resume --{kind}`.", err=True)
        elif kind == "store":
            say("The store was restored from a dump, so the run waits for `tocsin resume --all`.", err=True)


def report(app: "Scheduler", run: "Run", as_json: bool, wait: bool = False) -> None:
    from tocsin.model import records
    from tocsin.model.rows import FINISHED

    if run.state == "pending":
        _say_what_holds_it_up(app, run)
    if wait:
        with progress(f"Waiting for run {run.id}"):
            poller = Poller()
            while (run := poller.poll(partial(app.get_run, run), run)).state not in FINISHED:
                time.sleep(POLL_SECONDS)
    if as_json:
        say_json(records.as_json(run))
    else:
        detail = f", due at {when(run.due_at, queries(app).settings.tz)}" if run.state == "pending" else ""
        detail = detail or (f": {run.reason}" if run.reason else "")
        say(f"Run {run.id} of {run.job or run.task}: {run.state}{detail}")
    if wait and run.state != "succeeded":
        raise Exit(FAILURE)
