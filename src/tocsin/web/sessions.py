"""Signing in and out with the operator's token."""

from contextlib import suppress

from fastapi import APIRouter, Request, Response
from starlette.responses import RedirectResponse

from tocsin.errors import StoreError
from tocsin.web.access import Authenticator
from tocsin.web.forms import Form
from tocsin.web.problems import Problem, answer
from tocsin.web.rendering import link, redirect

router = APIRouter()


def _onwards(request: Request, to: str) -> Response:
    """Only ever to one of our own pages."""
    path, mark, query = to.partition("?")
    return RedirectResponse(link(request, "/" + path.lstrip("/")) + mark + query, 303)


@router.get("/sign-in")
def signed_in_already(request: Request, to: str = "/") -> Response:
    return _onwards(request, to)


@router.post("/sign-in")
def sign_in(request: Request, form: Form, to: str = "/") -> Response:
    authenticator: Authenticator = request.app.state.authenticator
    if not authenticator.accepts(form.get("token", "")):
        raise Problem(401, "wrong_token", "That is not the operator's token.", {"WWW-Authenticate": "Bearer"})
    return authenticator.sign_in(request, _onwards(request, to))


@router.post("/sign-out")
def sign_out(request: Request) -> Response:
    authenticator: Authenticator = request.app.state.authenticator
    with suppress(StoreError):
        authenticator.end_session(request)
        return authenticator.sign_out(request, redirect(request, "/"))
    del request.scope["tocsin.visitor"]
    detail = "This browser is signed out. The store cannot be reached, so a copy of its cookie would still be accepted."
    return authenticator.sign_out(request, answer(request, Problem(503, "store_unreachable", detail)))
