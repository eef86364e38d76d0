"""A task, as users hold it and enqueue it."""

from collections.abc import Mapping, Sequence
from functools import partial, update_wrapper
from typing import Any, Generic, ParamSpec, TypeVar

from tocsin._util.aio import through
from tocsin._util.sizes import Sizes
from tocsin._util.times import Duration, Instant
from tocsin.errors import BadArguments, BadInput, TocsinError, short_repr
from tocsin.handlers.handler import Handler
from tocsin.model.enqueue_options import EnqueueOptions, check_enqueue_options
from tocsin.model.records import Run
from tocsin.model.retry import Retry

P = ParamSpec("P")
R = TypeVar("R")
_ENQUEUE_OPTIONS = frozenset({*EnqueueOptions._fields, "connection"})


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
        queue: str | None = None,
        timeout: Duration | None = None,
        retry: Retry | int | None = None,
        expires: Duration | Instant | None = None,
        tags: Sequence[str] | None = None,
        debounce: Duration | None = None,
        max_wait: Duration | None = None,
    ) -> "Options[P]":
        """The options of `Scheduler.enqueue`, for `task.options(…).enqueue(…)`."""
        given = EnqueueOptions(at, delay, priority, key, queue, timeout, retry, expires, tags, debounce, max_wait)
        check_enqueue_options(
            given._replace(key=key and "any"), "UTC", Sizes()
        )  # the scheduler's limits apply to the key
        options = {name: value for name, value in given._asdict().items() if value is not None}
        return Options(Enqueue(self, options | {"connection": connection}))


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
