"""`tocsin retry` and `tocsin cancel`: of one run, or of all that match."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from tocsin._util.wording import counted
from tocsin.cli import options
from tocsin.cli import run_filters as only
from tocsin.cli.options import who
from tocsin.cli.output import progress, say, say_json
from tocsin.cli.run_changes import Wait, report
from tocsin.errors import BadInput

if TYPE_CHECKING:
    from tocsin.scheduler import Scheduler

OneRun = Annotated[int | None, Argument(metavar="[RUN_ID]", help="The run's id. Or give filters, for all that match.")]
DryRun = Annotated[bool, Option("--dry-run", help="With filters: count the runs, and change nothing.")]


def retry(
    app: "Scheduler",
    run_id: OneRun = None,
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
    from_step: Annotated[
        str | None, Option(metavar="NAME|POSITION", help="Discard this step and all later ones, to run them again.")
    ] = None,
    wait: Wait = False,
    as_json: options.Json = False,
    actor: options.Actor = None,
) -> None:
    """Give failed, cancelled or skipped runs fresh attempts."""
    filters = {"job": job, "task": task, "state": state, "queue": queue, "tag": tag, "key": key, "host": host}
    filters = _chosen(run_id, dry_run, **filters, since=since, until=until, search=search, parent=parent)
    if run_id is not None:
        report(app, app.retry(run_id, from_step, actor=who(actor)), as_json, wait)
    elif wait or from_step is not None:
        raise BadInput(f"{'--wait' if wait else '--from-step'} goes with one run's id")
    else:
        _change_many(app.retry_many, ("retry", "Retried"), filters, dry_run, as_json, actor)


def cancel(
    app: "Scheduler",
    run_id: OneRun = None,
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
    """Cancel runs. One that is going is told to stop."""
    filters = {"job": job, "task": task, "state": state, "queue": queue, "tag": tag, "key": key, "host": host}
    filters = _chosen(run_id, dry_run, **filters, since=since, until=until, search=search, parent=parent)
    if run_id is None:
        _change_many(app.cancel_many, ("cancel", "Cancelled"), filters, dry_run, as_json, actor)
        return
    run = app.cancel(run_id, actor=who(actor))
    report(app, run, as_json)
    if run.state == "running" and not as_json:
        say("It has been told to stop, and shows as running until it has.")


def _chosen(run_id: int | None, dry_run: bool, **filters: object) -> dict[str, Any]:
    given = {name: value for name, value in filters.items() if value is not None}
    if (run_id is None) != bool(given):
        raise BadInput("give either a RUN_ID or filters, such as --task NAME --state STATE")
    if dry_run and not given:
        raise BadInput("--dry-run goes with filters, not with a RUN_ID")
    return given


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
