"""Calls a handler and says how the attempt ended. Nothing that a handler does gets past here."""

import asyncio
import inspect
import traceback
from collections.abc import Awaitable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any

from tocsin._util.times import duration_in_words
from tocsin.engine.attempt import Attempt
from tocsin.errors import BadInput, ClaimLost, TocsinError, summary
from tocsin.handlers.context import current_attempt
from tocsin.handlers.handler import class_names
from tocsin.handlers.signals import Await, Continue, Fail, RetryAfter, Skip, input_schema
from tocsin.model.records import Alert
from tocsin.rules.outcomes import Outcome, shortened

_NO_WRAPS = nullcontext()


def call(attempt: Attempt) -> Outcome:
    if isinstance(arguments := _prepare(attempt), Outcome):
        return arguments
    try:
        value = None
        with _wrapped(attempt):
            value = attempt.entry.handler.function(*arguments[0], **arguments[1])
            if value is not None and inspect.isawaitable(value):  # from a lambda, or a decorator that is not async
                value = asyncio.run(_awaited(attempt, value))
        return _returned(attempt, value)
    except BaseException as error:
        return raised(attempt, error)


async def call_async(attempt: Attempt) -> Outcome:
    # Set before the stop reason is read, so that a stop is either seen here or delivered as a cancellation.
    attempt.coroutine = asyncio.current_task()
    try:
        if isinstance(arguments := _prepare(attempt), Outcome):
            return arguments
        value = None
        with _wrapped(attempt):
            value = await attempt.entry.handler.function(*arguments[0], **arguments[1])
        return _returned(attempt, value)
    except BaseException as error:
        return raised(attempt, error)
    finally:
        attempt.coroutine = None


async def _awaited(attempt: Attempt, value: Awaitable[Any]) -> Any:
    attempt.coroutine = asyncio.current_task()
    try:
        return await value
    finally:
        attempt.coroutine = None


def _prepare(attempt: Attempt) -> Outcome | tuple[Sequence[object], dict[str, Any]]:
    if attempt.stop_reason is not None:
        return Outcome("unstarted")
    current_attempt.set(attempt)
    run, arguments = attempt.run, attempt.entry.handler.arguments
    try:
        args, kwargs = arguments.load(run.args, attempt.policy.keep_args == "never")
    except BadInput as error:
        return Outcome("unfit", arguments.schema, reason=str(error), error=str(error))
    except Exception as error:  # from a validator of the user's
        return raised(attempt, error)
    if run.notes_json is not None and run.notes.get("alert"):
        kwargs |= {name: Alert(**kwargs[name]) for name in arguments.untyped[:1] if name in kwargs}
    return args, kwargs


def _wrapped(attempt: Attempt) -> AbstractContextManager[Any]:
    if not attempt.env.wraps:
        return _NO_WRAPS
    with ExitStack() as stack:
        for wrap in attempt.env.wraps:
            stack.enter_context(wrap.open())
        return stack.pop_all()


def _returned(attempt: Attempt, value: object) -> Outcome:
    sizes, pipes = attempt.env.sizes, attempt.entry.pipes
    try:
        if isinstance(value, Continue | Await):
            checkpoint = None if value.checkpoint is None else sizes.json(value.checkpoint, "the checkpoint")
            if isinstance(value, Continue):
                return Outcome("continued", checkpoint, delay=value.after)
            return Outcome("awaiting", checkpoint, delay=value.timeout, fields=input_schema(value.fields))
        if attempt.noticed and attempt.stop_reason in ("shutdown", "lease"):
            return Outcome("interrupted")
        if value is None:
            return Outcome("succeeded", pipes=pipes)
        per_element = any(pipe.kind == "map" for pipe in pipes)
        return Outcome("succeeded", sizes.json(value, "the result", per_element=per_element), pipes=pipes)
    except BadInput as error:
        # The work has been done, and doing it again would only give the same value.
        return Outcome("failed", reason=str(error), error=str(error))


def raised(attempt: Attempt, error: BaseException) -> Outcome:
    is_lost = isinstance(error, ClaimLost) and attempt.has_lost_claim
    if is_lost or (attempt.noticed and attempt.stop_reason in ("shutdown", "lease")):
        return Outcome("interrupted")
    if isinstance(error, Skip):
        return Outcome("skipped", reason=_why(error))
    if isinstance(error, Fail):
        return Outcome("failed", reason=_why(error), error=traceback_text(error))
    if isinstance(error, RetryAfter):
        return Outcome("errored", reason=str(error), error=traceback_text(error), delay=error.delay)
    if attempt.noticed and attempt.stop_reason == "timeout":
        return timed_out(attempt, traceback_text(error))
    if type(error) is TocsinError:  # an action's command or call failed, and our own frames would explain nothing
        return Outcome("errored", reason=_why(error), error=str(error), error_types=class_names(error))
    return Outcome("errored", reason=summary(error), error=traceback_text(error), error_types=class_names(error))


def timed_out(attempt: Attempt, where: str = "") -> Outcome:
    limit = duration_in_words(attempt.policy.timeout) if attempt.policy.timeout else "its time"
    return Outcome(
        "errored",
        reason="timeout",
        error=f"{where}Stopped by its timeout, after {limit}.\n",
        error_types=class_names(TimeoutError()),
    )


def _why(error: BaseException) -> str | None:
    return summary(error).partition(": ")[2] or None


def traceback_text(error: BaseException) -> str:
    frames = error.__traceback__
    return shortened("".join(traceback.format_exception(type(error), error, frames and (frames.tb_next or frames))))
