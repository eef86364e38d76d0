"""A task, as users hold it and enqueue it."""

from collections.abc import Awaitable, Mapping, Sequence
from functools import partial, update_wrapper
from typing import TYPE_CHECKING, Any, ClassVar, Generic, ParamSpec, Protocol, TypeAlias, TypeVar, overload

from pydantic import BaseModel

from tocsin._util.aio import through
from tocsin._util.sizes import Sizes
from tocsin._util.times import Duration, Instant
from tocsin.errors import BadArguments, BadInput, TocsinError, short_repr
from tocsin.handlers.arguments import PositionalFirst
from tocsin.handlers.handler import Handler
from tocsin.handlers.signals import Await, Continue
from tocsin.model.enqueue_options import EnqueueOptions, check_enqueue_options
from tocsin.model.records import Run
from tocsin.model.retry import Retry
from tocsin.model.steps import ChildCall

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
Json: TypeAlias = "str | int | float | Sequence[Json] | Mapping[str, Json] | None"
J = TypeVar("J", bound=Json)
_ENQUEUE_OPTIONS = frozenset({*EnqueueOptions._fields, "connection"})


class _Enqueues(Generic[P, R]):
    if TYPE_CHECKING:
        enqueue: ClassVar["_TypedEnqueue"]


class _TypedEnqueue(Protocol):
    """A result is stored as JSON. So only JSON keeps its type, and a model becomes a dict."""

    @overload
    def __get__(self, task: _Enqueues[P, J | Continue | Await], owner: object, /) -> "Enqueue[P, J]": ...
    @overload
    def __get__(self, task: _Enqueues[P, Awaitable[J | Continue | Await]], owner: object, /) -> "Enqueue[P, J]": ...
    @overload
    def __get__(
        self, task: _Enqueues[P, BaseModel | Awaitable[BaseModel]], owner: object, /
    ) -> "Enqueue[P, dict[str, Any]]": ...
    @overload
    def __get__(self, task: _Enqueues[P, object], owner: object, /) -> "Enqueue[P, Any]": ...


class Task(_Enqueues[P, R]):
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

    if not TYPE_CHECKING:

        @property
        def enqueue(self):
            """Store one run with these arguments."""
            return Enqueue(self, {})

    def call(self, /, *args: P.args, **kwargs: P.kwargs) -> ChildCall:
        """Describes a run with these arguments, for `current().gather`. It stores nothing."""
        arguments, app = self._handler.arguments, self._handler.app
        named = arguments.by_name(args, kwargs)
        text = arguments.dump(named, Sizes() if app is None else app.settings.sizes)
        return ChildCall(self.name, text, named.positional if isinstance(named, PositionalFirst) else None)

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
    ) -> "Options[P, R]":
        """The options of `Scheduler.enqueue`, for `task.options(…).enqueue(…)`."""
        given = EnqueueOptions(at, delay, priority, key, queue, timeout, retry, expires, tags, debounce, max_wait)
        # With a stand-in for the key, whose length the scheduler checks against its own limit.
        check_enqueue_options(given._replace(key=key and "any"), "UTC", Sizes())
        options = {name: value for name, value in given._asdict().items() if value is not None}
        return Options(Enqueue(self, options | {"connection": connection}))


class Enqueue(Generic[P, R]):
    def __init__(self, task: Task[P, Any], options: Mapping[str, Any]) -> None:
        self._task = task
        self._options = options

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Run[R]:
        return self._store(self._by_name(args, kwargs), self._options.get("connection"))

    async def aio(self, /, *args: P.args, **kwargs: P.kwargs) -> Run[R]:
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


class Options(_Enqueues[P, R]):
    def __init__(self, enqueue: Enqueue[P, Any]) -> None:
        vars(self)["enqueue"] = enqueue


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
