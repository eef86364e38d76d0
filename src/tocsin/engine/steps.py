"""Runs an attempt's steps and waits, or replays those that have ended.

As in `journal`, a coroutine that is not `awaited` never suspends.
"""

import inspect
import threading
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from tocsin._util.aio import running_loop
from tocsin._util.digests import digest
from tocsin._util.log import log
from tocsin._util.loops import run_here
from tocsin._util.schemas import holds_secret
from tocsin._util.sizes import one_line
from tocsin._util.times import micros
from tocsin.engine.journal import Identity, Journal, blocking
from tocsin.engine.step_store import RETRY_SECONDS
from tocsin.engine.tracebacks import chain, traceback_text
from tocsin.errors import BadInput, ClaimLost, StepFailed, TocsinError, WaitTimeout, summary
from tocsin.handlers.context import current_step
from tocsin.handlers.handler import class_names
from tocsin.handlers.round_trip import round_trip_for
from tocsin.handlers.scope import around_blocking
from tocsin.handlers.signals import Fail, RetryAfter, Skip, Suspended, signal_in
from tocsin.handlers.steps import StepDefinition
from tocsin.handlers.waits import Wait
from tocsin.model.rows import FAILED, SUCCEEDED, dumps, loads
from tocsin.model.steps import WAITS, StepRow
from tocsin.ops import steps
from tocsin.rules.outcomes import Outcome, delay_before_retry
from tocsin.store.failures import is_outage, is_transient
from tocsin.store.handler_transaction import open_transaction
from tocsin.store.uncommitted import Writes

if TYPE_CHECKING:
    from tocsin.engine.attempt import Attempt

# A transaction that is lost again each time that the store is back is probably the cause itself.
MAX_LOSSES = 5


class _Body(NamedTuple):
    function: Callable[..., Any]
    args: Sequence[object]
    kwargs: dict[str, object]

    def __call__(self, *conn: object) -> Any:
        return self.function(*conn, *self.args, **self.kwargs)


class StepRunner:
    """Made when an attempt's handler first calls a step or waits."""

    def __init__(self, attempt: "Attempt") -> None:
        self.journal = Journal(attempt)
        self._attempt = attempt
        self._in_transaction = threading.Lock()  # an attempt has one at a time
        self._causes: dict[int, BaseException] = {}  # by position, of the steps that failed in this attempt
        self._failures: list[tuple[BaseException, int]] = []  # what the handler was told, with the step's position

    def call(
        self,
        definition: StepDefinition,
        key: str | None,
        function: Callable[..., Any],
        args: Sequence[object],
        kwargs: dict[str, object],
        *,
        awaited: bool,
    ) -> Any:
        self._attempt.refuse_in_transaction(f"step {definition.name!r}")
        identity = self.journal.identify(definition.name, key, "give each call its own .options(key=…)")
        given = None if self._attempt.policy.keep_args == "never" else definition.digest(args, kwargs)
        running = self._run(definition, identity, given, _Body(function, args, kwargs), awaited)
        return running if awaited else run_here(running)

    def call_with_connection(self, function: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
        """A transactional step inside another step."""
        with self._attempt.transaction() if open_transaction() is None else nullcontext(open_transaction()) as conn:
            return function(conn, *args, **kwargs)

    def wait(self, wait: Wait, *, awaited: bool) -> Any:
        if (inside := current_step.get()) is not None:
            raise Fail(f"step {inside.label} cannot call current().{wait.kind}: wait in the handler, between steps")
        self._attempt.refuse_in_transaction(f"current().{wait.kind}")
        waiting = self._wait(wait, self.journal.identify(wait.name, None, "give each wait its own name="), awaited)
        return waiting if awaited else run_here(waiting)

    def judge(self, outcome: Outcome) -> Outcome:
        """The attempt's outcome, given the handler's. A stored failure would only come again, so it is not retried."""
        if (verdict := self.journal.verdict) is not None:
            return verdict
        for error, is_cause in chain(outcome.exception):
            for position in (position for told, position in self._failures if told is error):
                return replace(outcome, kind=outcome.kind if is_cause else "failed", failed_step=position)
        return outcome

    async def _run(
        self, definition: StepDefinition, identity: Identity, given: str | None, body: _Body, awaited: bool
    ) -> Any:
        journal = self.journal
        while True:
            with journal.under_way(identity):
                step, _ = await journal.find(identity, "step", given, awaited)
                if step.state == WAITS and (step.wake_at is None or step.wake_at <= self._attempt.now()):
                    attempting = partial(self._attempt_once, definition, replace(step), body)
                    if awaited and not definition.is_async:
                        step = await blocking(partial(_run_blocking, attempting), awaited)
                    else:
                        step = await attempting(awaited)
            if step.state == FAILED:
                raise self._failure(step)
            if step.state == SUCCEEDED:
                return self._rebuilt(step, definition.result_type.decode)
            await journal.pause(step, awaited)

    async def _attempt_once(self, definition: StepDefinition, step: StepRow, body: _Body, awaited: bool) -> StepRow:
        step.attempts += 1
        app = self._attempt.app
        if app and app.framework and not awaited and running_loop() is None:  # an outage may have passed between steps
            app.framework.check_connections()
        writes = Writes([*body.args, *body.kwargs.values()], self._attempt.supplied)
        inside = current_step.set(step)
        try:
            with writes.noted():
                if definition.is_transactional:
                    step = self._transact(definition, step, body, writes)
                else:
                    step = self._succeeded(definition, step, await body() if awaited else body(), writes)
        except Exception as error:
            if writes.lock(self._attempt.env.store.location.path):  # storing the error would wait for ever
                raise self._refuse_uncommitted(step, f"raised {type(error).__name__}") from None
            self._note_error(definition, step, signal_in(error) or error)
        finally:
            current_step.reset(inside)
        if definition.is_transactional and step.state == SUCCEEDED:
            self.journal.remember(step)
        else:
            await self.journal.store(step, awaited)
        return step

    def _transact(self, definition: StepDefinition, step: StepRow, body: _Body, writes: Writes) -> StepRow:
        """A transaction that the store has lost is made again, and costs no attempt (G9)."""
        attempt, location, losses = self._attempt, self._attempt.env.store.location, 0
        ended: list[StepRow] = []
        while True:
            ended.clear()
            is_cut_off = False
            try:
                with (
                    self._in_transaction,
                    attempt.transaction(lambda db: steps.store(db, attempt.run, ended[0])) as conn,
                ):
                    try:
                        ended.append(self._succeeded(definition, step, body(conn), writes))
                    finally:
                        is_cut_off = conn.invalidated
                return ended[0]
            except Exception as error:
                # We cut off a transaction that takes too long ourselves, and say so with a plain `TocsinError`.
                is_lost = (is_cut_off and type(error) is not TocsinError) or is_outage(location, error)
                # This waits until the store is back. The commit may have gone through, and only its reply been lost.
                stored = self.journal.ask("get", step.position) if ended or is_lost else None
                if ended and stored is not None and stored.state == SUCCEEDED:
                    return ended[0]
                losses += not (is_passing := is_transient(location, error))
                if not is_lost or attempt.stop_reason is not None or losses > MAX_LOSSES:
                    raise
            time.sleep(RETRY_SECONDS * (1 if is_passing else losses - 1))

    def _succeeded(self, definition: StepDefinition, step: StepRow, value: object, writes: Writes) -> StepRow:
        if self._attempt.noticed:  # it knew that it was to stop, so it may not have finished
            raise self.journal.interrupt()
        if writes.are_uncommitted(is_alone=self.journal.has_one_under_way):
            raise self._refuse_uncommitted(step, "returned")
        if inspect.iscoroutine(value):
            value.close()
            raise Fail("it returned a coroutine: a decorator between @step and an `async def` must be async too")
        try:
            text = self._attempt.env.sizes.json(definition.result_type.encode(value, "its result"), "its result")
            definition.result_type.decode(text)
        except BadInput as error:  # doing the work again would only give the same value
            raise Fail(str(error)) from None
        ended = replace(step, result=text, reason=None, wake_at=None)
        ended.end(SUCCEEDED, self._attempt.now())
        return ended

    def _refuse_uncommitted(self, step: StepRow, ended: str) -> Suspended:
        """The step is not stored, and the handler unwinds, so that its session is rolled back."""
        return self.journal.fail(
            f"step {step.label} {ended} with uncommitted writes in a SQLAlchemy session or connection, which a wait or "
            "a crash would lose: commit inside the step, as `with Session(engine) as db, db.begin():` does there, "
            "or use a transactional step"
        )

    def _note_error(self, definition: StepDefinition, step: StepRow, error: BaseException) -> None:
        attempt = self._attempt
        if attempt.stop_reason is not None or (isinstance(error, ClaimLost) and attempt.has_lost_claim):
            raise self.journal.interrupt()
        if isinstance(error, Skip):
            raise error
        retry, now = definition.retry or attempt.policy.retry, attempt.now()
        retried = definition.retry_on if definition.retry else attempt.entry.handler.retry_on
        why = str(error) or "it failed" if isinstance(error, Fail | RetryAfter) else summary(error)
        step.reason = one_line(attempt.secrets.star(why))
        step.error = attempt.secrets.star(traceback_text(error)).replace("\0", "\ufffd")
        is_excluded = retried is not None and not isinstance(error, RetryAfter) and not retried & class_names(error)
        if isinstance(error, Fail) or is_excluded or step.attempts >= retry.attempts:
            step.wake_at, step.last_begun, self._causes[step.position] = None, self.journal.last_position, error
            step.end(FAILED, now)
        else:
            asked = error.delay if isinstance(error, RetryAfter) else None
            step.wake_at = now + micros(delay_before_retry(retry, step.attempts, step.run_id, asked))
            run = attempt.run
            log.warning("%s (run %d) will retry step %s: %s", run.job or run.task, run.id, step.label, step.reason)

    async def _wait(self, wait: Wait, identity: Identity, awaited: bool) -> Any:
        journal, is_secret = self.journal, self._attempt.policy.keep_args == "never"
        given = digest(dumps([wait.topic, [call[: 1 if is_secret else 2] for call in wait.calls]]))
        while True:
            with journal.under_way(identity):
                step, is_new = await journal.find(identity, wait.kind, given, awaited)
                if is_new:
                    step.topic = wait.topic
                    step.wake_at = wait.until if wait.duration is None else step.started_at + micros(wait.duration)
                    if wait.model is not None and holds_secret(schema := round_trip_for(wait.model).list_schema):
                        step.message_schema = schema
                if step.state == WAITS:
                    step = await self._look(wait, replace(step, last_begun=journal.last_position), is_new, awaited)
                if step.state == SUCCEEDED and wait.model is not None and not step.attempts:
                    step = await self._check_message(wait, replace(step, attempts=1), awaited)
            if step.state == FAILED:
                raise self._failure(step)
            if step.state == SUCCEEDED:
                return self._answer(wait, step)
            await journal.pause(step, awaited)

    async def _look(self, wait: Wait, step: StepRow, is_new: bool, awaited: bool) -> StepRow:
        """Store the wait, and end it if what it waits for has come."""
        now = self._attempt.now()
        if wait.kind == "sleep":
            if (step.wake_at or 0) <= now:
                step.end(SUCCEEDED, now)
            if is_new or step.state == SUCCEEDED:
                await self.journal.store(step, awaited)
            return step
        details: list[object] = [now] if wait.kind == "receive" else [wait.calls, not wait.return_errors]
        found: StepRow = await blocking(partial(self.journal.ask, wait.kind, step, *details), awaited)
        self.journal.remember(found)
        return found

    async def _check_message(self, wait: Wait, step: StepRow, awaited: bool) -> StepRow:
        """Once only: a model that changes in a deploy must not turn a success into a failure, and start an undo."""
        try:
            round_trip_for(wait.model).decode(step.result or "null")
        except BadInput as error:
            step.state, step.last_begun = FAILED, self.journal.last_position
            step.reason = one_line(self._attempt.secrets.star(f"the message on {step.topic!r} is bad: {error}"))
        await self.journal.store(step, awaited)
        return step

    def _answer(self, wait: Wait, step: StepRow) -> Any:
        if wait.kind == "gather":
            outcomes = zip(loads(step.children), loads(step.result), strict=True)
            return [StepFailed(step.name, why, run_id=run_id) if why else value for (run_id, why), value in outcomes]
        return loads(step.result) if wait.model is None else self._rebuilt(step, round_trip_for(wait.model).decode)

    def _rebuilt(self, step: StepRow, decode: Callable[[str], object]) -> object:
        try:
            return decode(step.result or "null")
        except BadInput as error:
            raise self.journal.fail(f"the stored result of step {step.label} cannot be replayed: {error}") from None

    def _failure(self, step: StepRow) -> TocsinError:
        reason = step.reason or ""
        child = next((run_id for run_id, why in loads(step.children, []) if why == reason), None)
        has_timed_out = step.kind == "receive" and step.result is None
        failure = WaitTimeout(reason) if has_timed_out else StepFailed(step.name, reason, step.error, child)
        failure.__cause__ = self._causes.get(step.position)
        if failure.__cause__ is None and step.error:
            failure.add_note(step.error)
        self._failures.append((failure, step.position))
        return failure


def _run_blocking(attempting: Callable[[bool], Coroutine[Any, Any, StepRow]]) -> StepRow:
    with around_blocking.get()():
        return run_here(attempting(False))
