"""Signal handlers that are ours alone: a process that a handler forks gets back those of a plain script."""

import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

_replaced: list[dict[int, Any]] = []  # the earlier handlers, of each `handling` that is open
_forking = threading.local()


@contextmanager
def handling(numbers: Iterable[int], handler: Callable[[int, FrameType | None], object]) -> Iterator[dict[int, Any]]:
    """Gives the earlier handlers. Outside the main thread it does nothing."""
    in_main = threading.current_thread() is threading.main_thread()
    earlier = {number: signal.signal(number, handler) for number in numbers if in_main}
    _replaced.append(earlier)
    try:
        yield earlier
    finally:
        _replaced[:] = [other for other in _replaced if other is not earlier]
        _restore(earlier)


def _restore(handlers: dict[int, Any]) -> None:
    for number, handler in handlers.items():
        signal.signal(number, signal.SIG_DFL if handler is None else handler)


def _before_fork() -> None:
    """A signal that reached the new process before its handlers were restored would be lost."""
    numbers = {number for earlier in _replaced for number in earlier}
    _forking.blocked = numbers - signal.pthread_sigmask(signal.SIG_BLOCK, numbers)


def _after_fork() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, getattr(_forking, "blocked", ()))


def _in_forked_process() -> None:
    while _replaced:
        _restore(_replaced.pop())
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_forked_process)
