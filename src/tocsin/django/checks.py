"""What `manage.py check` says of Tocsin."""

from collections.abc import Iterator
from typing import Any

from django.core.checks import CheckMessage, Error, Warning
from django.core.management import get_commands
from django.db import connections

from tocsin.django.command_task import Command
from tocsin.django.scheduler import app, database
from tocsin.errors import TocsinError, unknown
from tocsin.scheduler import files
from tocsin.scheduler.base import runtime_of


def check_project(**_: Any) -> list[CheckMessage]:
    return [*_declarations(), *_database()]


def _declarations() -> Iterator[CheckMessage]:
    faults = database.faults
    try:
        faults = faults or files.problems(app)
    except TocsinError as error:
        faults = [str(error)]
    yield from (Error(fault, id="tocsin.E001") for fault in faults)
    for name, task in runtime_of(app).declarations.registry.tasks.items():
        if isinstance(task.function, Command) and task.function.command not in get_commands():
            yield Error(f"task {name!r}: {unknown('command', task.function.command, get_commands())}", id="tocsin.E002")


def _database() -> Iterator[CheckMessage]:
    connection = connections[database.alias]
    options, where = connection.settings_dict["OPTIONS"], f"DATABASES[{database.alias!r}]['OPTIONS']"
    if connection.vendor == "sqlite" and str(options.get("transaction_mode")).upper() not in ("IMMEDIATE", "EXCLUSIVE"):
        yield Warning(
            'Beside a worker, a transaction that reads before it writes fails at once with "database is locked".',
            hint=f"Set 'transaction_mode': 'IMMEDIATE' in {where}.",
            id="tocsin.W001",
        )
    if (
        connection.vendor == "mysql"
        and str(options.get("isolation_level", "read committed")).lower() != "read committed"
    ):
        yield Warning(
            "A call inside atomic() may not see what workers have committed, and may deadlock with them.",
            hint=f"Set 'isolation_level': 'read committed' in {where}.",
            id="tocsin.W002",
        )
