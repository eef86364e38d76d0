"""The private side of a task: its function, options and arguments."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial, singledispatch
from typing import Any, NamedTuple
from weakref import WeakSet

from tocsin.errors import BadInput, short_repr, unknown
from tocsin.handlers.app import App
from tocsin.handlers.arguments import Arguments
from tocsin.handlers.signals import Fail
from tocsin.model.policy import RUN_OPTIONS, check_options
from tocsin.model.retry import split_on

# The name under which a child process imports the script, so that its `if __name__ == "__main__"` does not run.
MAIN_IN_CHILD = "__tocsin_main__"
# Where a child process finds its handler, whatever the module has since done with the function's name.
every_handler: "WeakSet[Handler]" = WeakSet()


class ActionTraits(NamedTuple):
    """What an action such as `Shell` needs beyond a plain function. Each registers its own with `traits_of`."""

    defaults: Mapping[str, Any] = {}  # of its options
    wind_down: float | None = None  # the seconds that it needs after being told to stop
    does: str | None = None  # such as its command; instances compare digests of this


@singledispatch
def traits_of(_function: object) -> ActionTraits:
    return ActionTraits()


class MachineCheckpoint(dict[str, object]):
    """The only kind that a machine's run may save."""


class Handler:
    """A named function with its checked options. Users hold a `Task`; the rest of Tocsin works with this."""

    is_machine = False

    def __init__(self, function: Callable[..., Any], name: str, options: Mapping[str, Any]) -> None:
        if not callable(function):
            raise BadInput(f"task {name!r}: {short_repr(function)} is not callable")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise BadInput(f"task {name!r}: a generator would never run; return Continue(…) to work in steps")
        self.name = name
        self.function = function
        self.is_async = is_async(function)
        options, on = split_on({**traits_of(function).defaults, **options})
        self.retry_on = None if on is None else frozenset(map(class_name, on))
        self.options: dict[str, Any] = check_options(options, f"task {name!r}", RUN_OPTIONS)
        self.arguments = Arguments(name, function, secret=self.options.get("keep_args") == "never")
        self.app: App | None = None
        if self.options.get("process"):
            importable(function)
        self.check_limit_by(self.options.get("limit_by"))
        every_handler.add(self)

    def check_checkpoint(self, checkpoint: object) -> None:
        if self.is_machine and not isinstance(checkpoint, MachineCheckpoint):
            raise Fail(
                f"a state of {self.name!r} must not call current().save, which would overwrite the machine's data: "
                "keep the value in that data, and return the state to go on with"
            )

    def check_limit_by(self, name: object) -> None:
        if name is not None and name not in self.arguments.names and not self.arguments.takes_any:
            raise BadInput(f"task {self.name!r}: limit_by names an {unknown('argument', name, self.arguments.names)}")


def class_name(kind: type) -> str:
    """An exception is matched by name, since it may be raised in a child process, where the main module has another."""
    return f"{kind.__module__.replace(MAIN_IN_CHILD, '__main__')}.{kind.__qualname__}"


def class_names(error: BaseException) -> frozenset[str]:
    """Of all that it is an instance of. A group also counts as each of its members."""
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    return frozenset(map(class_name, type(error).__mro__)).union(*map(class_names, members))


def is_async(function: object) -> bool:
    while isinstance(function, partial):
        function = function.func
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def takes(function: Any, count: int) -> bool:
    """Whether it can be called with that many positional arguments, as far as can be told."""
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # a built-in with no signature
        pass
    return True


def importable(function: Any) -> Any:
    """Refuses what a child process could not find by its module and name."""
    name = getattr(function, "__qualname__", None)
    if name is None or "<" in name or inspect.ismethod(function):
        raise BadInput(
            f"process=True needs functions at the top level of a module, and {name or short_repr(function)} is not"
        )
    return function
