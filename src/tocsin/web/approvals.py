"""The requests for approval, and the answers to them."""

from datetime import timedelta
from functools import partial
from typing import Any, Literal

from fastapi import APIRouter, Request, Response

from tocsin.errors import BadInput
from tocsin.ops.approval import digest
from tocsin.ops.overview import JobView
from tocsin.scheduler import checks, page_changes
from tocsin.scheduler.queries import Queries
from tocsin.web.forms import Form, form_router
from tocsin.web.option_fields import read_duration
from tocsin.web.parameters import App, Who
from tocsin.web.rendering import redirect
from tocsin.web.showing import paged, show

PAGE = 20

pages, router = APIRouter(), form_router()


def _lasts(view: JobView, typed: str) -> dict[str, timedelta | str | None]:
    try:
        return {"ttl": read_duration({"ttl": typed}, "ttl", "duration") or view.ttl, "problem": None}
    except BadInput as error:
        return {"ttl": None, "problem": str(error)}


@pages.get("/approvals")
def approvals(request: Request, app: App, after: str = "", job: str = "") -> Response:
    filters: dict[str, Any] = {"after": checks.name(after or None, "name"), "name": checks.name(job or None, "job")}
    seen = next((entry.id for entry in app.audit(limit=1)), 0)  # two people who saw the same page act once
    found = paged(Queries(app).jobs(state="pending_approval", limit=PAGE + 1, **filters), PAGE)
    now = Queries(app).now()
    return show(request, app, "approvals.html", requests=found, micros=now, seen=seen, lasts=_lasts, digest=digest)


@pages.get("/approvals/preview")
def preview(request: Request, app: App, of: str, ttl: str = "") -> Response:
    view, now = Queries(app).job(of), Queries(app).now()
    return show(request, app, "approval_end.html", view=view, coming=view.coming(now, 1), term=_lasts(view, ttl))


@router.post("/approvals/{verb}")
def decide(
    request: Request,
    app: App,
    who: Who,
    form: Form,
    verb: Literal["approve", "reject"],
    name: str,
    shown: str | None = None,
) -> Response:
    form.on_refusal(partial(approvals, request, app))
    if verb == "reject":
        page_changes.reject(app, name, who.actor, shown)
    else:
        page_changes.approve(app, name, who.actor, read_duration(form, "ttl", "duration"), shown)
    return redirect(request, "/approvals", did=verb)
