"""Schedules the endpoints of a FastAPI or Starlette application."""

import asyncio
import inspect
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar, Unpack
from urllib.parse import quote

from tocsin._util.log import log
from tocsin.actions import http_client
from tocsin.actions.asgi import LOCAL_URL, Lifespan, is_scheduler
from tocsin.actions.http import METHODS, Http
from tocsin.errors import BadInput, BadSchedule, short_repr
from tocsin.handlers.app import App
from tocsin.handlers.handler import Handler
from tocsin.handlers.signals import Fail
from tocsin.handlers.tasks import handler_of
from tocsin.model.typed_options import JobOptions
from tocsin.schedules import Schedule

F = TypeVar("F", bound=Callable[..., Any])
_PARAMETER = re.compile(r"\{(\w+)(?::\w+)?\}")


class _Route(NamedTuple):
    path: str  # from the application's root
    methods: Iterable[str]
    handler: Any  # the object whose `handle` answers


class RouteJobs:
    """`base_url` and `headers` are for middleware that wants a certain host, scheme or header."""

    def __init__(
        self, app: Any, api: Any, *, base_url: str = LOCAL_URL, headers: Mapping[str, str] | None = None
    ) -> None:
        if not callable(getattr(app, "job", None)) or not hasattr(api, "build_middleware_stack"):
            raise BadInput("RouteJobs takes the scheduler and then the FastAPI or Starlette application, not a router")
        if api.middleware_stack is not None:
            raise BadInput("the web application has already started: make its RouteJobs before that")
        http_client.parse_url(base_url)
        self._app = app
        self._api = api
        self._base_url = base_url
        self._headers = headers
        self._endpoints: list[tuple[object, Handler, bool]] = []
        lifespan = Lifespan.of(api)
        assert lifespan is not None
        lifespan.expected = True
        lifespan.on_build.append(self._guard)
        lifespan.on_start += [self._guard, self._warn]
        lifespan.on_stop.append(self._stop_scheduler)

    def cron(
        self, schedule: Schedule | str, *, name: str | None = None, public: bool = False, **policy: Unpack[JobOptions]
    ) -> Callable[[F], F]:
        """Declare a job that calls this endpoint. Unless it is `public`, the route refuses everyone else."""
        if callable(schedule):
            raise BadSchedule('@cron needs a schedule, as in @routes.cron("30 23 * * *")')
        if not isinstance(public, bool):
            raise BadInput(f"bad public {short_repr(public)}: give True or False")

        def decorate(endpoint: F) -> F:
            call = _RouteCall(self._api, endpoint, self._base_url, self._headers)
            job_name = getattr(endpoint, "__name__", None) if name is None else name
            task = self._app.job(schedule, name=job_name, **policy)(call)
            self._endpoints.append((endpoint, handler_of(task), public))
            if self._api.middleware_stack is not None:
                self._guard()
            return endpoint

        return decorate

    def _guard(self) -> None:
        """Not before the application starts, as a decorator may come before its route or its router's inclusion."""
        for endpoint, _, public in self._endpoints:
            for route in () if public else _routes_to(endpoint, self._api.routes):
                if not isinstance(route.handler.handle, _Guard):
                    route.handler.handle = _Guard(route.handler)

    def _warn(self) -> None:
        for endpoint, handler, _ in self._endpoints:
            if not any(_routes_to(endpoint, self._api.routes)):
                log.error("the endpoint of the job %s is on no route of the web application", handler.name)
        if (app := self._owner) and not app.is_started and app.settings.enabled:
            log.warning("the scheduler is not started, so no route will be called: use lifespan=app.lifespan")

    async def _stop_scheduler(self) -> None:
        """One that the lifespan started stops first, before the lifespan closes what the endpoints use."""
        if (app := self._owner) and app.is_started and app.loop is asyncio.get_running_loop():
            await app.scheduler.stop.aio()

    @property
    def _owner(self) -> App | None:
        return next((handler.app for _, handler, _ in self._endpoints if handler.app), None)


class _RouteCall(Http):
    """Finds its route when called, as routers may be included long after the endpoint is decorated."""

    def __init__(self, api: Any, endpoint: object, base_url: str, headers: Mapping[str, str] | None) -> None:
        super().__init__(base_url, headers=headers, app=api)
        self._api = api
        self._endpoint = endpoint

    def _target(self, args: Mapping[str, Any]) -> tuple[str, Any, Mapping[str, Any]]:
        route = next(_routes_to(self._endpoint, self._api.routes), None)
        if route is None:
            raise Fail("the job's endpoint is on no route of the web application")
        in_path = _PARAMETER.findall(route.path)
        for name in set(in_path) - args.keys():
            raise Fail(f"the path {route.path} needs {name!r}: give it in the job's args")
        path = _PARAMETER.sub(lambda found: str(args[found[1]]), route.path)
        method = next((method for method in METHODS if method in route.methods), "POST")
        return method, self._url.copy_with(path=quote(path)), {k: v for k, v in args.items() if k not in in_path}


def _routes_to(endpoint: Any, routes: Iterable[Any], prefix: str = "") -> Iterator[_Route]:
    # Newer FastAPI keeps included routers whole, and has this to list their routes.
    flatten = getattr(sys.modules.get("fastapi.routing"), "iter_route_contexts", iter)
    for route in flatten(routes):
        path = prefix + (getattr(route, "path", None) or "")
        if (own := getattr(route, "endpoint", None)) is None:
            yield from _routes_to(endpoint, getattr(route, "routes", None) or (), path)
        elif inspect.unwrap(own) == inspect.unwrap(endpoint) and hasattr(route, "methods"):
            handler = getattr(route, "handle", None) or route.original_route.handle
            methods = route.methods or [method for method in METHODS if hasattr(own, method.lower())]
            yield _Route(path, methods, handler.__self__)


class _Guard:
    """Stands in for a route's `handle`. On the route itself, it holds whichever path a request took."""

    def __init__(self, route: Any) -> None:
        self.__self__ = route
        self._handle = route.handle

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        from starlette.responses import JSONResponse

        refusal = JSONResponse({"detail": "Only the scheduler may call this route"}, 403)
        await (self._handle if is_scheduler(scope) else refusal)(scope, receive, send)
