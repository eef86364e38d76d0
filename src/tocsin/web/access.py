"""Who is asking."""

import hmac
import inspect
import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any
from urllib.parse import quote

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from tocsin._util.sizes import one_line
from tocsin.errors import StoreError, short_repr
from tocsin.guard.caller import Caller
from tocsin.scheduler.receipts import Receipts

Answer = str | Caller | None
Auth = Callable[[Request], Answer | Awaitable[Answer]]

SESSION_SECONDS = 14 * 24 * 3600


@dataclass(frozen=True)
class Visitor:
    role: str  # "operator", "reader" or "caller"
    actor: str
    caller: Caller | None = None
    by_bearer: bool = False
    by_cookie: bool = False


def mount_path(request: Request) -> str:
    return str(request.scope.get("root_path", "")).rstrip("/")


def inner_path(request: Request) -> str:
    """The path below the mount point."""
    path, mount = str(request.scope["path"]), mount_path(request)
    return path.removeprefix(mount) if f"{path}/".startswith(f"{mount}/") else path


def is_page(request: Request) -> bool:
    return inner_path(request).split("/")[1:2] not in (["api"], ["mcp"], ["metrics"], ["healthz"])


def is_same_origin(request: Request) -> bool | None:
    """What the browser says of the page that sent this request; `None` if the sender is no browser."""
    if site := request.headers.get("sec-fetch-site"):
        return site in ("same-origin", "none")
    if origin := request.headers.get("origin"):
        return origin.partition("://")[2].lower() == request.headers.get("host", "").lower()
    return None


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.strip().encode(errors="replace"), expected.encode(errors="replace"))


class Authenticator:
    """Knows the operator's token, and asks the host's `auth` about whoever does not have it."""

    def __init__(self, token: str | None, auth: Auth | None) -> None:
        self._token = token
        self._auth = auth

    @property
    def takes_token(self) -> bool:
        return self._token is not None

    def accepts(self, token: str) -> bool:
        return self._token is not None and _same(token, self._token)

    async def identify(self, request: Request) -> Visitor | None:
        actor = "web" if is_page(request) else "api"
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and self.accepts(credentials):
            return Visitor("operator", actor, by_bearer=True)
        if (session := self._session(request)) and not await _has_ended(request, session):
            return Visitor("operator", actor, by_cookie=True)
        if self._auth is None:
            return None
        answer: Any = await run_in_threadpool(self._auth, request)
        if inspect.isawaitable(answer):
            answer = await answer
        if answer is None:
            return None
        if isinstance(answer, Caller):
            return Visitor("caller", actor, answer)
        if answer not in ("operator", "reader"):
            raise TypeError(f"auth returned {short_repr(answer)}: it must give 'operator', 'reader', a Caller or None")
        return Visitor(answer, one_line(getattr(request.state, "actor", None) or actor)[:200].strip())

    def sign_in(self, request: Request, response: Response) -> Response:
        session = f"{int(time.time()) + SESSION_SECONDS}.{secrets.token_urlsafe(12)}"
        response.set_cookie(
            _cookie_name(request),
            f"{session}.{self._signature(session)}",
            max_age=SESSION_SECONDS,
            path=quote(mount_path(request)) or "/",
            secure=request.scope["scheme"] == "https",
            httponly=True,
        )
        return response

    def sign_out(self, request: Request, response: Response) -> Response:
        response.delete_cookie(_cookie_name(request), path=quote(mount_path(request)) or "/")
        return response

    def end_session(self, request: Request) -> None:
        """In the store, so that no process accepts a copy of its cookie."""
        if session := self._session(request):
            _ended_sessions(request).put(session, "ended")

    def _session(self, request: Request) -> str | None:
        """Its end and its id, if the cookie was signed with this token and has not expired."""
        session, _, signature = request.cookies.get(_cookie_name(request), "").rpartition(".")
        is_ours = self._token is not None and _same(signature, self._signature(session))
        return session if is_ours and int(session.partition(".")[0]) > time.time() else None

    def _signature(self, session: str) -> str:
        key, message = (text.encode(errors="replace") for text in (self._token or "", f"session {session}"))
        return hmac.new(key, message, "sha256").hexdigest()


def _ended_sessions(request: Request) -> Receipts:
    return Receipts(request.app.state.scheduler, timedelta(seconds=SESSION_SECONDS))


async def _has_ended(request: Request, session: str) -> bool:
    if inner_path(request).startswith("/static/") or inner_path(request) == "/sign-out":
        return False
    try:
        return await run_in_threadpool(_ended_sessions(request).get, session) is not None
    except StoreError:
        # It cannot be told, so no route may be reached. The visitor is still shown why, in the dashboard's frame.
        request.scope["tocsin.visitor"] = Visitor("operator", "web", by_cookie=True)
        raise


def _cookie_name(request: Request) -> str:
    """Browsers share a host's cookies among its ports, and two dashboards should not sign each other out."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"tocsin_{port}" if port.isascii() and port.isdigit() else "tocsin"
