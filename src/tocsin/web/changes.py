"""What the forms of groups and runs do."""

from contextlib import suppress
from functools import partial
from typing import Literal

from fastapi import Request, Response

from tocsin._util.wording import counted
from tocsin.errors import Conflict
from tocsin.scheduler import checks
from tocsin.scheduler.queries import Queries
from tocsin.web import run_page
from tocsin.web.forms import Form, form_router
from tocsin.web.parameters import App, Who
from tocsin.web.rendering import redirect
from tocsin.web.schema_forms import Fields

router = form_router()


@router.post("/group/{verb}")
def change_group(
    request: Request, app: App, who: Who, form: Form, verb: Literal["pause", "resume"], group: str
) -> Response:
    count = Queries(app).count_in_group(checks.name(group, "group") or "")
    if count:
        jobs = f"the one job of {group}" if count == 1 else f"all {count:,} jobs of {group}"
        detail = "That is the whole group, whatever a search or a filter shows of it."
        if verb == "pause":
            detail += " Runs under way, retries and backfills go on."
        form.confirm(f"{verb.title()} {jobs}?", f"{verb.title()} {counted(count, 'job')}", count, detail)
    (app.pause if verb == "pause" else app.resume)(group=group, actor=who.actor)
    return redirect(request, "/jobs", group=group, did=verb)


@router.post("/runs/{run_id}/dismiss")
def dismiss(request: Request, app: App, who: Who, run_id: int) -> Response:
    with suppress(Conflict):  # it has been retried meanwhile, which ended the warning too
        app.dismiss(run_id, actor=who.actor)
    return redirect(request, "/")


@router.post("/runs/{run_id}/provide")
def provide(request: Request, app: App, who: Who, form: Form, run_id: int, question: str | None = None) -> Response:
    form.on_refusal(partial(run_page.run, request, app, run_id))
    run = app.get_run(run_id)
    # An answer to an earlier question is refused for that, not for how it fits the one that is open now.
    fields = Fields(run.fields or {}, Queries(app).settings.tz, with_defaults=True)
    values = fields.read(form) if question in (None, run.question) else {}
    try:
        app.provide(run_id, values, question=question, actor=who.actor)
    except Conflict:
        form.keep_typed(())
        raise
    return redirect(request, f"/runs/{run_id}", did="provide")


@router.post("/runs/{run_id}/{verb}")
def change_run(
    request: Request, app: App, who: Who, form: Form, run_id: int, verb: Literal["cancel", "retry"]
) -> Response:
    form.on_refusal(partial(run_page.run, request, app, run_id))
    (app.cancel if verb == "cancel" else app.retry)(run_id, actor=who.actor)
    return redirect(request, f"/runs/{run_id}", did=verb)
