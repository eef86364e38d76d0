"""A task, as users hold it and enqueue it."""

from collections.abc import Mapping, Sequence
from functools import partial, update_wrapper
from typing import Any, Generic, ParamSpec, TypeVar

from tocsin._util.aio import through
from tocsin._util.times import Duration, Instant, parse_datetime, parse_duration
from tocsin.errors import BadArguments, BadInput, TocsinError, short_repr
from tocsin.handlers.handler import Handler
from tocsin.model.policy import MAX_PRIORITY
from tocsin.model.records import Run

P = ParamSpec("P")
R = TypeVar("R")
_ENQUEUE_OPTIONS = frozenset({"at", "delay", "priority", "key", "connection"})


def check_timing(at: object, delay: object, priority: object) -> None:
    """The options that give an enqueued run its place in the queue."""
    if at is not None and delay is not None:
        raise BadInput("give at= or delay=, not both")
    if at is not None:
        parse_datetime(at, "at")
    if delay is not None:
        parse_duration(delay, "delay")
    if priority is not None and (type(priority) is not int or abs(priority) > MAX_PRIORITY):
        raise BadInput(f"bad priority {short_repr(priority)}: give a whole number within ±{MAX_PRIORITY:,}")


class Task(Generic[P, R]):
    """A registered function. Call it as before, or `enqueue` it."""

    def __init__(self, handler: Handler) -> None:
        update_wrapper(self, handler.function, updated=())
        self.name = handler.name
        self._handler = handler

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._handler.function(*args, **kwargs)  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        return f"<Task {self.name}>"

    def __reduce__(self) -> str:
        """Copied and pickled as a function is, by its name, and not with its whole scheduler."""
        return getattr(self, "__qualname__", self.name)

    @property
    def enqueue(self) -> "Enqueue[P]":
        """Store one run with these arguments."""
        return Enqueue(self, {})

    def options(
        self,
        *,
        at: Instant | None = None,
        delay: Duration | None = None,
        priority: int | None = None,
        key: str | None = None,
        connection: object = None,
    ) -> "Options[P]":
        """The options of `Scheduler.enqueue`, for `task.options(…).enqueue(…)`."""
        check_timing(at, delay, priority)
        options = {"at": at, "delay": delay, "priority": priority, "key": key, "connection": connection}
        return Options(Enqueue(self, options))


class Enqueue(Generic[P]):
    def __init__(self, task: Task[P, Any], options: Mapping[str, Any]) -> None:
        self._task = task
        self._options = options

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Run:
        return self._store(self._by_name(args, kwargs), self._options.get("connection"))

    async def aio(self, /, *args: P.args, **kwargs: P.kwargs) -> Run:
        return await through(self._options.get("connection"), partial(self._store, self._by_name(args, kwargs)))

    def _by_name(self, args: Sequence[object], kwargs: Mapping[str, object]) -> dict[str, object]:
        arguments = handler_of(self._task).arguments
        for name in () if arguments.takes_any else _ENQUEUE_OPTIONS.intersection(kwargs).difference(arguments.names):
            raise BadArguments(f"{self._task.name!r} has no argument {name!r}: write .options({name}=…).enqueue(…)")
        return arguments.by_name(args, kwargs)

    def _store(self, args: Mapping[str, object], connection: object) -> Run:
        app = handler_of(self._task).app
        if app is None:
            raise TocsinError(f"task {self._task.name!r} belongs to no scheduler yet: call app.include(…) first")
        run: Run = app.scheduler.enqueue(self._task, args, **{**self._options, "connection": connection})
        return run


class Options(Generic[P]):
    def __init__(self, enqueue: Enqueue[P]) -> None:
        self.enqueue = enqueue


AnyTask = Task[..., Any]


def handler_of(task: AnyTask) -> Handler:
    return task._handler  # noqa: SLF001 - any public attribute of a task would be promised to users


def task_name(task: object) -> str:
    """Wherever a task is wanted, its name will do."""
    if isinstance(task, Task):
        return task.name
    if isinstance(task, str):
        return task
    raise BadInput(f"{short_repr(task)} is no task: register it with @app.task, or give a task's name")
