"""The calls that start, stop and tick a scheduler, and ask for its health."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from queue import Empty
from typing import Self

from tocsin import ops
from tocsin._util.aio import awaitable, awaiting_loop
from tocsin.errors import EXIT_ON_FAILURE, TocsinError
from tocsin.handlers.context import current_attempt
from tocsin.model.records import Health, Run
from tocsin.scheduler.base import Base


class LifecycleCalls(Base):
    @awaitable
    def start(self) -> None:
        """Start an instance in the background. With `.aio`, coroutines run on the caller's event loop."""
        if self._runtime.settings.enabled:
            self._runtime.lifecycle.start(awaiting_loop.get())

    @awaitable
    def stop(self) -> None:
        """Claim no more, wait up to `grace`, and hand back the runs that have not finished."""
        attempt = current_attempt.get(None)
        if attempt is not None and attempt.app is self._runtime:  # it would wait for itself
            self._runtime.lifecycle.stop_in_background()
        else:
            self._runtime.lifecycle.stop()

    def serve(self) -> None:
        """Run until SIGINT, SIGTERM or `stop`. A second signal cuts the grace period short."""
        with self._runtime.lifecycle.stop_requests() as requests:
            self.start()
            while self._runtime.is_started:
                with suppress(Empty):
                    requests.get(timeout=1)  # not for ever: Windows delivers signals only in between
                    self.stop()
        if self._runtime.lifecycle.failed:
            raise SystemExit(EXIT_ON_FAILURE)

    @awaitable
    def tick(self) -> list[Run]:
        """With no instance started: plan and run what is due, and what that leads to at once. Returns those runs."""
        if not self._runtime.settings.enabled and self._runtime.backend.clock is None:
            return []
        return self._runtime.tick()

    @awaitable
    def health(self) -> Health:
        """What is wrong with the store, the instances, the jobs or this process's own instance. It never raises."""
        own = self._runtime.lifecycle.report()
        try:
            return self._runtime.backend.store.read(lambda db: ops.health.health(db, own))
        except TocsinError as error:
            return ops.health.without_store(str(error), own)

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
