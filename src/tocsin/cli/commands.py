"""The list of commands, and what becomes of their errors."""

from typing import Annotated, Any

from typer import BadParameter, Exit, Option, Typer
from typer.core import TyperGroup

from tocsin.cli import (
    dumping,
    editing,
    explaining,
    forgetting,
    importing,
    job_changes,
    listing,
    mcp,
    migrating,
    pausing,
    retrying,
    run_changes,
    run_logs,
    running,
    showing,
    steps,
    web,
)
from tocsin.cli.completing import with_names
from tocsin.cli.exits import exit_code
from tocsin.cli.output import say
from tocsin.cli.targets import on_store
from tocsin.errors import TocsinError

_UsageError: Any = BadParameter.__base__  # Click's, or that of Typer's own copy of Click


class _Commands(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta["arguments"] = list(args)  # `run --processes` hands them to its children
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except TocsinError as error:
            say(f"Error: {error}", err=True)
            raise Exit(exit_code(error)) from None
        except _UsageError as error:  # which may quote what was typed
            command = " ".join(filter(None, [ctx.command_path, ctx.invoked_subcommand]))
            say(f"Error: {error.format_message()}\nSee `{command} --help`.", err=True)
            raise Exit(error.exit_code) from None


cli = Typer(
    cls=_Commands,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)


def _say_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"tocsin {version('tocsin')}")
        raise Exit


@cli.callback()
def _root(
    version: Annotated[
        bool, Option("--version", callback=_say_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """A durable job scheduler: one run per occurrence, on time, through crashes."""


cli.command("run")(running.run)
cli.command("check")(explaining.check)
cli.command("next")(explaining.next_times)
cli.command("import")(importing.import_crontab)
for command in (
    listing.jobs,
    listing.runs,
    showing.show,
    run_logs.logs,
    listing.status,
    run_changes.trigger,
    run_changes.enqueue,
    pausing.pause,
    pausing.resume,
    forgetting.forget,
    editing.edit,
    editing.reset,
    retrying.cancel,
    retrying.retry,
    run_changes.dismiss,
    job_changes.backfill,
    run_changes.provide,
    steps.send,
    job_changes.approve,
    job_changes.reject,
    listing.audit,
):
    cli.command()(with_names(on_store(command)))
cli.command()(migrating.migrate)
cli.command()(dumping.dump)
cli.command()(dumping.restore)
cli.command()(on_store(web.web))
cli.command()(mcp.mcp)
