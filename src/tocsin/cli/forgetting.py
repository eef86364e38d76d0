"""`tocsin forget`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument

from tocsin._util.wording import counted
from tocsin.cli import options
from tocsin.cli.options import who
from tocsin.cli.output import say

if TYPE_CHECKING:
    from tocsin.scheduler import Scheduler


def forget(
    app: "Scheduler",
    host: Annotated[str, Argument(metavar="HOST", help="The host's name, as after the @ of its jobs.")],
    actor: options.Actor = None,
) -> None:
    """Retire the jobs of a host that is gone for good."""
    retired = app.forget(host, actor=who(actor))
    say(f"Forgot the host {host}, and retired {counted(len(retired), 'job')}{':' if retired else '.'}")
    for name in retired:
        say(f"  {name}")
