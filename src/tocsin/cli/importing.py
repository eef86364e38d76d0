"""`tocsin import`."""

import sys
from typing import Annotated

from typer import Argument, Exit

from tocsin.cli import options
from tocsin.cli.exits import BAD_INPUT
from tocsin.cli.output import say


def import_crontab(
    crontab: Annotated[list[str], Argument(metavar="CRONTAB", help="Files or folders, or - for standard input.")],
    system: options.System = False,
    tz: options.Zone = None,
) -> None:
    """Print TOML that runs the jobs of crontabs under the same names."""
    import tomli_w

    from tocsin.config.crontab import crontab_zone
    from tocsin.config.document import entries_of
    from tocsin.config.folder import crontab_source
    from tocsin.model.settings import read_settings

    settings = read_settings({"tz": tz})
    sources = (crontab_source("/dev/stdin" if name == "-" else name, system=system) for name in crontab)
    documents = [source.read() for source in {source.path.resolve(): source for source in sources}.values()]
    problems = [problem for document in documents for problem in document.problems]
    # Each job names its zone, so that the output means the same on any host and can be appended to another file.
    jobs: dict[str, object] = {}
    for entry in entries_of(documents):
        if entry.name in jobs:
            problems.append(f"{entry.place}: the name {entry.name!r} is taken by a job")
        else:
            jobs[entry.name] = {"schedule": None, "tz": entry.table.get("tz") or crontab_zone(settings)} | entry.table
    sys.stdout.buffer.write(tomli_w.dumps({"jobs": jobs} if jobs else {}).encode())
    sys.stdout.flush()
    for warning in (warning for document in documents for warning in document.warnings):
        say(f"Warning: {warning}", err=True)
    for problem in problems:
        say(f"Error: {problem}", err=True)
    if problems:
        raise Exit(BAD_INPUT)
