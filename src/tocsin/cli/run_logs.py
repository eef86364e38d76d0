"""`tocsin logs`."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from tocsin.cli import options
from tocsin.cli.output import say
from tocsin.cli.showing import find_run

if TYPE_CHECKING:
    from tocsin.scheduler import Scheduler


def logs(
    app: "Scheduler",
    what: options.RunOrJob,
    attempt: Annotated[int | None, Option(min=1, metavar="N", help="Only this attempt's.")] = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on printing until the run has finished.")] = False,
) -> None:
    """Print a run's log: a command's output, or what a handler logged."""
    run, last = find_run(app, what), ""
    for text in app.logs(run, attempt, follow=True) if follow else [app.logs(run, attempt)]:
        say(text, end="")
        last = text or last
    if not last:
        whose = f"run {run.id}" if attempt is None else f"attempt {attempt} of run {run.id}"
        say(f"There is no log of {whose}. A handler's is kept only with the option `logs`.", err=True)
    elif not last.endswith("\n"):
        say()
