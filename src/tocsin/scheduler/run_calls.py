"""The calls on runs."""

import asyncio
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from math import inf
from typing import Any, Protocol, cast

from tocsin import ops
from tocsin._util.aio import awaitable
from tocsin._util.log import log
from tocsin._util.times import Duration, Instant, parse_duration
from tocsin.errors import BadArguments, BadInput, WaitTimeout, short_repr
from tocsin.handlers.arguments import PositionalFirst, args_text
from tocsin.handlers.context import current_attempt
from tocsin.handlers.tasks import AnyTask, handler_of, task_name
from tocsin.handlers.tracing import trace_context
from tocsin.model.conversions import batch_records, run_record
from tocsin.model.enqueue_options import EnqueueOptions, check_enqueue_options
from tocsin.model.policy import load_policy, options_text
from tocsin.model.records import Result, Run, TaskInfo
from tocsin.model.retry import Retry
from tocsin.model.rows import FINISHED, dumps, loads
from tocsin.scheduler import checks
from tocsin.scheduler.base import Base


# `awaitable` cannot carry a type variable from a parameter to the result, so these two calls spell theirs out.
class _Wait(Protocol):
    coroutine: object

    def __call__(self, run_id: int | Run[Result], timeout: Duration | None = None) -> Run[Result]: ...
    async def aio(self, run_id: int | Run[Result], timeout: Duration | None = None) -> Run[Result]: ...


class _Get(Protocol):
    def __call__(self, run_id: int | Run[Result]) -> Run[Result]: ...
    async def aio(self, run_id: int | Run[Result]) -> Run[Result]: ...


def _typed_wait(call: object) -> _Wait:
    return cast(_Wait, call)


def _typed_get(call: object) -> _Get:
    return cast(_Get, call)


class RunCalls(Base):
    @awaitable
    def enqueue(
        self,
        task: AnyTask | str,
        args: Mapping[str, Any] | None = None,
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
        actor: str | None = None,
    ) -> Run:
        """Store one run. While a run with `key` is unfinished, the same key returns that run. `actor` audits it."""
        given = EnqueueOptions(at, delay, priority, key, queue, timeout, retry, expires, tags, debounce, max_wait)
        run = self._enqueue(task, [args], given, connection, actor)[0]
        if (
            key is not None
            and (attempt := current_attempt.get(None))
            and attempt.app is self._runtime
            and attempt.run.id == run.id
        ):
            log.warning("run %d enqueued its own key, which stores nothing: to go on, return Continue(…)", run.id)
        return run

    @awaitable
    def enqueue_many(
        self,
        task: AnyTask | str,
        args_list: Iterable[Mapping[str, Any] | None],
        *,
        at: Instant | None = None,
        delay: Duration | None = None,
        priority: int | None = None,
        connection: object = None,
        queue: str | None = None,
        timeout: Duration | None = None,
        retry: Retry | int | None = None,
        expires: Duration | Instant | None = None,
        tags: Sequence[str] | None = None,
        actor: str | None = None,
    ) -> list[Run]:
        """Store one run for each set of arguments, all or none."""
        if isinstance(args_list, Mapping | str) or not isinstance(args_list, Iterable):
            raise BadArguments(f"enqueue_many takes a list of dicts, not a {type(args_list).__name__}")
        given = EnqueueOptions(at, delay, priority, None, queue, timeout, retry, expires, tags)
        return self._enqueue(task, list(args_list), given, connection, actor)

    @awaitable
    def cancel(self, run_id: int | Run, *, actor: str | None = None, connection: object = None) -> Run:
        """A run that is going is told to stop, and shows as running until it has."""
        return run_record(
            self._backend.transact(partial(ops.runs.cancel, run_id=checks.run_number(run_id), actor=actor), connection)
        )

    @awaitable
    def dismiss(self, run_id: int | Run, *, actor: str | None = None) -> Run:
        """End the warning about a failed or dropped run, and the earlier ones of its job or task."""
        return run_record(
            self._backend.transact(partial(ops.health.dismiss, run_id=checks.run_number(run_id), actor=actor))
        )

    @awaitable
    def retry(
        self,
        run_id: int | Run,
        from_step: str | int | None = None,
        *,
        actor: str | None = None,
        connection: object = None,
    ) -> Run:
        """Give a failed, cancelled or skipped run fresh attempts, with its checkpoint and no deadline.

        It goes on from its failed step. `from_step`, a name or a position, discards that step and all later ones.
        """
        if from_step is not None and type(from_step) not in (str, int):
            raise BadInput(f"bad from_step {short_repr(from_step)}: give a step's name or position")
        use_case = partial(ops.retry.retry, run_id=checks.run_number(run_id), actor=actor, from_step=from_step)
        return run_record(self._backend.transact(use_case, connection))

    @awaitable
    def provide(
        self,
        run_id: int | Run,
        values: Mapping[str, Any],
        *,
        question: str | None = None,
        actor: str | None = None,
        connection: object = None,
    ) -> Run:
        """Give a run the input that it awaits. With its `question`, an answer never goes to a later one."""
        number = checks.run_number(run_id)
        plain = loads(args_text(f"run {number}", values, self._runtime.settings.sizes))
        return run_record(
            self._backend.transact(
                partial(
                    ops.runs.provide,
                    run_id=number,
                    values=plain,
                    question=checks.name(question, "question"),
                    actor=actor,
                ),
                connection,
            )
        )

    @_typed_wait
    @awaitable
    def wait(self, run_id: int | Run, timeout: Duration | None = None) -> Run:
        """The run once it has finished, however it ended. Raises `WaitTimeout` after `timeout`."""
        pause_after = _pacer(timeout)
        while (run := self.get_run(run_id)).state not in FINISHED:
            time.sleep(pause_after(run))
        return run

    async def _wait(self, run_id: int | Run, timeout: Duration | None = None) -> Run:
        pause_after = _pacer(timeout)
        while (run := await self.get_run.aio(run_id)).state not in FINISHED:
            await asyncio.sleep(pause_after(run))
        return run

    wait.coroutine = _wait

    @_typed_get
    @awaitable
    def get_run(self, run_id: int | Run) -> Run:
        """The run as it is now. Raises `NotFound` if there is none, or it has been pruned."""
        return run_record(self._backend.read(partial(ops.queries.run, run_id=checks.run_number(run_id))))

    @awaitable
    def tasks(self) -> list[TaskInfo]:
        """The tasks that programs have published in the store, with the JSON Schema of their arguments."""
        rows = self._backend.read(ops.queries.published_tasks)
        return [TaskInfo(row.name, loads(row.args_schema, {}), loads(row.policy, {})) for row in rows]

    def _enqueue(
        self,
        task: AnyTask | str,
        args_list: Sequence[object],
        given: EnqueueOptions,
        connection: object,
        actor: str | None,
    ) -> list[Run]:
        settings = self._runtime.settings
        sizes = settings.sizes
        name = sizes.name(task_name(task), "task name")
        placement = check_enqueue_options(given, settings.tz, sizes)
        local = self._registry.tasks.get(name) if isinstance(task, str) else handler_of(task)
        texts = _check_each(
            partial(local.arguments.dump if local else partial(args_text, name), sizes=sizes), args_list
        )
        notes: dict[str, object] = {
            "tz": None if settings.tz == "UTC" else settings.tz,
            "trace": trace_context(),
            "tags": placement.tags,
        }
        if self._runtime.propagation.variables:
            notes["variables"] = self._runtime.propagation.capture(sizes)
        if args_list and isinstance(args_list[0], PositionalFirst):
            notes["positional"] = args_list[0].positional
        notes = {key: value for key, value in notes.items() if value}
        known = None
        if local is not None:
            known = load_policy(options_text((settings.defaults or {}) | local.options)), local.arguments.schema
        use_case = partial(
            ops.enqueue.enqueue if actor is None else partial(ops.enqueue.enqueue_audited, actor=actor),
            task=name,
            args=texts,
            placement=placement,
            known=known,
            notes=dumps(notes) if notes else None,
        )
        atomic = len(texts) > 1 or placement.debounces or bool(placement.tags) or actor is not None
        rows = self._backend.transactions.run(use_case, self._backend.joined(connection), atomic=atomic)
        return batch_records(rows)


def _pacer(timeout: Duration | None) -> Callable[[Run], float]:
    """Gives the growing pause before the next look at an unfinished run, or raises once the time is up."""
    began, limit = time.monotonic(), inf if timeout is None else parse_duration(timeout, "timeout").total_seconds()

    def pause_after(run: Run) -> float:
        if (waited := time.monotonic() - began) >= limit:
            raise WaitTimeout(f"run {run.id} is still {run.state} after {short_repr(timeout)}")
        return min(0.003 + waited / 2, 0.2, limit - waited)

    return pause_after


def _check_each(dump: Any, args_list: Sequence[object]) -> list[str]:
    texts: list[str] = []
    try:
        texts.extend(map(dump, args_list))
    except BadInput as error:
        if len(args_list) > 1:
            raise type(error)(f"item {len(texts)} of enqueue_many: {error}") from None
        raise
    return texts
