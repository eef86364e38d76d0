"""The project's database as the store."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import parse_qsl

from django.db import DEFAULT_DB_ALIAS, connections

from tocsin.django import test_runner
from tocsin.errors import BadInput
from tocsin.store.framework import Framework, FrameworkTransaction

VENDORS = ("sqlite", "postgresql", "mysql")


def close_broken_connections() -> None:
    """Whatever CONN_HEALTH_CHECKS says, or a restart of the database would cost an attempt for each thread."""
    for connection in connections.all(initialized_only=True):
        if connection.connection is not None and not connection.is_usable():
            connection.close()


class ProjectDatabase(Framework):
    def __init__(self) -> None:
        self.alias = DEFAULT_DB_ALIAS
        # What is wrong with the settings or the declarations. They wait here so that `manage.py check` can list them.
        self.faults: list[str] = []

    def raise_faults(self) -> None:
        """With half its declarations, a program would retire the other jobs."""
        if self.faults:
            raise BadInput("; ".join(self.faults))

    def address(self) -> dict[str, Any]:
        self.raise_faults()
        connection = connections[self.alias]
        given = connection.settings_dict
        name = str(given["NAME"] or "")
        if connection.vendor == "sqlite":
            path, _, query = name.partition("?") if name.startswith("file:") else (name, "", "")
            options = dict(parse_qsl(query), uri="true") if name.startswith("file:") else {}
            return {"drivername": "sqlite", "database": path, "query": options}
        is_plain = re.fullmatch(r"[\w.-]+", given["HOST"]) and re.fullmatch("[0-9]*", port := str(given["PORT"] or ""))
        place = {"host": given["HOST"], "port": int(port) if port else None} if is_plain else {}
        return {"drivername": connection.vendor, "database": name or None, **place}

    def options(self) -> dict[str, Any]:
        connection = connections.create_connection(self.alias)
        options = dict(connection.get_connection_params())
        if role := connection.settings_dict["OPTIONS"].get("assume_role"):
            options["session"] = {"role": role}
        return options

    def transaction(self) -> FrameworkTransaction | None:
        for connection in connections.all(initialized_only=True):
            if connection.alias == self.alias and connection.in_atomic_block:
                connection.validate_no_broken_transaction()
                connection.ensure_connection()
                return FrameworkTransaction(connection.connection, connection.on_commit)
        return None

    @property
    def is_in_transaction(self) -> bool:
        blocks = (block for connection in connections.all(initialized_only=True) for block in connection.atomic_blocks)
        return not all(map(test_runner.is_around_a_test, blocks))

    def check_connections(self) -> None:
        if not self.is_testing:
            close_broken_connections()

    @property
    def is_testing(self) -> bool:
        return test_runner.is_active()

    @contextmanager
    def lend(self) -> Iterator[tuple[Any, bool]]:
        with test_runner.lent(self.alias) as connection:
            yield connection.connection, connection.in_atomic_block
