"""Carries an exception from a child process, so that the parent can log it with its stack.

Pickling would lose the stack, and would need the exception's class in the parent.
"""

from collections.abc import Iterator
from traceback import walk_tb
from types import FunctionType, TracebackType
from typing import NamedTuple

from tocsin.errors import summary
from tocsin.handlers.handler import MAIN_IN_CHILD

MAX_DEPTH = 10
MAX_MEMBERS = 20


class ErrorCopy(NamedTuple):
    module: str
    name: str
    text: str
    frames: list[tuple[str, str, str, int]]  # module, file, function and line
    cause: "ErrorCopy | None"
    context: "ErrorCopy | None"
    members: list["ErrorCopy"]


def copy_error(error: BaseException, depth: int = MAX_DEPTH) -> ErrorCopy:
    def inner(other: BaseException | None) -> ErrorCopy | None:
        return copy_error(other, depth - 1) if other is not None and depth else None

    frames = [
        (str(frame.f_globals.get("__name__")), frame.f_code.co_filename, frame.f_code.co_name, line or 0)
        for frame, line in walk_tb(error.__traceback__)
    ]
    group = error if isinstance(error, BaseExceptionGroup) else None
    return ErrorCopy(
        type(error).__module__.replace(MAIN_IN_CHILD, "__main__"),
        type(error).__name__,
        group.message if group else summary(error).partition(": ")[2],
        frames,
        inner(error.__cause__),
        None if error.__suppress_context__ else inner(error.__context__),
        [*filter(None, map(inner, group.exceptions[:MAX_MEMBERS]))] if group else [],
    )


def rebuild_error(copy: ErrorCopy) -> BaseException:
    """It reads as the original did, but its class only has the same name, and its frames have no variables."""
    kind = type(copy.name, (ExceptionGroup if copy.members else Exception,), {"__module__": copy.module})
    error: BaseException = kind(copy.text, [*map(rebuild_error, copy.members)]) if copy.members else kind(copy.text)
    if copy.context:
        error.__context__ = rebuild_error(copy.context)
    if copy.cause:
        error.__cause__ = rebuild_error(copy.cause)
    stack = None
    for module, file, function, line in reversed(copy.frames):
        code = _unstarted.__code__.replace(co_filename=file, co_name=function, co_qualname=function)
        stack = TracebackType(stack, FunctionType(code, {"__name__": module})().gi_frame, -1, line)
    return error.with_traceback(stack)


def _unstarted() -> Iterator[None]:
    """A generator has a frame without being run."""
    yield
