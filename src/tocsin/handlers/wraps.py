"""What `@app.wrap` accepts."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from tocsin.errors import BadInput, short_repr
from tocsin.handlers.app import Wrap
from tocsin.handlers.context import current
from tocsin.handlers.handler import takes


def as_wrap(source: Callable[..., Any]) -> Wrap:
    """From a generator function or a factory of context managers, which may take `current()` as its one argument."""
    # One context manager cannot be entered by many attempts at once, though it may be callable as a decorator.
    if not callable(source) or isinstance(source, AbstractContextManager):
        raise BadInput(
            f"bad wrap {short_repr(source)}: give a generator function or one that returns a context manager"
        )
    if inspect.isasyncgenfunction(inspect.unwrap(source)) or inspect.iscoroutinefunction(source):
        raise BadInput(f"bad wrap {short_repr(source)}: it also runs in threads, so it cannot be async")
    factory = contextmanager(source) if inspect.isgeneratorfunction(source) else source
    if takes(source, 0):
        return Wrap(factory, source)
    if takes(source, 1):
        return Wrap(lambda: factory(current()), source)
    raise BadInput(f"bad wrap {short_repr(source)}: it may take at most one argument, the run's `current()`")
