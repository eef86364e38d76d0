"""What every request passes before it reaches a route, so that a new route is closed without anyone remembering to."""

import codecs
import re
from contextlib import suppress
from urllib.parse import urlencode

from pydantic_core import from_json
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tocsin.errors import StoreError
from tocsin.scheduler.queries import Queries
from tocsin.web.access import Authenticator, Visitor, inner_path, is_page, is_same_origin
from tocsin.web.forms import submission_of
from tocsin.web.problems import Problem, answer
from tocsin.web.rendering import STYLE_DIGEST, link

HEADERS = {
    "Content-Security-Policy": f"default-src 'none'; script-src 'self'; style-src 'self' '{STYLE_DIGEST}'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
READS = ("GET", "HEAD")
_FOR_CALLERS = re.compile(r"/mcp/?|/api/v1/(jobs(/.*)?|runs|tasks|status|openapi\.json)", re.DOTALL)
_BODY_SLACK = 16 * 1024


class AuthMiddleware:
    def __init__(self, app: ASGIApp, authenticator: Authenticator) -> None:
        self._app = app
        self._authenticator = authenticator

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        request = Request(scope, receive)
        try:
            respond: ASGIApp | None = self._follow_link(request)
            if respond is None:
                await self._admit(request)
                respond, receive = self._app, _replay(await _body(request), receive)
        except HTTPException as refusal:
            respond = answer(request, refusal)
        except StoreError as error:  # the session could not be checked
            respond = await _without_store(request, error)
        except ClientDisconnect:
            return None
        return await respond(scope, receive, send_with_headers)

    def _follow_link(self, request: Request) -> Response | None:
        """Trade the token in a link for a cookie, and take it out of the address bar."""
        token = request.query_params.get("token")
        if request.method != "GET" or token is None or not is_page(request) or not self._authenticator.accepts(token):
            return None
        rest = urlencode([item for item in request.query_params.multi_items() if item[0] != "token"])
        target = link(request, "/" + inner_path(request).lstrip("/")) + (f"?{rest}" if rest else "")
        return self._authenticator.sign_in(request, RedirectResponse(target, 303))

    async def _admit(self, request: Request) -> None:
        path = inner_path(request)
        if path == "/healthz":
            return
        if path == "/sign-in" and request.method == "POST":
            _check_origin(request)
            return
        visitor = await self._authenticator.identify(Request(request.scope))
        if visitor is None and "token" in request.query_params and is_page(request) and self._authenticator.takes_token:
            cause = "The token in this link is not the operator's. It may be from before a restart."
            raise Problem(401, "wrong_token", cause, {"WWW-Authenticate": "Bearer"})
        if visitor is None:
            needed = (
                "send the operator's token as a bearer token" if self._authenticator.takes_token else "sign in first"
            )
            raise Problem(401, "unauthorized", f"not signed in: {needed}", {"WWW-Authenticate": "Bearer"})
        request.scope["tocsin.visitor"] = visitor
        _check_role(visitor, request.method, path)
        if request.method not in READS and not visitor.by_bearer:
            _check_origin(request)


async def _without_store(request: Request, error: StoreError) -> Response:
    if request.method == "POST" and is_page(request) and is_same_origin(request):
        with suppress(HTTPException, ClientDisconnect):
            sent = Request(request.scope, _replay(await _body(request), request.receive))
            return (await submission_of(sent)).unsent(error)
    return answer(request, error)


def _check_role(visitor: Visitor, method: str, path: str) -> None:
    if visitor.role == "reader" and method not in READS:
        raise Problem(403, "forbidden", "a reader can look, but change nothing")
    if visitor.role == "caller" and not _FOR_CALLERS.fullmatch(path):
        raise Problem(403, "forbidden", "a caller may use /api/v1/jobs, /runs, /tasks and /status, and /mcp")


def _check_origin(request: Request) -> None:
    """A form must be known to come from our own page. A program may call the API and name no page."""
    same = is_same_origin(request)
    if same is False or (same is None and is_page(request)):
        raise Problem(403, "cross_site", "this request did not come from the dashboard's own pages")


async def _body(request: Request) -> bytes:
    if request.method in READS:
        return b""
    # A form spends up to three bytes on each, and JSON's escapes about as many.
    limit = 4 * Queries(request.app.state.scheduler).settings.max_payload + _BODY_SLACK
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > limit:
            raise Problem(413, "too_large", f"the request's body is over {limit:,} bytes, which max_payload sets")
    return _checked_json(request, bytes(body)) if body and inner_path(request).startswith("/api/") else bytes(body)


def _checked_json(request: Request, body: bytes) -> bytes:
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise Problem(415, "bad_input", "send the body as JSON, with Content-Type: application/json")
    body = body.removeprefix(codecs.BOM_UTF8)
    try:
        from_json(body, allow_inf_nan=False)
    except ValueError as error:
        if "recursion limit" in str(error):
            raise Problem(413, "too_large", "the body is nested deeper than max_depth") from None
        raise Problem(400, "bad_input", f"the body is not JSON: {error}") from None
    return body


def _replay(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body, "more_body": False}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
