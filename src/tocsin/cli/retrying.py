"""`tocsin retry` and `tocsin cancel`: of one run, or of all that match."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from tocsin.cli import options
from tocsin.cli import run_filters as only
from tocsin.cli.options import who
from tocsin.cli.output import counted, progress, say, say_json
from tocsin.cli.run_changes import Wait, report

if TYPE_CHECKING:
    from tocsin.scheduler import Scheduler

DryRun = Annotated[bool, Option("--dry-run", help="Count the runs, and change nothing.")]


def retry(
    app: "Scheduler",
    run_id: options.RunId,
    wait: Wait = False,
    as_json: options.Json = False,
    actor: options.Actor = None,
) -> None:
    """Give a failed, cancelled or skipped run fresh attempts."""
    report(app, app.retry(run_id, actor=who(actor)), as_json, wait)


def cancel(app: "Scheduler", run_id: options.RunId, as_json: options.Json = False, actor: options.Actor = None) -> None:
    """Cancel a run, or tell it to stop if it has started."""
    run = app.cancel(run_id, actor=who(actor))
    report(app, run, as_json)
    if run.state == "running" and not as_json:
        say("It has been told to stop, and shows as running until it has.")


def retry_many(
    app: "Scheduler",
    job: only.Job = None,
    task: only.Task = None,
    state: only.State = None,
    queue: only.Queue = None,
    tag: only.Tag = None,
    key: only.Key = None,
    host: only.Host = None,
    since: only.Since = None,
    until: only.Until = None,
    search: only.Search = None,
    parent: only.Parent = None,
    dry_run: DryRun = False,
    as_json: options.Json = False,
    actor: options.Actor = None,
) -> None:
    """Retry every run that matches the filters and can be retried."""
    filters: dict[str, Any] = {"job": job, "task": task, "state": state, "queue": queue, "tag": tag, "key": key}
    filters |= {"host": host, "since": since, "until": until, "search": search, "parent": parent}
    _change_many(app.retry_many, ("retry", "Retried"), filters, dry_run, as_json, actor)


def cancel_many(
    app: "Scheduler",
    job: only.Job = None,
    task: only.Task = None,
    state: only.State = None,
    queue: only.Queue = None,
    tag: only.Tag = None,
    key: only.Key = None,
    host: only.Host = None,
    since: only.Since = None,
    until: only.Until = None,
    search: only.Search = None,
    parent: only.Parent = None,
    dry_run: DryRun = False,
    as_json: options.Json = False,
    actor: options.Actor = None,
) -> None:
    """Cancel every unfinished run that matches the filters."""
    filters: dict[str, Any] = {"job": job, "task": task, "state": state, "queue": queue, "tag": tag, "key": key}
    filters |= {"host": host, "since": since, "until": until, "search": search, "parent": parent}
    _change_many(app.cancel_many, ("cancel", "Cancelled"), filters, dry_run, as_json, actor)


def _change_many(
    call: Callable[..., int],
    verb: tuple[str, str],
    filters: dict[str, Any],
    dry_run: bool,
    as_json: bool,
    actor: str | None,
) -> None:
    with progress("Counting runs" if dry_run else "Changing runs"):
        count = call(dry_run=dry_run, actor=who(actor), **filters)
    if as_json:
        say_json({"count": count})
    else:
        say(f"{f'Would {verb[0]}' if dry_run else verb[1]} {counted(count, 'run')}.")
