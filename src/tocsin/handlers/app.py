"""What tasks and running handlers may ask of their scheduler."""

import asyncio
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from tocsin.handlers.propagation import Propagation
from tocsin.handlers.setups import Setups
from tocsin.model.rows import RunNotes
from tocsin.model.settings import Settings

if TYPE_CHECKING:
    from tocsin.store.framework import Framework


class Wrap(NamedTuple):
    """A context manager around every attempt."""

    open: Callable[[], Any]
    source: Callable[..., Any]  # the user's function, which a child process imports
    is_async: bool  # then it is only around coroutines


class App(Protocol):
    """Implemented by `scheduler.runtime.Runtime`, which these lower layers cannot import."""

    scheduler: Any  # the public `Scheduler`
    setups: Setups
    propagation: Propagation
    entry: list[Any]  # see `config.entry`

    @property
    def settings(self) -> Settings: ...
    @property
    def framework(self) -> "Framework | None": ...
    @property
    def is_started(self) -> bool: ...
    @property
    def loop(self) -> asyncio.AbstractEventLoop | None: ...
    @property
    def wraps(self) -> Sequence[Wrap]: ...
    def caller_of(self, notes: RunNotes) -> Any: ...
    def child_settings(self, store: str, namespace: str) -> dict[str, Any]: ...
    def override(self, **settings: object) -> None: ...
