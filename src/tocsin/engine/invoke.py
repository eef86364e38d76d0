"""Calls a handler and says how the attempt ended. Nothing that a handler does gets past here."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Sequence
from contextlib import AsyncExitStack, nullcontext
from functools import partial
from typing import Any

from tocsin._util.loops import CannotRun, GetLoop, run_here, run_on
from tocsin._util.times import duration_in_words
from tocsin.engine.attempt import Attempt
from tocsin.engine.tracebacks import traceback_text
from tocsin.errors import BadInput, ClaimLost, TocsinError, summary
from tocsin.handlers.context import current_attempt
from tocsin.handlers.handler import class_names
from tocsin.handlers.providers import Need
from tocsin.handlers.round_trip import round_trip_for
from tocsin.handlers.scope import Scope
from tocsin.handlers.setups import Setups
from tocsin.handlers.signals import Await, Continue, Fail, RetryAfter, Skip, Suspended, input_schema, signal_in
from tocsin.handlers.tracing import attempt_span, is_traced
from tocsin.model.records import STOPPED_BY_TIMEOUT, Alert, Run
from tocsin.model.rows import RunNotes, dumps
from tocsin.rules.outcomes import Outcome

_NOTHING = nullcontext()
_NO_APP = Setups()  # in a child process whose imports lead to no scheduler


def call(attempt: Attempt, loop: GetLoop | None = None) -> Outcome:
    """From a thread, for a handler of any kind. `loop` is the handlers', by default the scheduler's own."""
    loop = loop or setups_of(attempt).own_loop.get
    if attempt.entry.handler.is_async:
        return run_on(loop(), partial(call_async, attempt))
    attempt.thread = threading.get_ident()
    return run_here(_call(attempt, loop))


async def call_async(attempt: Attempt) -> Outcome:
    """On the handlers' loop, for a coroutine."""
    # Set before the stop reason is read, so that a stop is either seen there or delivered as a cancellation.
    attempt.coroutine = asyncio.current_task()
    try:
        return await _call(attempt, None)
    finally:
        attempt.coroutine = None


def setups_of(attempt: Attempt) -> Setups:
    return _NO_APP if attempt.app is None else attempt.app.setups


async def _call(attempt: Attempt, loop: GetLoop | None) -> Outcome:
    """The one way of every handler: its arguments, its span, the wraps, its providers, and the function itself.

    In a thread it is given the `loop`, and never suspends. It raises only `CannotRun`.
    """
    if attempt.stop_reason is not None:
        return Outcome("unstarted")
    current_attempt.set(attempt)
    handler, value, traced = attempt.entry.handler, None, is_traced()
    if isinstance(arguments := _load(attempt), Outcome):
        return arguments
    args, kwargs = arguments
    has_begun = False
    try:
        scope = None
        if traced or attempt.env.wraps or handler.arguments.needs:
            scope = Scope(loop, setups_of(attempt).values, setups_of(attempt).overrides)
        async with scope or _NOTHING:
            if scope is not None:
                if traced:
                    scope.enter_context(attempt_span())
                await _enter_wraps(attempt, scope, on_loop=loop is None)
                args, kwargs = await _supply(scope, args, kwargs)
                attempt.supplied = [*scope.values.values(), *args, *kwargs.values()]
            try:
                has_begun = True
                value = handler.function(*args, **kwargs)
                if loop is None:
                    value = await value
                elif value is not None and inspect.isawaitable(value):  # from a decorator that is not async
                    value = run_on(loop(), partial(_await_returned, attempt, value))
            except BaseExceptionGroup as group:
                if (signal := signal_in(group)) is not None:
                    raise signal from signal.__cause__
                raise
            finally:
                if attempt.step_runner is not None:
                    await attempt.step_runner.journal.close(awaited=loop is None)
        outcome = _returned(attempt, value)
    except CannotRun:
        if not has_begun:
            raise
        return Outcome("interrupted")  # not "unstarted", which would repeat a run with `recover=False`
    except BaseException as error:
        outcome = raised(attempt, error)
    if attempt.step_runner is None:
        return outcome
    outcome = attempt.step_runner.judge(outcome)
    return timed_out(attempt) if outcome.kind == "interrupted" and attempt.stop_reason == "timeout" else outcome


def _load(attempt: Attempt) -> Outcome | tuple[Sequence[object], dict[str, Any]]:
    run, arguments = attempt.run, attempt.entry.handler.arguments
    notes: RunNotes = {} if run.notes_json is None else run.notes
    if "variables" in notes and attempt.app is not None:
        attempt.app.propagation.restore(run)
    try:
        text = arguments.from_result(run.args) if run.kind == "piped" and run.args else run.args
        args, kwargs = arguments.load(text, attempt.policy.keep_args == "never", notes.get("positional") or 0)
    except BadInput as error:
        return Outcome("unfit", arguments.schema, reason=str(error), error=str(error))
    except Exception as error:  # from a validator of the user's
        return raised(attempt, error)
    if notes.get("alert"):
        kwargs |= {name: Alert(**kwargs[name]) for name in arguments.untyped[:1] if name in kwargs}
    for name in kwargs.keys() & arguments.untyped[:1] if notes.get("on_failure") else ():
        kwargs[name] = round_trip_for(Run).decode(dumps(kwargs[name]))
    return args, kwargs


async def _enter_wraps(attempt: Attempt, stack: AsyncExitStack, *, on_loop: bool) -> None:
    for wrap in attempt.env.wraps:
        if not wrap.is_async:
            stack.enter_context(wrap.open())
        elif on_loop:
            await stack.enter_async_context(wrap.open())


async def _supply(scope: Scope, args: Sequence[object], kwargs: dict[str, Any]) -> tuple[list[object], dict[str, Any]]:
    async def value_of(item: object) -> object:
        return await scope.supply(item.provider, use_cache=item.use_cache) if isinstance(item, Need) else item

    return [await value_of(item) for item in args], {name: await value_of(item) for name, item in kwargs.items()}


async def _await_returned(attempt: Attempt, value: Awaitable[Any]) -> Any:
    """The rest of the attempt is in a thread, so this is all that the async wraps can be around."""
    attempt.coroutine, result = asyncio.current_task(), None
    try:
        async with AsyncExitStack() as stack:
            for wrap in attempt.env.wraps:
                if wrap.is_async:
                    await stack.enter_async_context(wrap.open())
            result = await value
    finally:
        attempt.coroutine = None
    return result


def _returned(attempt: Attempt, value: object) -> Outcome:
    sizes, pipes = attempt.env.sizes, attempt.entry.pipes
    try:
        if isinstance(value, Continue | Await):
            checkpoint = None if value.checkpoint is None else sizes.json(value.checkpoint, "the checkpoint")
            if isinstance(value, Continue):
                return Outcome("continued", checkpoint, delay=value.after)
            fields, otherwise = input_schema(value.fields), value.on_timeout
            otherwise = None if otherwise is None else sizes.json(otherwise, "the checkpoint in on_timeout")
            return Outcome("awaiting", checkpoint, delay=value.timeout, fields=fields, on_timeout=otherwise)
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
    error = signal_in(error) or error
    is_lost = isinstance(error, ClaimLost) and attempt.has_lost_claim
    if is_lost or isinstance(error, Suspended) or (attempt.noticed and attempt.stop_reason in ("shutdown", "lease")):
        return Outcome("interrupted")
    if isinstance(error, Skip):
        return Outcome("skipped", reason=_why(error))
    if isinstance(error, Fail):
        return Outcome("failed", reason=_why(error), error=traceback_text(error), exception=error)
    if isinstance(error, RetryAfter):
        return Outcome("errored", reason=str(error), error=traceback_text(error), delay=error.delay)
    if attempt.noticed and attempt.stop_reason == "timeout":
        return timed_out(attempt, traceback_text(error))
    if type(error) is TocsinError:  # an action's command or call failed, and our own frames would explain nothing
        return Outcome("errored", reason=_why(error), error=str(error), error_types=class_names(error))
    text = traceback_text(error)
    return Outcome("errored", reason=summary(error), error=text, error_types=class_names(error), exception=error)


def timed_out(attempt: Attempt, where: str = "") -> Outcome:
    limit = duration_in_words(attempt.policy.timeout) if attempt.policy.timeout else "its time"
    return Outcome(
        "errored",
        reason="timeout",
        error=f"{where}{STOPPED_BY_TIMEOUT}, after {limit}.\n",
        error_types=class_names(TimeoutError()),
    )


def _why(error: BaseException) -> str | None:
    return summary(error).partition(": ")[2] or None
