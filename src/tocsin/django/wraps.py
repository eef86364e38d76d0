"""Looks after the ORM's connections around each attempt, as Django does around a request."""

import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import close_old_connections, connections, reset_queries

from tocsin._util.aio import running_loop
from tocsin.django import test_runner
from tocsin.django.database import close_broken_connections
from tocsin.handlers.scope import around_blocking


def around_function() -> Iterator[None]:
    if running_loop():  # a coroutine makes its queries in another thread
        yield
        return
    with test_runner.handlers_turn() if test_runner.is_active() else _kept_connections():
        yield


async def around_coroutine() -> AsyncIterator[None]:
    """Its queries get a thread of their own, as a request's do. That thread ends, so no connection can be kept."""
    async with ThreadSensitiveContext():
        stack = ExitStack()
        try:
            if test_runner.is_active():
                around_blocking.set(partial(_one_at_a_time, threading.Lock()))
                await sync_to_async(stack.enter_context)(test_runner.handlers_turn())
            else:
                around_blocking.set(_kept_connections)
                stack.callback(connections.close_all)
            yield
        finally:
            await sync_to_async(stack.close)()


@contextmanager
def _one_at_a_time(lock: threading.Lock) -> Iterator[None]:
    """In a test, a coroutine's blocking steps share one connection, on which their `atomic()` blocks must not cross."""
    with lock, test_runner.handlers_turn():
        yield


@contextmanager
def _kept_connections() -> Iterator[None]:
    reset_queries()
    close_broken_connections()
    close_old_connections()
    try:
        yield
    finally:
        close_old_connections()
