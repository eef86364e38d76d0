"""An event loop of our own, and the way from a thread onto any loop."""

import asyncio
import os
import threading
import weakref
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, TypeVar

from tocsin._util.aio import running_loop

R = TypeVar("R")
GetLoop = Callable[[], asyncio.AbstractEventLoop]
_tasks: set["asyncio.Task[None]"] = set()  # a loop keeps only weak references


class CannotRun(BaseException):
    """There is no thread or loop to run a handler's code on. The fault is not that code's, so it must not catch it."""


class OwnLoop:
    """The same loop for its owner's whole life, as connection pools belong to one. It has a thread only when in use."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process = os.getpid()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread: threading.Thread | None = None
        self._resting: asyncio.Future[bool] | None = None

    def get(self) -> asyncio.AbstractEventLoop:
        if self._process != os.getpid():  # a fork has the loop, but not its thread
            self._lock, self._process = threading.Lock(), os.getpid()
            self._loop = self._thread = self._resting = None
        with self._lock:
            if self._loop is None or self._loop.is_closed():  # by the hook below, before a later one at exit
                self._loop = asyncio.new_event_loop()
                weakref.finalize(self, _close, self._loop, self._process)
            if self._resting is None:
                resting, previous = self._loop.create_future(), self._thread
                thread = threading.Thread(target=_spin, args=[resting, previous], name="tocsin-loop", daemon=True)
                try:
                    thread.start()
                except RuntimeError as error:
                    raise CannotRun from error
                self._thread, self._resting = thread, resting
            return self._loop

    def rest(self, *, cancel: bool) -> None:
        """End the thread. Tasks that handlers left behind are cancelled, or go on when the loop is next used."""
        with self._lock:
            resting, self._resting = self._resting, None
            if resting is not None and self._thread is not None:
                resting.get_loop().call_soon_threadsafe(resting.set_result, cancel)
                self._thread.join(1)


def _spin(resting: "asyncio.Future[bool]", previous: threading.Thread | None) -> None:
    if previous is not None:
        previous.join()
    loop, executor = resting.get_loop(), ThreadPoolExecutor(thread_name_prefix="asyncio")
    asyncio.set_event_loop(loop)
    loop.set_default_executor(executor)
    while not resting.done():
        # A task that a handler left behind can still throw SystemExit through the loop, or stop it.
        with suppress(BaseException):
            loop.run_until_complete(resting)
    if resting.result():
        _cancel_all(loop)
    executor.shutdown(wait=False)


def _cancel_all(loop: asyncio.AbstractEventLoop) -> None:
    if tasks := asyncio.all_tasks(loop):
        for task in tasks:
            task.cancel()
        with suppress(BaseException):
            loop.run_until_complete(asyncio.wait(tasks, timeout=1))


def _close(loop: asyncio.AbstractEventLoop, process: int) -> None:
    if process == os.getpid() and not loop.is_running():
        if running_loop() is None:
            _cancel_all(loop)
        loop.close()


def submit(work: Callable[[], Awaitable[R]], loop: asyncio.AbstractEventLoop) -> "Future[R]":
    """Run it as a task, in a copy of this thread's context. Even `SystemExit` goes to the future, and not the loop."""
    outcome: Future[R] = Future()

    async def run() -> None:
        try:
            outcome.set_result(await work())
        except BaseException as error:
            outcome.set_exception(error)

    def spawn() -> None:
        _tasks.add(task := loop.create_task(run()))
        task.add_done_callback(_tasks.discard)

    try:
        loop.call_soon_threadsafe(spawn)
    except RuntimeError as error:  # it has closed
        raise CannotRun from error
    return outcome


def wait_for_first(loop: asyncio.AbstractEventLoop, *futures: "Future[Any]") -> None:
    """Block until one is done, or it is clear that the loop will never do it."""
    was_running = True
    while not wait(futures, 0.5, FIRST_COMPLETED).done:
        if not was_running and not loop.is_running():
            raise CannotRun from RuntimeError("the event loop has stopped")
        was_running = loop.is_running()


def run_on(loop: asyncio.AbstractEventLoop, work: Callable[[], Awaitable[R]]) -> R:
    wait_for_first(loop, outcome := submit(work, loop))
    return outcome.result()


def run_here(coroutine: Coroutine[Any, Any, R]) -> R:
    """Run a coroutine that never suspends, with no loop: so one piece of code serves both threads and loops."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: R = stop.value
        return result
    raise AssertionError("a coroutine that runs in a thread has suspended")
