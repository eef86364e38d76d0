"""The requests for approval, and the answers to them."""

from datetime import timedelta
from functools import partial
from typing import Any, Literal

from fastapi import APIRouter, Request, Response

from tocsin.errors import BadInput
from tocsin.ops.overview import JobView
from tocsin.scheduler import checks
from tocsin.scheduler.queries import Queries
from tocsin.web.forms import Form, form_router
from tocsin.web.job_page import refuse_if_since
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
    seen = next((entry.id for entry in app.audit(limit=1)), 0)  # first, so that it is no newer than the page
    found = paged(Queries(app).jobs(state="pending_approval", limit=PAGE + 1, **filters), PAGE)
    return show(request, app, "approvals.html", requests=found, micros=Queries(app).now(), seen=seen, lasts=_lasts)


@pages.get("/approvals/preview")
def preview(request: Request, app: App, of: str, ttl: str = "") -> Response:
    view, now = Queries(app).job(of), Queries(app).now()
    return show(request, app, "approval_end.html", view=view, coming=view.coming(now, 1), term=_lasts(view, ttl))


@router.post("/approvals/{verb}")
def decide(request: Request, app: App, who: Who, form: Form, verb: Literal["approve", "reject"], name: str) -> Response:
    form.on_refusal(partial(approvals, request, app))
    if verb == "reject":
        app.reject(name, actor=who.actor)
    else:
        refuse_if_since(app, form, name, ["add", "replace", "update"])
        app.approve(name, actor=who.actor, ttl=read_duration(form, "ttl", "duration"))
    return redirect(request, "/approvals", did=verb)
