"""Errors as responses: a page for people, and `{"code", "detail"}` for programs."""

import json
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response

from tocsin.errors import BadArguments, BadInput, BadSchedule, Conflict, InThePast, NotFound, StoreError, TooLarge
from tocsin.guard.refusals import Refused
from tocsin.web.access import inner_path, is_page
from tocsin.web.rendering import link, page_of_form, render

_KINDS: list[tuple[type[Exception], int, str]] = [
    (TooLarge, 413, "too_large"),
    (InThePast, 422, "in_the_past"),
    (BadSchedule, 422, "bad_schedule"),
    (BadArguments, 422, "bad_args"),
    (BadInput, 422, "bad_input"),
    (NotFound, 404, "not_found"),
    (Conflict, 409, "conflict"),
    (StoreError, 503, "store_unreachable"),
]
_REFUSALS = {"quota_exceeded": 429, "task_not_allowed": 403, "needs_approval": 403, "not_found": 404, "too_large": 413}


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        """In ASCII, which also carries the half characters that a handler's output may hold."""
        return json.dumps(content, separators=(",", ":")).encode()


class Problem(HTTPException):
    def __init__(self, status: int, code: str, detail: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(status, detail, headers)
        self.code = code


def as_problem(error: Exception) -> Problem:
    if isinstance(error, Problem):
        return error
    if isinstance(error, HTTPException):
        code = HTTPStatus(error.status_code).name.lower()
        return Problem(error.status_code, code, str(error.detail), error.headers)
    if isinstance(error, RequestValidationError):
        causes = (
            f"{'.'.join(map(str, item['loc'][1:] or item['loc']))[:80]}: {item['msg']}" for item in error.errors()
        )
        return Problem(422, "bad_input", "bad " + "; ".join([*causes][:5]))
    if isinstance(error, Refused):
        return Problem(_REFUSALS.get(error.code, 422), error.code, error.message)
    status, code = next((kind[1:] for kind in _KINDS if isinstance(error, kind[0])), (501, "not_available"))
    return Problem(status, code, str(error))


def _wanted(request: Request) -> str:
    """The page to go on to after signing in, below the mount point."""
    if inner_path(request) == "/sign-in":
        return request.query_params.get("to", "")
    if request.method == "POST":
        return page_of_form(request).removeprefix(link(request, ""))
    query = urlencode([item for item in request.query_params.multi_items() if item[0] != "token"])
    return inner_path(request) + (f"?{query}" if query else "")


def answer(request: Request, error: Exception) -> Response:
    problem, visitor = as_problem(error), request.scope.get("tocsin.visitor")
    is_caller = visitor is not None and visitor.role == "caller"
    if is_page(request):
        if problem.status_code == 405 and request.method == "GET":  # the address that a refused form leaves in the bar
            return RedirectResponse(page_of_form(request), 303)
        template = "problem.html" if visitor and not is_caller else "closed.html"
        title = HTTPStatus(problem.status_code).phrase
        response = render(request, template, problem.status_code, problem=problem, title=title, to=_wanted(request))
        response.headers.update(problem.headers or {})
        return response
    code, detail = problem.code, problem.detail
    if is_caller and code == "bad_input":
        code = "bad_args"  # a caller knows only the codes of `Refused`
    if is_caller and code == "store_unreachable":
        detail = "the store cannot be reached: try again later"  # where it is, is not a tenant's business
    return Json({"code": code, "detail": detail}, problem.status_code, problem.headers)
