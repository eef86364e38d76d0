"""`Depends`, and the providers that it names. Those written for FastAPI are read the same way."""

import inspect
import sys
from collections.abc import AsyncIterator, Callable, Hashable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, get_args, get_origin

from tocsin.errors import BadInput, short_repr
from tocsin.handlers.signatures import VARIADIC, Unresolved, layers, read_signature


@dataclass(frozen=True)
class _Marker:
    """It has the fields of FastAPI's."""

    dependency: Callable[..., Any] | None
    use_cache: bool


def Depends(provider: Callable[..., Any] | None = None, *, use_cache: bool = True) -> Any:
    """As a parameter's default or in `Annotated`: `provider` supplies it for each attempt, and it is not stored."""
    if provider is not None and not callable(provider):
        raise BadInput(f"bad provider {short_repr(provider)}: give Depends a function, and do not call it")
    return _Marker(provider, use_cache)


class Need(NamedTuple):
    """A parameter that a provider supplies."""

    provider: "Provider"
    use_cache: bool


class Provider:
    """A function or generator, sync or async, with the providers that it needs in turn."""

    def __init__(self, function: Callable[..., Any], needed_by: tuple[object, ...] = ()) -> None:
        self.function = function
        self.name = getattr(function, "__qualname__", None) or type(function).__name__
        if function in needed_by:
            raise BadInput(f"the provider {self.name} depends on itself")
        inner = layers(function)
        yields_async = any(map(inspect.isasyncgenfunction, inner))
        self.is_generator = yields_async or any(map(inspect.isgeneratorfunction, inner))
        self.is_async = yields_async or any(map(inspect.iscoroutinefunction, inner))
        self.needs: dict[str, Need] = {}
        try:
            parameters = read_signature(function).parameters
        except ValueError:  # a built-in with no signature
            parameters = []
        for parameter in parameters:
            if marker := marker_of(parameter) or fastapi_marker_of(parameter):
                self.needs[parameter.name] = need_of(parameter, marker, (*needed_by, function))
            elif _needs_request(parameter):
                raise BadInput(
                    f"the provider {self.name} needs {parameter.name!r} from a request, and a run has none: "
                    "make that an argument of the task, or give it a plain default or a Depends"
                )

    def open(self, arguments: Mapping[str, object]) -> Any:
        """A context manager, async if the provider is, that calls it on entry."""
        return self._open_async(arguments) if self.is_async else self._open_sync(arguments)

    @contextmanager
    def _open_sync(self, arguments: Mapping[str, object]) -> Iterator[object]:
        made = self.function(**arguments)
        if not self.is_generator:
            yield made
            return
        with contextmanager(lambda: made)() if inspect.isgenerator(made) else made as value:
            yield value

    @asynccontextmanager
    async def _open_async(self, arguments: Mapping[str, object]) -> AsyncIterator[object]:
        made = self.function(**arguments)
        if not self.is_generator:
            yield await made if inspect.isawaitable(made) else made
            return
        async with asynccontextmanager(lambda: made)() if inspect.isasyncgen(made) else made as value:
            yield value


def key_of(function: object) -> object:
    """Bound methods are equal but not identical, and a callable dataclass has no hash."""
    return function if isinstance(function, Hashable) else id(function)


def marker_of(parameter: inspect.Parameter) -> Any:
    return _find(parameter, _Marker)


def fastapi_marker_of(parameter: inspect.Parameter) -> Any:
    return _find(parameter, _from_fastapi("Depends"))


def need_of(parameter: inspect.Parameter, marker: Any, needed_by: tuple[object, ...] = ()) -> Need:
    """`Depends()` with no provider calls the annotated class."""
    kind = _unaliased(parameter.annotation)
    function = marker.dependency or (get_args(kind)[0] if get_origin(kind) is Annotated else kind)
    if function is Unresolved or function is parameter.empty or function is Any:
        raise BadInput(f"the provider of {parameter.name!r} cannot be found: define or import it in the module itself")
    return Need(Provider(function, needed_by), marker.use_cache)


def _needs_request(parameter: inspect.Parameter) -> bool:
    """Also with a default: `tenant: str = Header("public")` would quietly supply the wrong tenant."""
    is_required = parameter.default is parameter.empty and parameter.kind not in VARIADIC
    return is_required or _find(parameter, _from_fastapi("Param", "Body")) is not None


def _from_fastapi(*names: str) -> tuple[type, ...]:
    module = sys.modules.get("fastapi.params")
    return tuple(getattr(module, name) for name in names) if module else ()


def _unaliased(annotation: Any) -> Any:
    """What `type Session = Annotated[…]` stands for."""
    with suppress(NameError):
        return getattr(annotation, "__value__", annotation)
    return annotation


def _find(parameter: inspect.Parameter, kind: type | tuple[type, ...]) -> Any:
    annotation = _unaliased(parameter.annotation)
    marks = reversed(get_args(annotation)[1:]) if get_origin(annotation) is Annotated else ()
    return next((mark for mark in (parameter.default, *marks) if isinstance(mark, kind)), None)
