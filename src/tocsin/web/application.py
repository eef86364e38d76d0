"""Puts the routes behind the middleware."""

from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.routing import Route
from starlette.staticfiles import StaticFiles
from starlette.types import Receive, Scope, Send

from tocsin._util.extras import needs_extra
from tocsin.errors import TocsinError
from tocsin.scheduler import Scheduler
from tocsin.web import (
    api_jobs,
    api_runs,
    approvals,
    capacity_pages,
    changes,
    job_editor,
    job_page,
    monitoring,
    pages,
    run_page,
    run_search,
    run_steps,
    sessions,
    task_pages,
)
from tocsin.web.access import Authenticator
from tocsin.web.api_shapes import ROUTE_DEFAULTS
from tocsin.web.middleware import AuthMiddleware
from tocsin.web.problems import Json, Problem, answer


class _Mcp:
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        caller = scope["tocsin.visitor"].caller
        if caller is None:
            raise Problem(403, "forbidden", "MCP serves a caller's verbs, so `auth` must answer with a Caller")
        with needs_extra("mcp", "MCP"):
            from tocsin.mcp import serve_http

        await serve_http(caller, scope, receive, send)


def build(app: Scheduler, authenticator: Authenticator) -> FastAPI:
    web = FastAPI(
        title="Tocsin",
        summary="Jobs and their runs.",
        version=version("tocsin"),
        openapi_url="/api/v1/openapi.json",
        docs_url=None,  # both viewers load their scripts from another host
        redoc_url=None,
        default_response_class=Json,
        # A span records the query, and that of a sign-in link holds the token.
        telemetry={"exclude": lambda scope: b"token=" in scope.get("query_string", b"")},
        generate_unique_id_function=lambda route: route.name,
    )
    for error in (TocsinError, HTTPException, RequestValidationError):
        web.add_exception_handler(error, answer)
    web.state.scheduler, web.state.authenticator = app, authenticator
    web.add_middleware(AuthMiddleware, authenticator=authenticator)
    for router in (api_jobs.router, api_runs.router):
        web.include_router(router, prefix="/api/v1", **ROUTE_DEFAULTS)
    for router in (
        pages.router,
        run_page.router,
        run_steps.router,
        changes.router,
        sessions.router,
        monitoring.router,
    ):
        web.include_router(router, include_in_schema=False)
    for part in (job_page, job_editor, task_pages, approvals, run_search, capacity_pages):
        for router in (part.pages, part.router):
            web.include_router(router, include_in_schema=False)
    web.router.routes.append(Route("/mcp", _Mcp(), methods=["POST"]))  # stateless, so it has no stream to GET
    web.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    return web
