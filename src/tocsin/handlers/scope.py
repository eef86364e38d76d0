"""Enters context managers and providers, sync or async, from a thread or from an event loop."""

import asyncio
import os
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    nullcontext,
    suppress,
)
from contextvars import Context, ContextVar, copy_context
from functools import cache
from typing import Any

from tocsin._util.aio import running_loop
from tocsin._util.loops import CannotRun, GetLoop, submit, wait_for_first
from tocsin._util.threads import ThreadPool
from tocsin.handlers.providers import Provider, key_of

# What to enter in the thread that a coroutine's blocking step or provider gets, such as care for an ORM's connections.
around_blocking: ContextVar[Callable[[], AbstractContextManager[object]]] = ContextVar(
    "tocsin_around_blocking", default=nullcontext
)


class Scope(AsyncExitStack):
    """What is open for one attempt, or for a process's setups.

    Async code always runs on the handlers' loop, and a sync provider never does. In a thread, give the `loop`: then no
    method suspends, and `run_here` can run them.
    """

    def __init__(
        self, loop: GetLoop | None, values: Mapping[object, object], overrides: Mapping[object, Provider]
    ) -> None:
        super().__init__()
        self.values = dict(values)  # what each provider has supplied
        self._loop = loop
        self._overrides = overrides

    async def supply(self, provider: Provider, *, use_cache: bool = True) -> object:
        chosen = self._overrides.get(key_of(provider.function), provider)
        key = key_of(chosen.function)
        if use_cache and key in self.values:
            return self.values[key]
        arguments = {
            name: await self.supply(need.provider, use_cache=need.use_cache) for name, need in chosen.needs.items()
        }
        value, leave = await (self._enter_async if chosen.is_async else self._enter_sync)(chosen.open(arguments))

        async def leave_without_swallowing(*error: Any) -> None:
            # `except Exception: session.rollback()` with no `raise` must not turn a failure into a success.
            await leave(*error)

        self.push_async_exit(leave_without_swallowing)
        self.values.setdefault(key, value)
        return value

    async def _enter_async(self, manager: AbstractAsyncContextManager[Any]) -> tuple[object, Callable[..., Any]]:
        if self._loop is None:
            return await manager.__aenter__(), manager.__aexit__
        held = _HeldOnLoop(manager, self._loop())
        return held.enter(), held.leave

    async def _enter_sync(self, manager: AbstractContextManager[Any]) -> tuple[object, Callable[..., Any]]:
        entered, context = ExitStack(), copy_context()

        async def leave(*error: Any) -> None:
            await self._off_the_loop(context, entered.__exit__, *error)

        try:
            value = await self._off_the_loop(context, entered.enter_context, manager)
        except asyncio.CancelledError as error:
            await leave(type(error), error, error.__traceback__)
            raise
        _adopt(context)
        return value, leave

    async def _off_the_loop(self, context: Context, function: Callable[..., Any], *args: object) -> object:
        """A thread cannot be cancelled, so a cancellation waits for it."""
        if self._loop is not None:
            return context.run(function, *args)
        outcome: Future[object] = Future()

        def call() -> object:
            with around_blocking.get()():
                return function(*args)

        def run() -> None:
            try:
                outcome.set_result(context.run(call))
            except BaseException as error:
                outcome.set_exception(error)

        try:
            _threads(os.getpid()).submit([run])
        except RuntimeError as error:
            raise CannotRun from error
        waiting = asyncio.wrap_future(outcome)
        try:
            return await asyncio.shield(waiting)
        finally:
            while not waiting.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([waiting])


@cache
def _threads(_process_id: int) -> ThreadPool:
    # With a limit, providers that wait for a connection could keep out those that would give one back.
    return ThreadPool("tocsin-provider")


def _adopt(context: Context) -> None:
    """The handler sees the context variables that a provider set in another thread or task."""
    for variable, value in context.items():
        variable.set(value)


class _HeldOnLoop:
    """An async context manager that a thread holds open. One task enters and leaves it, as task groups require."""

    def __init__(self, manager: AbstractAsyncContextManager[Any], loop: asyncio.AbstractEventLoop) -> None:
        self._manager = manager
        self._loop = loop
        self._entered: Future[tuple[object, Context]] = Future()
        self._released: Future[BaseException | None] = Future()
        self._left = submit(self._hold, loop)

    async def _hold(self) -> None:
        async with self._manager as value:
            self._entered.set_result((value, copy_context()))
            if (error := await asyncio.shield(asyncio.wrap_future(self._released))) is not None:
                raise error

    def enter(self) -> object:
        wait_for_first(self._loop, self._entered, self._left)
        if not self._entered.done():
            self._left.result()
        value, context = self._entered.result()
        _adopt(context)
        return value

    async def leave(self, _kind: object, error: BaseException | None, frames: Any) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._released.set_result(error)
        if running_loop() is self._loop:  # a blocking stop() on the loop itself, which cannot wait for it
            return
        wait_for_first(self._loop, self._left)
        if error is not None and self._left.exception() is error:
            error.__traceback__ = frames
        else:
            self._left.result()
