"""`tocsin import`."""

import sys
from typing import Annotated

from typer import Argument, Exit

from tocsin.cli import options
from tocsin.cli.exits import BAD_INPUT
from tocsin.cli.output import say


def import_crontab(
    crontab: Annotated[str, Argument(metavar="CRONTAB", help="The file, or - for standard input.")],
    system: options.System = False,
    tz: options.Zone = None,
) -> None:
    """Print TOML that runs a crontab's jobs under the same names."""
    import tomli_w

    from tocsin.config.crontab import crontab_zone
    from tocsin.config.document import entries_of
    from tocsin.config.sources import Source
    from tocsin.model.settings import read_settings

    settings = read_settings({"tz": tz})
    document = Source("/dev/stdin" if crontab == "-" else crontab, "system" if system else "crontab").read()
    # Each job names its zone, so that the output means the same on any host and can be appended to another file.
    jobs = {
        entry.name: {"schedule": None, "tz": entry.table.get("tz") or crontab_zone(settings)} | entry.table
        for entry in entries_of([document])
    }
    sys.stdout.buffer.write(tomli_w.dumps({"jobs": jobs} if jobs else {}).encode())
    sys.stdout.flush()
    for warning in document.warnings:
        say(f"Warning: {warning}", err=True)
    for problem in document.problems:
        say(f"Error: {problem}", err=True)
    if document.problems:
        raise Exit(BAD_INPUT)
