"""The one implementation of `await call.aio(…)`."""

import asyncio
import contextvars
import os
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import cache, update_wrapper
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from tocsin._util.threads import ThreadPool

P = ParamSpec("P")
R = TypeVar("R")
MAX_THREADS = 32

# In a thread that makes a call for a coroutine: that coroutine's loop.
awaiting_loop: contextvars.ContextVar[asyncio.AbstractEventLoop | None] = contextvars.ContextVar(
    "tocsin_loop", default=None
)


@cache
def _pool(_process_id: int) -> ThreadPool:
    # Not the loop's own executor, which the application needs for its own work.
    return ThreadPool("tocsin-call", MAX_THREADS)


async def in_thread(work: Callable[[], R], pool: ThreadPool | None = None) -> R:
    loop = asyncio.get_running_loop()
    outcome: Future[R] = Future()
    waiting = asyncio.wrap_future(outcome)
    context = contextvars.copy_context()
    context.run(awaiting_loop.set, loop)

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(context.run(work))
            except BaseException as error:
                outcome.set_exception(error)

    (pool or _pool(os.getpid())).submit([run])
    return await waiting


async def through(connection: Any, work: Callable[[Any], R]) -> R:
    """Run `work(connection)`, where an async connection or session stands in as its blocking twin."""
    if type(connection).__name__ == "async_scoped_session":  # by name: importing it needs greenlet
        connection = connection()
    if hasattr(connection, "run_sync"):
        result: R = await connection.run_sync(work)
        return result
    return await in_thread(lambda: work(connection))


class Call(Generic[P, R]):
    """A blocking call with an awaitable form."""

    def __init__(self, function: Callable[P, R], coroutine: Callable[..., Awaitable[R]] | None = None) -> None:
        self.__wrapped__ = function
        self._coroutine = coroutine
        self.__doc__ = function.__doc__

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.__wrapped__(*args, **kwargs)

    async def aio(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        function: Callable[..., R] = self.__wrapped__
        if self._coroutine is not None:
            return await self._coroutine(*args, **kwargs)
        if kwargs.get("connection") is None:
            return await in_thread(lambda: function(*args, **kwargs))
        return await through(kwargs["connection"], lambda joined: function(*args, **kwargs | {"connection": joined}))


class awaitable(Generic[P, R]):
    """Decorates a method that touches the store."""

    def __init__(self, method: Callable[Concatenate[Any, P], R]) -> None:
        self._method = method
        self.coroutine: Callable[..., Awaitable[R]] | None = None  # for a call that would hold a thread for long
        update_wrapper(self, method)  # type: ignore[arg-type]

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> Call[P, R]: ...
    def __get__(self, instance: object, owner: type) -> Self | Call[P, R]:
        return (
            self
            if instance is None
            else Call(MethodType(self._method, instance), self.coroutine and MethodType(self.coroutine, instance))
        )


def running_loop() -> asyncio.AbstractEventLoop | None:
    with suppress(RuntimeError):
        return asyncio.get_running_loop()
    return None
