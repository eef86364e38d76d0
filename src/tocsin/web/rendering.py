"""Templates, and the links that work under any mount path."""

import secrets
from base64 import b64encode
from contextlib import suppress
from datetime import datetime
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from tocsin.scheduler.queries import Queries
from tocsin.web import schema_forms, typed_values, wording
from tocsin.web.access import inner_path, mount_path

# Whoever is not signed in is served no file, so that page carries its style within it.
_STYLE = (Path(__file__).with_name("static") / "base.css").read_text(encoding="utf-8")
STYLE_DIGEST = f"sha256-{b64encode(sha256(_STYLE.encode()).digest()).decode()}"

_templates = Environment(
    loader=PackageLoader("tocsin.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= wording.FILTERS | {"fields_of": schema_forms.Fields, "fits_picker": typed_values.fits_picker}
_templates.globals["inline_style"] = Markup(_STYLE)


def link(request: Request, path: str, /, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value not in (None, "")}, errors="replace")
    return quote(mount_path(request) + path, errors="replace") + (f"?{given}" if given else "")


def redirect(request: Request, path: str, /, **query: object) -> Response:
    return RedirectResponse(link(request, path, **query), 303)


def page_of_form(request: Request) -> str:
    """The page that a form was sent from, or else the page of its subject."""
    path, mount = inner_path(request), link(request, "/")
    with suppress(ValueError):
        sender = urlsplit(request.headers.get("referer", ""))
        is_ours = sender.netloc == request.headers.get("host") and sender.path.startswith(mount)
        if is_ours and not sender.path.startswith("//") and sender.path != link(request, path):
            return sender.path + (f"?{sender.query}" if sender.query else "")
    section, *rest = path.strip("/").split("/")
    if section in ("job", "task") and "name" in request.query_params:
        return link(request, f"/{section}", name=request.query_params["name"])
    if section == "runs" and rest and rest[0].isdecimal():
        return link(request, f"/runs/{rest[0]}")
    return link(
        request, {"group": "/jobs", "job": "/jobs", "runs": "/runs", "approvals": "/approvals"}.get(section, "/")
    )


def render(
    request: Request, template: str, status: int = 200, /, now: datetime | None = None, **values: Any
) -> Response:
    """`now` is the store's time, which a page needs in order to say how long ago something was."""
    visitor, settings = request.scope.get("tocsin.visitor"), Queries(request.app.state.scheduler).settings
    query = {name: value for name, value in request.query_params.items() if name not in ("did", "token")}
    page = _templates.get_template(template).render(
        link=partial(link, request),
        here=lambda **changes: link(request, inner_path(request), **query | changes),
        query=query,
        method=request.method,
        hidden_fields={"once": secrets.token_urlsafe(12)},
        notice=wording.NOTICES.get(request.query_params.get("did", "")),
        visitor=visitor,
        operates=visitor is not None and visitor.role == "operator",
        takes_token=request.app.state.authenticator.takes_token,
        namespace=settings.namespace,
        zone=settings.tz,
        now=now,
        **{"error": None, "typed": {}} | values,
    )
    return HTMLResponse(page.encode(errors="backslashreplace"), status)
