"""Calls an ASGI application in this process, while it is up."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from datetime import timedelta
from typing import Any, Literal

import anyio
import httpx2

from tocsin._util.log import log
from tocsin._util.times import duration_in_words
from tocsin.actions import http_client
from tocsin.actions.facts import KEPT_OUTPUT
from tocsin.errors import BadInput, TocsinError, short_repr
from tocsin.handlers.context import current, current_attempt

LOCAL_URL = "http://localhost"
WAIT_SECONDS = 3.0
# A server builds the scope, and no part of a request can put this object into it.
_MARK_KEY, _MARK = "tocsin.scheduler", object()

Asgi = Callable[[Any, Any, Any], Awaitable[None]]


def is_scheduler(request: Mapping[str, Any]) -> bool:
    """Whether a request, or an ASGI scope, is a call that the scheduler made in process."""
    return getattr(request, "scope", request).get(_MARK_KEY) is _MARK


class Lifespan:
    """Follows a Starlette application's lifespan from outside all its middleware, however it was composed."""

    def __init__(self, api: Any) -> None:
        self.phase: Literal["unseen", "starting", "up", "down"] = "unseen"
        self.expected = False  # a server is sure to start this application
        self.loop: asyncio.AbstractEventLoop | None = None
        self.state: Mapping[str, Any] = {}
        self.on_build: list[Callable[[], None]] = []
        self.on_start: list[Callable[[], None]] = []
        self.on_stop: list[Callable[[], Awaitable[None]]] = []
        build = api.build_middleware_stack
        api.build_middleware_stack = lambda: self._around(build())
        api.state.tocsin_lifespan = self

    @classmethod
    def of(cls, api: Any) -> "Lifespan | None":
        while api is not None and not hasattr(api, "build_middleware_stack"):
            api = getattr(api, "app", None)  # middleware that was wrapped around it by hand
        return None if api is None else getattr(api.state, "tocsin_lifespan", None) or cls(api)

    def _around(self, stack: Asgi) -> Asgi:
        for hook in self.on_build:
            hook()

        async def application(scope: Any, receive: Any, send: Any) -> None:
            if scope["type"] == "lifespan":
                await self._follow(stack, scope, receive, send)
            else:
                await stack(scope, receive, send)

        return application

    async def _follow(self, stack: Asgi, scope: Any, receive: Any, send: Any) -> None:
        async def receiving() -> Any:
            message = await receive()
            if message["type"] == "lifespan.shutdown":
                for hook in self.on_stop:
                    await hook()
                self.phase = "down"
            return message

        async def sending(message: Any) -> None:
            if message["type"] == "lifespan.startup.complete":
                for hook in self.on_start:
                    hook()
                self.state, self.loop, self.phase = scope.get("state", {}), asyncio.get_running_loop(), "up"
            await send(message)

        self.phase = "starting"
        try:
            await stack(scope, receiving, sending)
        finally:
            self.state, self.loop, self.phase = {}, None, "down"


class LocalClient:
    """Sends requests to an application in this process, with no socket."""

    def __init__(self, api: Any) -> None:
        if not callable(api):
            raise BadInput(f"bad app {short_repr(api)}: give an ASGI application")
        self._api: Asgi = api
        self._lifespan = Lifespan.of(api)
        self._has_no_server = False

    async def ready(self) -> bool:
        """Waits a little for the application's start-up to finish."""
        lifespan, deadline = self._lifespan, time.monotonic() + WAIT_SECONDS
        if lifespan is None:
            return True
        ticking = (app := current_attempt.get().app) is None or not app.is_started
        if lifespan.phase != "starting" and (ticking or (self._has_no_server and lifespan.phase == "unseen")):
            return True
        while lifespan.phase != "up" and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        if lifespan.phase == "unseen" and not lifespan.expected:
            self._has_no_server = True
            return True
        if lifespan.phase == "unseen":
            advice = "serve it with its lifespan on, and give RouteJobs the outermost application"
            log.warning("%s waits for its web application to start: %s", current().task, advice)
        return lifespan.phase == "up"

    async def send(self, request: httpx2.Request, slow: timedelta) -> http_client.Reply:
        """On the server's loop, to which the application's pools and clients are tied."""
        loop = (self._lifespan and self._lifespan.loop) or asyncio.get_running_loop()
        stop = asyncio.Event()
        call = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._call(request, stop), loop))
        try:
            if not (await asyncio.wait([call], timeout=slow.total_seconds()))[0]:
                run = current()
                took = duration_in_words(slow)
                log.warning("%s (run %d) has taken over %s, and is waited for", run.job or run.task, run.run_id, took)
            reply = await asyncio.shield(call)
        except asyncio.CancelledError:
            # An endpoint in a thread cannot be stopped, and no retry may overlap it.
            loop.call_soon_threadsafe(stop.set)
            if (reply := await call) is None:
                raise
        if isinstance(reply, http_client.Reply):
            return reply
        raise reply or TocsinError("the application gave no reply")

    async def _call(self, request: httpx2.Request, stop: asyncio.Event) -> http_client.Reply | BaseException | None:
        """Cancels through anyio, which unlike asyncio waits for the threads that the application has started."""
        outcome: http_client.Reply | BaseException | None = None

        async def cancel_on_stop() -> None:
            await stop.wait()
            group.cancel_scope.cancel()

        async with anyio.create_task_group() as group:
            group.start_soon(cancel_on_stop)
            try:
                outcome = await http_client.exchange(
                    httpx2.AsyncClient(transport=httpx2.ASGITransport(self._marked)), request
                )
            except (Exception, SystemExit) as error:  # which would otherwise end the server's loop
                outcome = error
            stop.set()
        return outcome

    async def _marked(self, scope: Any, receive: Any, send: Any) -> None:
        room = KEPT_OUTPUT

        async def send_beginning(message: Any) -> None:
            """The transport would hold the whole reply in memory."""
            nonlocal room
            body = message.get("body", b"")[:room]
            room -= len(body)
            await send({**message, "body": body})

        state = dict(self._lifespan.state) if self._lifespan else {}
        await self._api({**scope, "state": state, _MARK_KEY: _MARK}, receive, send_beginning)
