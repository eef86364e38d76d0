"""`@step`: a function whose result is stored, so that a run that is resumed does not call it again."""

import inspect
import json
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial, update_wrapper
from typing import Any, Concatenate, Generic, Literal, ParamSpec, Protocol, Self, TypeVar, overload

from tocsin._util.aio import in_thread
from tocsin._util.digests import digest
from tocsin._util.sizes import Sizes
from tocsin.errors import BadInput, short_repr
from tocsin.handlers.context import current_attempt, current_step
from tocsin.handlers.handler import class_name, is_async
from tocsin.handlers.round_trip import RoundTrip, round_trip_for
from tocsin.handlers.signatures import return_annotation
from tocsin.model.retry import Retry, read_retry

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
_canonical = json.JSONEncoder(sort_keys=True).encode


class StepDefinition:
    """The private side of a step: its function and options."""

    def __init__(self, function: Callable[..., Any], name: str | None, retry: object, transactional: bool) -> None:
        if not callable(function):
            raise BadInput(f"{short_repr(function)} is not callable: write @step or @step(name=…) above a function")
        self.function = function
        self.name = Sizes().name(getattr(function, "__name__", None) if name is None else name, "step name")
        self.is_async = is_async(function)
        self.is_transactional = transactional
        self.retry = None if retry is None else read_retry(retry)
        self.retry_on = (
            None if self.retry is None or self.retry.on is None else frozenset(map(class_name, self.retry.on))
        )
        if self.name == "<lambda>":
            raise BadInput("a step is known by its name, and a lambda has none: give name=")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise BadInput(f"step {self.name!r}: a generator has no result to store")
        if transactional and self.is_async:
            raise BadInput(f"step {self.name!r}: its connection blocks, so write it with `def` and await its `.aio(…)`")

    @cached_property
    def result_type(self) -> RoundTrip:
        """Read on first use, since the annotation may name a class that its module defines further down."""
        return round_trip_for(return_annotation(self.function))

    def digest(self, args: Sequence[object], kwargs: Mapping[str, object]) -> str:
        """Of the arguments that are JSON, however they were passed. Others, such as clients, may differ each time."""
        named = dict(zip(self._positional, args, strict=False)) | dict(kwargs)
        named |= {str(place): value for place, value in enumerate(args[len(self._positional) :])}
        texts = []
        for name in sorted(named):
            with suppress(TypeError, ValueError, RecursionError):
                texts.append(f"{name}={_canonical(named[name])}")
        return digest(" ".join(texts))

    @cached_property
    def _positional(self) -> list[str]:
        with suppress(TypeError, ValueError, NameError):
            parameters = inspect.signature(self.function).parameters.values()
            return [each.name for each in parameters if each.kind < each.VAR_POSITIONAL][self.is_transactional :]
        return []


class StepFunction(Generic[P, R]):
    """A function with `@step`. Call it as before."""

    def __init__(self, definition: StepDefinition, key: str | None = None, owner: tuple[object, ...] = ()) -> None:
        update_wrapper(self, definition.function, updated=())
        self.name = definition.name
        self._definition = definition
        self._key = key
        self._owner = owner  # the object whose method it is

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._call(args, kwargs, awaited=self._definition.is_async)  # type: ignore[no-any-return]

    @overload
    def aio(
        self: "StepFunction[Q, Coroutine[Any, Any, R]]", /, *args: Q.args, **kwargs: Q.kwargs
    ) -> Coroutine[Any, Any, R]: ...
    @overload
    def aio(self, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]: ...
    def aio(self, /, *args: Any, **kwargs: Any) -> Any:
        """For a coroutine. A step that blocks runs in a thread."""
        return self._call(args, kwargs, awaited=True)

    def options(self, *, key: str | int) -> "StepFunction[P, R]":
        """Know the call by `key` and not by its number, as calls from several threads or tasks must be."""
        text = Sizes().name(str(key) if type(key) is int else key, "step key")
        return StepFunction(self._definition, text, self._owner)

    @overload
    def __get__(self, instance: None, owner: type, /) -> Self: ...
    @overload
    def __get__(
        self: "StepFunction[Concatenate[Any, Q], R]", instance: object, owner: type, /
    ) -> "StepFunction[Q, R]": ...
    def __get__(self, instance: object, _owner: type, /) -> Any:
        return self if instance is None else StepFunction(self._definition, self._key, (instance,))

    def __repr__(self) -> str:
        return f"<step {self.name}>"

    def __reduce__(self) -> str:
        return getattr(self, "__qualname__", self.name)

    def _call(self, args: tuple[object, ...], kwargs: dict[str, object], *, awaited: bool) -> Any:
        definition, attempt = self._definition, current_attempt.get(None)
        function = partial(definition.function, *self._owner) if self._owner else definition.function
        if attempt is not None and (steps := attempt.steps()) is not None:
            if current_step.get() is None:
                return steps.call(definition, self._key, function, args, kwargs, awaited=awaited)
            if definition.is_transactional:
                function = partial(steps.call_with_connection, function)
        plain = partial(function, *args, **kwargs)
        return in_thread(plain) if awaited and not definition.is_async else plain()


class _Decorator(Protocol):
    def __call__(self, function: Callable[P, R], /) -> StepFunction[P, R]: ...


class _TransactionalDecorator(Protocol):
    def __call__(self, function: Callable[Concatenate[Any, P], R], /) -> StepFunction[P, R]: ...


_Retry = Retry | int | Mapping[str, Any] | None


@overload
def step(function: Callable[P, R], /, *, name: str | None = None, retry: _Retry = None) -> StepFunction[P, R]: ...
@overload
def step(*, name: str | None = None, retry: _Retry = None, transactional: Literal[False] = False) -> _Decorator: ...
@overload
def step(*, name: str | None = None, retry: _Retry = None, transactional: Literal[True]) -> _TransactionalDecorator: ...
def step(function: Any = None, /, *, name: str | None = None, retry: _Retry = None, transactional: bool = False) -> Any:
    """Make a function a step: in a run, its result is stored, and given again when the handler is replayed.

    It is retried under `retry`, else the task's. With `transactional`, its first argument is a connection to the
    store's database, on which its SQL commits together with its result. Outside a run it is a plain function.
    """
    if not isinstance(transactional, bool):
        raise BadInput(f"bad transactional {short_repr(transactional)}: give True or False")

    def decorate(function: Callable[..., Any]) -> StepFunction[..., Any]:
        return StepFunction(StepDefinition(function, name, retry, transactional))

    return decorate if function is None else decorate(function)
