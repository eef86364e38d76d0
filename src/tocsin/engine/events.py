"""Turns what happened into log lines and events."""

import asyncio
import inspect
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import nullcontext
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from tocsin._util.aio import running_loop
from tocsin._util.log import log
from tocsin._util.times import from_micros
from tocsin.engine import sentry
from tocsin.engine.event_log import log_line
from tocsin.errors import BadInput, short_repr, unknown
from tocsin.handlers.handler import takes
from tocsin.model.conversions import run_record
from tocsin.model.records import Event
from tocsin.model.rows import MINUTE

if TYPE_CHECKING:
    from tocsin.ops.unit_of_work import PendingEvent


LOGGED_OVERDUE = 20  # in a minute
_JOB_EVENTS = "added pending_approval approved rejected paused resumed removed retired expired overdue late resolved"
_RUN_EVENTS = "started succeeded retrying failed skipped cancelled recovered awaiting_input slow"
EVENTS = (
    *(f"job.{name}" for name in _JOB_EVENTS.split()),
    *(f"run.{name}" for name in _RUN_EVENTS.split()),
    "instance.gone",
    "quota.denied",
    "heartbeat",
)
_LEVELS = (
    dict.fromkeys(EVENTS, logging.INFO)
    | dict.fromkeys(["run.started", "job.added", "heartbeat"], logging.DEBUG)
    | dict.fromkeys(["run.retrying", "run.recovered", "job.overdue", "job.paused", "quota.denied"], logging.WARNING)
    | dict.fromkeys(["instance.gone", "job.retired"], logging.WARNING)
    | dict.fromkeys(["run.slow", "job.late"], logging.WARNING)
    | {"run.failed": logging.ERROR}
)


class EventPublisher:
    """Logs each event and calls its listeners, on the calling thread."""

    def __init__(self) -> None:
        self.loop: asyncio.AbstractEventLoop | None = None  # the host's, for listeners that are coroutines
        self._listeners: dict[str, list[Callable[[Event], Any]]] = {}
        self._background: set[Future[None]] = set()
        self._overdue_since = self._overdue_count = 0

    def subscribe(self, pattern: str, listener: Callable[[Event], Any]) -> None:
        if not takes(listener, 1):
            raise BadInput(f"bad listener {short_repr(listener)}: give a function of one argument, the event")
        for name in matching(pattern):
            self._listeners.setdefault(name, []).append(listener)

    def wants(self, name: str) -> bool:
        return name in self._listeners or log.isEnabledFor(_LEVELS[name])

    def publish(self, events: "Sequence[PendingEvent]", now: int) -> None:
        for item in events:
            level = logging.INFO if item.by_call else _LEVELS[item.name]
            if log.isEnabledFor(level) and (item.name != "job.overdue" or self._logs_overdue(now)):
                _log(item, level, now)
            if listeners := self._listeners.get(item.name):
                run = run_record(item.run) if item.run else None
                event = Event(item.name, from_micros(now), item.job, run, item.text)
                for listener in listeners:
                    self._tell(listener, event)

    def drain(self, timeout: float) -> None:
        """Wait for the listeners that are still going on a loop, unless that would block it."""
        if running_loop() is None:
            wait(self._background.copy(), timeout)

    def _logs_overdue(self, now: int) -> bool:
        """After downtime every job is overdue at once, and a line for each would bury the log."""
        if abs(now - self._overdue_since) >= MINUTE:
            self._overdue_since, self._overdue_count = now, 0
        self._overdue_count += 1
        if self._overdue_count == LOGGED_OVERDUE + 1:
            log.warning("more jobs are overdue than are logged: see `tocsin status`")
        return self._overdue_count <= LOGGED_OVERDUE

    def _tell(self, listener: Callable[[Event], Any], event: Event) -> None:
        try:
            result = listener(event)
            if inspect.iscoroutine(result):
                self._run(_guarded(result, event))
        except KeyboardInterrupt:
            raise
        except BaseException:
            log.exception("a listener of %s failed", event.name)

    def _run(self, coroutine: Any) -> None:
        loop = running_loop() or self.loop
        if loop is None or loop.is_closed():
            asyncio.run(coroutine)
        else:
            self._background.add(future := asyncio.run_coroutine_threadsafe(coroutine, loop))
            future.add_done_callback(self._background.discard)


def _log(event: "PendingEvent", level: int, now: int) -> None:
    line, exc_info, run = log_line(event, now), _exc_info(event.exception), event.run
    facts: dict[str, object] = {"event": event.name, "job": event.job, "task": run and run.task}
    facts |= {"run_id": run and run.id, "attempt": run and run.attempt}
    with sentry.reported(line, exc_info, facts) if event.name == "run.failed" else nullcontext():
        log.log(level, "%s", line, extra=facts, exc_info=exc_info)


def _exc_info(error: BaseException | None) -> Any:
    return None if error is None else (type(error), error, error.__traceback__)


def matching(pattern: str) -> list[str]:
    names = [name for name in EVENTS if isinstance(pattern, str) and fnmatchcase(name, pattern.strip().lower())]
    if not names:
        raise BadInput(unknown("event", pattern, EVENTS))
    return names


async def _guarded(coroutine: Any, event: Event) -> None:
    try:
        await coroutine
    except (Exception, SystemExit):
        log.exception("a listener of %s failed", event.name)
