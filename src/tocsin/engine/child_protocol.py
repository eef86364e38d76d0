"""What a child process and its parent tell each other.

The parent sends a `Start`, then a `Work` for each attempt, and `None` when the child is to exit. During an attempt the
child sends any number of `Call`s and `Record`s, then a `Done`.
"""

import sys
from collections.abc import Callable
from functools import reduce
from types import ModuleType
from typing import Any, NamedTuple

from tocsin._util.sizes import Sizes
from tocsin.engine.child_errors import ErrorCopy
from tocsin.handlers.tasks import Task, handler_of
from tocsin.model.definitions import Pipe
from tocsin.model.rows import RunRow
from tocsin.rules.outcomes import Outcome


class Address(NamedTuple):
    module: str
    file: str | None
    name: str | None  # none for the module itself, or if it has something else under the function's name


class LoggerSetup(NamedTuple):
    level: int
    propagate: bool
    handlers: dict[int, str]  # what each is like, by the number that a `Record` names it with


class Start(NamedTuple):
    argv: list[str]
    entry: list[Address]  # the modules to import and the factories to call, as the parent did
    loggers: dict[str, LoggerSetup]
    flushes_lines: bool
    sizes: Sizes
    lease: float
    store: str | None
    has_engine: bool  # then the URL is not enough, and the child asks how to connect
    namespace: str
    settings: dict[str, Any]


class Work(NamedTuple):
    function: Address
    wraps: list[Address | str]  # text describes one that only its scheduler can lead to
    run: RunRow
    policy: str
    pipes: tuple[Pipe, ...]


class Call(NamedTuple):
    """Of a method of the parent's `Attempt`. The reply is its value, or the `TocsinError` that it raised."""

    method: str
    arguments: tuple[Any, ...]
    wants_reply: bool


class Record(NamedTuple):
    """A log record, for one of the parent's log handlers."""

    handler: int
    fields: dict[str, Any]


class Done(NamedTuple):
    outcome: Outcome
    output: tuple[str, int | None] | None = None
    exception: ErrorCopy | None = None
    is_usable: bool = True  # false after a failed import, which may have left modules half made


def address_of(target: ModuleType | Callable[..., Any]) -> Address:
    if isinstance(target, ModuleType):
        return Address(target.__spec__.name if target.__spec__ else target.__name__, vars(target).get("__file__"), None)
    module = sys.modules[target.__module__]
    is_there = find_member(module, target.__qualname__) is target
    return address_of(module)._replace(name=target.__qualname__ if is_there else None)


def find_member(module: object, name: str) -> Any:
    found: Any = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module)
    return handler_of(found).function if isinstance(found, Task) else found
