"""What a handler can wait for, through `current()`."""

from collections.abc import Callable, Coroutine, Sequence
from datetime import timedelta
from functools import partial, update_wrapper
from typing import TYPE_CHECKING, Any, Concatenate, Generic, NamedTuple, ParamSpec, Protocol, Self, overload

from tocsin.model.steps import ChildCall, StepKind

if TYPE_CHECKING:
    from tocsin.handlers.steps import StepDefinition

P = ParamSpec("P")


class Wait(NamedTuple):
    kind: StepKind
    name: str
    duration: timedelta | None = None  # of a sleep, or until a receive times out
    until: int | None = None
    topic: str | None = None
    model: Any = None
    calls: Sequence[ChildCall] = ()
    return_errors: bool = False


class Steps(Protocol):
    """Runs and replays the steps of one attempt. With `awaited`, each call returns a coroutine."""

    def call(
        self,
        definition: "StepDefinition",
        key: str | None,
        function: Callable[..., Any],
        args: Sequence[object],
        kwargs: dict[str, object],
        *,
        awaited: bool,
    ) -> Any: ...
    def call_with_connection(self, function: Callable[..., Any], /, *args: object, **kwargs: object) -> Any: ...
    def wait(self, wait: Wait, *, awaited: bool) -> Any: ...


class WaitCall(Generic[P]):
    """Its `aio` is no `async def`, so that a wait gets its number at the call, and not at the `await`."""

    def __init__(self, describe: Callable[P, Wait], steps: Callable[[], Steps]) -> None:
        self.__wrapped__ = describe
        self._steps = steps

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        return self._steps().wait(self.__wrapped__(*args, **kwargs), awaited=False)

    def aio(self, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, Any]:
        waiting: Coroutine[Any, Any, Any] = self._steps().wait(self.__wrapped__(*args, **kwargs), awaited=True)
        return waiting


class waits(Generic[P]):
    """Decorates a method of `Context` that describes a wait."""

    def __init__(self, method: Callable[Concatenate[Any, P], Wait]) -> None:
        self._method = method
        update_wrapper(self, method)  # type: ignore[arg-type]

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> WaitCall[P]: ...
    def __get__(self, instance: Any, owner: type) -> Self | WaitCall[P]:
        if instance is None:
            return self
        return WaitCall(partial(self._method, instance), instance._steps)  # noqa: SLF001 - it is that class's method
