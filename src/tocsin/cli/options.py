"""The arguments and options that several commands share."""

import getpass
from datetime import datetime, timedelta
from typing import Annotated

from typer import Argument, Option

from tocsin._util.times import parse_datetime, parse_duration
from tocsin.errors import BadInput

Targets = Annotated[
    list[str] | None,
    Argument(
        metavar="TARGET...",
        help="jobs.py, package.module:app, a .toml file or a crontab. Default: TOCSIN_APP, then ./tocsin.toml.",
    ),
]
Store = Annotated[
    str | None,
    Option(
        "--store",
        metavar="URL",
        help="The database. Default: the target's, TOCSIN_STORE, then sqlite:///tocsin.db.",
    ),
]
Namespace = Annotated[
    str | None,
    Option("--namespace", metavar="NAME", help="The namespace within the database."),
]
AppTarget = Annotated[
    str | None,
    Option(
        "--app",
        metavar="TARGET",
        help="Use this target's store. Default: TOCSIN_APP, then ./tocsin.toml.",
    ),
]
Zone = Annotated[str | None, Option("--tz", metavar="ZONE", help="The time zone of schedules that name none.")]
System = Annotated[bool, Option("--system", help="Crontabs have a user column, as /etc/crontab has.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Limit = Annotated[int, Option("--limit", "-n", min=1, metavar="N", help="List at most this many.")]
Actor = Annotated[
    str | None, Option("--actor", metavar="NAME", help="Who the audit trail names. Default: your user name.")
]
For = Annotated[str | None, Option("--for", metavar="DURATION", help="End by itself after this long.")]
Until = Annotated[str | None, Option("--until", metavar="T", help="End by itself at this ISO 8601 time.")]
Reason = Annotated[str | None, Option("--reason", metavar="TEXT", help="Why, for whoever sees it next.")]
JobName = Annotated[str, Argument(metavar="JOB", help="The job's name.")]
RunId = Annotated[int, Argument(metavar="RUN_ID", help="The run's id.")]
RunOrJob = Annotated[str, Argument(metavar="RUN_ID|JOB", help="A run, or a job for its latest started run.")]


def who(actor: str | None) -> str:
    """The actor of a change."""
    try:
        return actor or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "cli"


def end(lasts: str | None, until: str | None) -> timedelta | datetime | None:
    """From `--for` and `--until`."""
    if lasts is not None and until is not None:
        raise BadInput("give --for or --until, not both")
    if lasts is not None:
        return parse_duration(lasts, "--for")
    return None if until is None else parse_datetime(until, "--until")
