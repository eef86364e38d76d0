"""The further hooks of a database that is reached over a connection."""

import re
from abc import abstractmethod
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from sqlalchemy import URL, Connection

from tocsin.errors import BadInput, short_repr, unknown
from tocsin.store.dialects.base import Dialect

Options = dict[str, Any]

# What hosts and other libraries put into URLs for their own pools and caches.
_OF_OTHERS = {"async_fallback", "prepared_statement_cache_size", "statement_cache_size", "connection_limit"}
_OF_OTHERS |= {"pool_timeout", "reconnect", "supa"}
_SECURITY = re.compile("ssl|tls|gss|krb|auth|cert")
_FLAGS = dict.fromkeys(("true", "1", "yes", "on"), True) | dict.fromkeys(("false", "0", "no", "off"), False)


class Place(NamedTuple):
    """Where a connection's statements go."""

    database: str | None
    table: int | None  # which schema's queue, where there are schemas
    server: str | None  # none for a replica or a member of a cluster, which may stand for another

    def matches(self, other: "Place") -> bool:
        return self[:2] == other[:2] and (self.server == other.server or None in (self.server, other.server))


class Server(Dialect):
    waiting_methods: tuple[str, ...]  # those of our driver's connection that wait for the server

    @staticmethod
    @abstractmethod
    def read_options(given: Options, *, strict: bool) -> Options:
        """Options as hosts and other drivers spell them, for `connect`. `strict` is as in `keep_known`."""

    @staticmethod
    @abstractmethod
    def defaults(options: Options, timeout: int) -> Options:
        """The arguments that our driver gets unless the user says otherwise."""

    @staticmethod
    @abstractmethod
    def connect(options: Options, timeout: int) -> Any: ...

    @staticmethod
    @abstractmethod
    def describe(raw: Any, native: Any, arguments: Options) -> Options | None:
        """For `read_options`: how a connection of any driver was made. None if its TLS settings are hidden.

        `native` is the driver's own object behind `raw`. `arguments` is empty if a `creator` or a hook made it.
        """

    @staticmethod
    def find_tables_by_url(url: URL, options: Options, timeout: int) -> Options:
        """The changes to an engine's options that lead to the tables, if they are only where its URL alone leads."""
        return {}

    @abstractmethod
    def adopt(self, raw: Any) -> None:
        """Make a connection that a user's engine has made speak UTF-8."""

    @abstractmethod
    def fileno(self, raw: Any) -> int: ...

    @abstractmethod
    def busy_sessions(self, raw: Any) -> dict[int, float]:
        """The other sessions that are working on a statement, and for how many seconds."""

    @abstractmethod
    def place(self, conn: Connection) -> Place: ...

    def carrying_any_text(self, conn: Connection) -> AbstractContextManager[object]:
        """Around our statements on a caller's connection, whose character set may be too narrow."""
        return nullcontext()

    def report_stale_snapshot(self, conn: Connection) -> None:
        """A row that the caller's snapshot cannot see is in the way: raise the error that makes callers retry."""


def keep_known(options: Options, known: Collection[str], *, strict: bool) -> Options:
    """A URL may have no unknown option. An engine may have those of its own driver, unless security depends on them."""
    for name, value in options.items():
        if strict and isinstance(value, tuple):
            raise BadInput(f"bad store URL: it has the option {name!r} twice")
        if name not in known and name not in _OF_OTHERS:
            if strict:
                raise BadInput(f"bad store URL: {unknown('option', name, known)}")
            if value and _SECURITY.search(name):
                raise BadInput(f"bad store: Tocsin cannot keep the engine's setting {name!r}, so give it a URL instead")
    return {name: value for name, value in options.items() if name in known and value is not None}


def as_flag(value: object) -> bool | None:
    return _FLAGS.get(str(value).lower())


def flag(name: str, value: object) -> bool:
    if (meaning := as_flag(value)) is None:
        raise BadInput(f"bad store option {name}={short_repr(value)}: give true or false")
    return meaning
