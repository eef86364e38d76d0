"""The dashboard, the JSON API, the metrics and the health check, as one ASGI application."""

import sys
from typing import TYPE_CHECKING

from tocsin._util.extras import needs_extra
from tocsin._util.web_token import configured_token, new_token
from tocsin.errors import BadInput, short_repr

if TYPE_CHECKING:
    from fastapi import FastAPI

    from tocsin.scheduler import Scheduler
    from tocsin.web.access import Auth

__all__ = ["create_app"]


def create_app(app: "Scheduler", auth: "Auth | None" = None) -> "FastAPI":
    """The web application of a scheduler. It reads the store, and starts no instance.

    `auth(request)`, sync or async, answers "operator", "reader", a `Caller` or `None`. With neither `auth` nor
    TOCSIN_WEB_TOKEN, an operator's token is made and printed.
    """
    with needs_extra("web", "the dashboard"):
        from tocsin.web.access import Authenticator
        from tocsin.web.application import build

    if auth is not None and not callable(auth):
        raise BadInput(f"bad auth {short_repr(auth)}: give a function of the request")
    token = configured_token()
    if token is None and auth is None:
        token = new_token()
        print(f"Tocsin's dashboard opens with this after its address: /?token={token}", file=sys.stderr, flush=True)
    return build(app, Authenticator(token, auth))
