"""A store in the database of a web framework, such as Django, which has connections and transactions of its own."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from sqlalchemy import URL

    from tocsin.store.dialects.server import Options


class FrameworkTransaction(NamedTuple):
    """One that the framework has open, and that calls join unasked."""

    raw: Any  # the driver's connection
    on_commit: Callable[[Callable[[], None]], None]


class Framework(ABC):
    """Given as a scheduler's `store`."""

    @property
    def url(self) -> "URL":
        from sqlalchemy import URL

        return URL.create(**self.address())

    @abstractmethod
    def address(self) -> dict[str, Any]:
        """The parts of a URL. For a server they only name it in messages."""

    @abstractmethod
    def options(self) -> "Options":
        """How the framework's driver connects to a server."""

    @abstractmethod
    def transaction(self) -> FrameworkTransaction | None:
        """The one that is open in this thread, on the store's database."""

    @property
    @abstractmethod
    def is_in_transaction(self) -> bool:
        """Whether this thread has one open on any database, other than the one around a test."""

    @abstractmethod
    def check_connections(self) -> None:
        """Have this thread's broken connections replaced. It has no transaction open."""

    @property
    @abstractmethod
    def is_testing(self) -> bool:
        """Whether its test runner is at work. The store then has no connections but the one from `lend`."""

    @abstractmethod
    def lend(self) -> AbstractContextManager[tuple[Any, bool]]:
        """The test's connection, for this code alone, and whether it is in a transaction."""
