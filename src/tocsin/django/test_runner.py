"""Under Django's test runner and pytest-django, the store and the handlers take turns on the test's connections.

No other connection would see what a `TestCase` has written, or be rolled back with it.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper

from tocsin._util.aio import running_loop
from tocsin.handlers.context import current_attempt

_of_tests: dict[str, BaseDatabaseWrapper] = {}  # by alias: the connections of the thread that set Django up
_statements = threading.RLock()  # between the threads of one coroutine handler


class _Turn:
    """A re-entrant lock that belongs to an attempt, in whichever thread that goes on, or else to a thread."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._holders: list[object] = []  # one holder, once for each entry

    def __enter__(self) -> None:
        holder = current_attempt.get(None) or threading.current_thread()
        with self._changed:
            self._changed.wait_for(lambda: not self._holders or self._holders[0] is holder)
            self._holders.append(holder)

    def __exit__(self, *error: object) -> None:
        with self._changed:
            self._holders.pop()
            self._changed.notify_all()


_turn = _Turn()


def is_active() -> bool:
    """Both runners call `setup_test_environment`, which leaves no public sign."""
    return hasattr(getattr(sys.modules.get("django.test.utils"), "_TestState", None), "saved_data")


def is_around_a_test(atomic: object) -> bool:
    return bool(getattr(atomic, "_from_testcase", False))


def note_connections() -> None:
    """A thread cannot look up those of another later. This connects none."""
    for alias in connections:
        with suppress(ImproperlyConfigured):  # the driver of a database that this process never uses
            _of_tests[alias] = connections[alias]


@contextmanager
def lent(alias: str) -> Iterator[BaseDatabaseWrapper]:
    """For the store. A live server's thread keeps to its own connection while that has a transaction open."""
    own = [each for each in connections.all(initialized_only=True) if each.alias == alias and each.in_atomic_block]
    connection = own[0] if own else _of_tests[alias]
    with _turn, _statements, _from_any_thread(connection):
        if connection.connection is None or running_loop() is None:
            connection.cursor().close()  # raises in a test that may not use this database
        yield connection


@contextmanager
def handlers_turn() -> Iterator[None]:
    """In the thread that makes a handler's queries."""
    with _turn, ExitStack() as stack:
        for alias, connection in _of_tests.items():
            stack.enter_context(_from_any_thread(connection))
            stack.callback(connections.__setitem__, alias, connections[alias])
            connections[alias] = connection
        yield


def tests_take_turns() -> Iterator[None]:
    """A setup, since beside a started scheduler the test itself goes on making queries."""

    def in_turn(execute: Callable[..., object], *arguments: Any) -> object:
        with _turn, _statements:
            return execute(*arguments)

    with ExitStack() as stack:
        for connection in _of_tests.values() if is_active() else ():
            stack.enter_context(connection.execute_wrapper(in_turn))
        yield


@contextmanager
def _from_any_thread(connection: BaseDatabaseWrapper) -> Iterator[None]:
    connection.inc_thread_sharing()
    try:
        yield
    finally:
        connection.dec_thread_sharing()
