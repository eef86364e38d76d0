"""What tasks and running handlers may ask of their scheduler."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from tocsin.model.rows import RunNotes
from tocsin.model.settings import Settings


class Wrap(NamedTuple):
    """A context manager around every attempt."""

    open: Callable[[], AbstractContextManager[Any]]
    source: Callable[..., Any] | None = None  # the user's function, which a child process imports


class App(Protocol):
    """Implemented by `scheduler.runtime.Runtime`, which these lower layers cannot import."""

    scheduler: Any  # the public `Scheduler`
    entry: list[Any]  # see `config.entry`

    @property
    def settings(self) -> Settings: ...
    @property
    def is_started(self) -> bool: ...
    @property
    def loop(self) -> asyncio.AbstractEventLoop | None: ...
    @property
    def wraps(self) -> Sequence[Wrap]: ...
    def caller_of(self, notes: RunNotes) -> Any: ...
    def child_settings(self, store: str, namespace: str) -> dict[str, Any]: ...
    def override(self, **settings: object) -> None: ...
