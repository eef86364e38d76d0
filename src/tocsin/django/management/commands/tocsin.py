"""`manage.py tocsin …`: every command, on the project's scheduler."""

import os
import sys
from argparse import REMAINDER, ArgumentParser
from contextlib import redirect_stderr, redirect_stdout
from typing import Annotated, Any

from django.core.management import BaseCommand
from typer import Exit, Option, Typer
from typer.main import get_command

from tocsin.cli import cli
from tocsin.cli.exits import FAILURE
from tocsin.cli.output import say
from tocsin.django.beat import import_rows
from tocsin.errors import BadInput

TARGET = "tocsin.django.project"
_TAKE_TARGETS = ("run", "check", "mcp")
_own = Typer(add_completion=False, rich_markup_mode=None)


@_own.command("import-beat")
def import_beat(dry_run: Annotated[bool, Option("--dry-run", help="Say what it would do.")] = False) -> None:
    """Turn django-celery-beat's periodic tasks into jobs."""
    outcomes = import_rows(dry_run=dry_run)
    for name, outcome in outcomes:
        if isinstance(outcome, BadInput):
            say(f"Error: {name} cannot be imported: {outcome}", err=True)
        elif isinstance(outcome, str):
            say(f"{name} is left out: {outcome}")
        else:
            words = outcome.schedule.describe() if outcome.schedule else ""
            say(f"{name}: {words}, task {outcome.task}" + ", disabled" * (outcome.state == "disabled"))
    count = sum(not isinstance(outcome, str | BadInput) for _, outcome in outcomes)
    say(f"{count} of {len(outcomes)} {'would be' if dry_run else 'were'} imported.")
    if any(isinstance(outcome, BadInput) for _, outcome in outcomes):
        raise Exit(FAILURE)


class Command(BaseCommand):
    help = "Runs a command of Tocsin, such as run, jobs or status."
    _typed: list[str] | None = None

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("args", nargs=REMAINDER)

    def run_from_argv(self, argv: list[str]) -> None:
        """All but a few options are Tocsin's, `--help` among them. Django has acted on the first two already."""
        parser = ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--settings")
        parser.add_argument("--pythonpath")
        parser.add_argument("--skip-checks", action="store_true")
        djangos, self._typed = parser.parse_known_args(argv[2:])
        # A supervised process does not start through manage.py, which is what puts the project on the path.
        folders = [*sys.path[: 2 if djangos.pythonpath else 1], os.environ.get("PYTHONPATH")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
        super().run_from_argv([*argv[:2], *["--skip-checks"] * djangos.skip_checks])

    def handle(self, *args: str, **options: Any) -> None:
        arguments = [*args] if self._typed is None else self._typed
        if arguments and arguments[0] in _TAKE_TARGETS:
            arguments.insert(1, TARGET)
        commands: Any = get_command(cli)
        commands.add_command(get_command(_own))
        earlier, os.environ["TOCSIN_APP"] = os.environ.get("TOCSIN_APP", ""), TARGET
        try:
            with (
                redirect_stdout(options.get("stdout") or sys.stdout),
                redirect_stderr(options.get("stderr") or sys.stderr),
            ):
                commands(arguments, prog_name="manage.py tocsin")
        except SystemExit as end:
            if end.code:
                raise
        finally:
            os.environ["TOCSIN_APP"] = earlier
