"""The dashboard and the API as one Django view. Django says who is asking and checks the CSRF token."""

import asyncio
import re
from functools import cache
from typing import Any

from asgiref.sync import async_to_sync
from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.db import connections, transaction
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.middleware.csrf import get_token
from django.urls import NoReverseMatch, reverse
from django.utils.crypto import constant_time_compare
from django.views.decorators.csrf import csrf_protect

from tocsin._util.web_token import configured_token
from tocsin.django.scheduler import app

CSRF_FIELD = "csrfmiddlewaretoken"
FORM = "application/x-www-form-urlencoded"
# Templates escape users' text, so only a real form looks like this.
_POST_FORM = re.compile(rb'<form\b[^>]*\bmethod="post".*?(?=</form>)', re.DOTALL)


def role_of(request: HttpRequest) -> str | None:
    user: Any = request.user
    if not (user.is_active and getattr(user, "is_staff", False)):
        return None
    return "operator" if user.has_perm("tocsin.operate") else "reader" if user.has_perm("tocsin.view") else None


@login_not_required
@csrf_protect
def dashboard(request: HttpRequest, inner: str = "") -> HttpResponse:
    if inner == "metrics" and _has_token(request):
        return _pass_on(request, inner, "reader", "metrics")
    if role := role_of(request):
        return _pass_on(request, inner, role, request.user.get_username())
    if request.user.is_authenticated:
        raise PermissionDenied
    if inner.partition("/")[0] in ("api", "metrics", "healthz"):
        return JsonResponse({"code": "unauthorized", "detail": "not signed in: sign in first"}, status=401)
    return redirect_to_login(request.get_full_path(), _login_url())


# The store's calls are made from other threads, which on SQLite would wait for the request's own transaction.
for _alias in connections:
    transaction.non_atomic_requests(_alias)(dashboard)


def _login_url() -> str | None:
    """The admin's, unless the project has a page of its own."""
    try:
        return None if settings.is_overridden("LOGIN_URL") else reverse("admin:login")
    except NoReverseMatch:
        return None


def _has_token(request: HttpRequest) -> bool:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    token = configured_token()
    return token is not None and scheme.lower() == "bearer" and constant_time_compare(given.strip(), token)


@cache
def _web() -> Any:
    """Imported at the first visit, so that commands and workers do not pay for it."""
    from tocsin.web.access import Authenticator
    from tocsin.web.application import build

    return build(app, Authenticator(None, lambda request: request.state.role))


def _pass_on(request: HttpRequest, inner: str, role: str, actor: str) -> HttpResponse:
    if request.content_type in (FORM, "multipart/form-data"):
        form = request.POST.copy()
        form.pop(CSRF_FIELD, None)
        kind, body = FORM, form.urlencode().encode()
    else:
        kind, body = request.content_type or "", request.body
    # Django has judged where the request comes from, and it knows the project's proxies and trusted origins.
    headers = {"host": request.get_host(), "content-type": kind, "sec-fetch-site": "same-origin"}
    scope = {
        "type": "http",
        "method": request.method,
        "scheme": request.scheme,
        "path": request.path,
        "root_path": request.path.removesuffix(inner).rstrip("/"),
        "query_string": request.GET.urlencode().encode(),
        "headers": [(name.encode(), value.encode()) for name, value in headers.items()],
        "state": {"role": role, "actor": actor},
    }
    start, *parts = async_to_sync(_call)(scope, body)
    response = HttpResponse(
        b"".join(part.get("body", b"") for part in parts),
        status=start["status"],
        headers={
            name.decode(): value.decode("latin-1") for name, value in start["headers"] if name != b"content-length"
        },
    )
    if response["Content-Type"].startswith("text/html"):
        field = f'<input type="hidden" name="{CSRF_FIELD}" value="{get_token(request)}">'.encode()
        response.content = _POST_FORM.sub(lambda form: form[0] + field, response.content)
    return response


async def _call(scope: dict[str, Any], body: bytes) -> list[Any]:
    """The messages of the answer."""
    received: asyncio.Queue[object] = asyncio.Queue()
    received.put_nowait({"type": "http.request", "body": body})
    sent: list[Any] = []

    async def send(message: object) -> None:
        sent.append(message)

    await _web()(scope, received.get, send)
    return sent
