"""Starting, stopping and ticking, and the health of it all."""

import asyncio
import atexit
import signal
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from functools import partial
from queue import Empty, SimpleQueue
from typing import Self

from tocsin.aio import awaitable, awaiter
from tocsin.context import handle
from tocsin.engine.instance import Instance, Program
from tocsin.engine.role import log
from tocsin.engine.ticker import Ticker
from tocsin.errors import Conflict, TocsinError
from tocsin.ops import queries
from tocsin.records import Health, Run
from tocsin.scheduler.base import Base

EXIT_ON_FAILURE = 75  # EX_TEMPFAIL
LISTENER_SECONDS = 5  # how long stopping waits for listeners on the host's loop


class Lifecycle(Base):
    _failed = False
    _stop_requests: "SimpleQueue[None] | None" = None

    @awaitable
    def start(self) -> None:
        """Start an instance in the background. With `.aio`, coroutines run on the caller's event loop."""
        with self._switch:
            if self._live or not self._settings.enabled:
                return
            if self._core.store.location.in_memory and self._core.store.clock.manual is None:
                log.warning("the store is in memory: jobs and runs will be lost when this process ends")
            self._herald.loop = _host_loop()
            instance = Instance(self._program(), self._herald.loop)
            instance.on_failure, self._failed = partial(self._stop_after_failure, instance), False
            instance.open()
            self._instance = instance  # before any run begins, as a handler may ask whether the scheduler is started
            atexit.register(self._stop_at_exit)
            instance.start()
            instance.keeper.wake()  # for what was registered meanwhile

    @awaitable
    def stop(self) -> None:
        """Claim no more, wait up to `grace`, and hand back the runs that have not finished."""
        attempt = handle.get(None)
        if attempt is not None and attempt.app is self:  # it would wait for itself
            self._stop_in_background()
        else:
            self._stop()

    def serve(self) -> None:
        """Run until SIGINT, SIGTERM or `stop`. A second signal cuts the grace period short."""
        with self._signals() as requests:
            self.start()
            while self._live:
                with suppress(Empty):
                    requests.get(timeout=1)  # not for ever: Windows delivers signals only in between
                    self.stop()
        if self._failed:
            raise SystemExit(EXIT_ON_FAILURE)

    @awaitable
    def tick(self) -> list[Run]:
        """With no instance started: plan and run what is due, and what that leads to at once. Returns those runs."""
        if not self._settings.enabled and self._core.store.clock.manual is None:
            return []
        with self._ticker() as ticker:
            ticker.tick()
            ran = ticker.attempted()
            ticker.prune()
        self._failed = ticker.failed
        return ran

    @awaitable
    def health(self) -> Health:
        """What is wrong with the store, the instances, the jobs or this process's own instance. It never raises."""
        try:
            health = self._core.store.read(queries.health)
        except TocsinError as error:
            health = Health(False, [str(error)], [], [])
        problems = self._local_problems()
        return replace(health, ok=health.ok and not problems, problems=health.problems + problems)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    async def __aenter__(self) -> Self:
        await self.start.aio()
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.stop.aio()

    @asynccontextmanager
    async def lifespan(self, host: object = None) -> AsyncIterator[None]:
        """For `FastAPI(lifespan=app.lifespan)`."""
        async with self:
            yield

    def _local_problems(self) -> list[str]:
        return instance.problems() if (instance := self._live) else []

    def _program(self) -> Program:
        return Program(self, self._core, self._settings, self._catalog, self._herald, self._authorize)

    def _ticker(self) -> Ticker:
        """The first one counts as this scheduler's start, for `run_on_start`."""
        if self._live:
            raise Conflict("tick() is for a scheduler that is not started; this one is already running by itself")
        starting, self._has_ticked = not self._has_ticked, True
        return Ticker(self._program(), _host_loop(), starting=starting)

    def _stop_after_failure(self, instance: Instance) -> None:
        """The failure may come before `start` has returned."""
        if not self._failed:
            self._failed = True
            log.error("stopping, because a task with exit_on_failure has failed")
            instance.dispatcher.stop()
            self._stop_in_background(only=instance)

    def _stop_in_background(self, only: Instance | None = None) -> None:
        threading.Thread(target=self._stop, args=[only], name="tocsin-stopping").start()

    def _stop(self, only: Instance | None = None) -> None:
        with self._switch:
            if only not in (None, self._live):
                return
            if instance := self._live:
                try:
                    instance.stop()
                    self._herald.drain(LISTENER_SECONDS)
                finally:
                    self._instance = self._herald.loop = None
                    atexit.unregister(self._stop_at_exit)
            if self._stop_requests is not None:
                self._stop_requests.put(None)

    def _stop_at_exit(self) -> None:
        if instance := self._live:
            instance.stop(exiting=True)

    @contextmanager
    def _signals(self) -> Iterator["SimpleQueue[None]"]:
        requests: SimpleQueue[None] = SimpleQueue()  # unlike an Event, safe to use from a signal handler
        received = []

        def on_signal(number: int, _frame: object) -> None:
            received.append(number)
            if len(received) > 1 and self._instance is not None:
                self._instance.hurry = True
            requests.put(None)

        in_main = threading.current_thread() is threading.main_thread()
        previous = {number: signal.signal(number, on_signal) for number in (signal.SIGINT, signal.SIGTERM) if in_main}
        self._stop_requests = requests
        try:
            yield requests
        finally:
            self._stop_requests = None
            for number, handler in previous.items():
                signal.signal(number, handler)
            if received and previous.get(signal.SIGINT) is signal.default_int_handler:
                # A late Ctrl-C ends the process as a late SIGTERM does, rather than raise inside some exit hook.
                atexit.register(signal.signal, signal.SIGINT, signal.SIG_DFL)


def _host_loop() -> asyncio.AbstractEventLoop | None:
    caller = awaiter.get()
    return None if caller is None else caller.loop
