"""What `@app.wrap` accepts."""

import inspect
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager, contextmanager
from typing import Any

from tocsin.errors import BadInput, short_repr
from tocsin.handlers.app import Wrap
from tocsin.handlers.context import current
from tocsin.handlers.handler import takes
from tocsin.handlers.signatures import layers


def as_wrap(source: Callable[..., Any]) -> Wrap:
    """From a generator function or a factory of context managers, which may take `current()` as its one argument."""
    # One context manager cannot be entered by many attempts at once, though it may be callable as a decorator.
    is_manager = isinstance(source, AbstractContextManager | AbstractAsyncContextManager)
    if not callable(source) or is_manager or inspect.iscoroutinefunction(source):
        raise BadInput(
            f"bad wrap {short_repr(source)}: give a generator function or one that returns a context manager"
        )
    factory: Callable[..., Any] = source
    if inspect.isgeneratorfunction(source):
        factory = contextmanager(source)
    elif inspect.isasyncgenfunction(source):
        factory = asynccontextmanager(source)
    is_async = any(map(inspect.isasyncgenfunction, layers(source))) or (
        hasattr(source, "__aenter__") and not hasattr(source, "__enter__")
    )
    if takes(source, 0):
        return Wrap(factory, source, is_async)
    if takes(source, 1):
        return Wrap(lambda: factory(current()), source, is_async)
    raise BadInput(f"bad wrap {short_repr(source)}: it may take at most one argument, the run's `current()`")
