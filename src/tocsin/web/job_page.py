"""A job's page, and the changes that are made from it."""

from functools import partial
from typing import Any, NamedTuple

from fastapi import APIRouter, Request, Response

from tocsin._util.sizes import is_name
from tocsin._util.wording import counted
from tocsin.errors import BadInput, Conflict, NotFound
from tocsin.model.overrides import Override
from tocsin.model.records import Job
from tocsin.scheduler import Scheduler
from tocsin.scheduler.job_work import JobWork
from tocsin.scheduler.page_changes import JobChanges
from tocsin.scheduler.queries import Queries
from tocsin.schedules import from_spec
from tocsin.web import charts, typed_values, wording
from tocsin.web.forms import Form, Submission, form_router
from tocsin.web.masking import starred
from tocsin.web.option_fields import read_end
from tocsin.web.parameters import App, Operator, Who
from tocsin.web.rendering import redirect
from tocsin.web.schema_forms import Fields
from tocsin.web.showing import paged, past_runs, show

CHARTED = 60
FEW = 5

pages, router = APIRouter(), form_router()


class Difference(NamedTuple):
    name: str
    now: str
    declared: str


def _differences(override: Override) -> list[Difference]:
    def text(key: str, values: dict[str, Any]) -> str:
        if key == "schedule":
            try:
                return wording.in_words(from_spec(values[key]))
            except BadInput:
                return wording.in_words(None)
        return dict(wording.options(values)).get(key) or str(values.get(key) or "not set")

    changes, declared = override.changes, override.declared
    found = [Difference(key, text(key, changes), text(key, declared)) for key in changes if key != "args"]
    before = {name: wording.pretty(value) for name, value in declared.get("args", {}).items()}
    args = changes.get("args", {}).items()
    return found + [Difference(name, wording.pretty(value), before.get(name, "not set")) for name, value in args]


def can_run(job: Job) -> bool:
    """A request that was rejected, or whose approval has ended, is not to be run by a slip of the hand."""
    is_refused = job.principal is not None and job.state == "done" and job.reason is not None
    return job.state not in ("pending_approval", "retired") and not is_refused


def _runnable(app: Scheduler, name: str) -> Job:
    if not can_run(job := app.get_job(name)):
        raise Conflict(f"job {name!r} is {(job.reason or job.state).replace('_', ' ')}, so it cannot run")
    return job


def version(app: Scheduler, name: str) -> int:
    """Grows with each change that is made to the job."""
    return next((entry.id for entry in app.audit(name, limit=1)), 0)


def _changes(app: Scheduler, who: Who, form: Submission, name: str) -> JobChanges:
    seen = typed_values.read(typed_values.integer, form["seen"], "version") if "seen" in form else None
    if seen is not None and not 0 <= seen < 2**63:
        raise BadInput("bad version: load the page again")
    return JobChanges(app, name, who.actor, seen)


def argument_fields(app: Scheduler, job: Job) -> Fields:
    schema = Queries(app).schemas([job.task]).get(job.task, {})
    return Fields(schema, job.tz, job.args or {}, starred(app, [job])[0].args)


@pages.get("/job")
def job(request: Request, app: App, name: str) -> Response:
    """The name is in the query, since browsers and proxies rewrite paths that hold `..` or `%2F`."""
    try:
        # The version first, so that it is never newer than what the page shows.
        seen, view = version(app, name) if is_name(name) else 0, Queries(app).job(name)
    except NotFound:
        if request.method == "GET" and is_name(name):  # its runs and its audit entries outlive it, and link here
            if trail := app.audit(name, limit=1):
                return redirect(request, "/runs" if _has_runs(app, name) else "/audit", job=trail[0].job, did="gone")
            if _has_runs(app, name):
                return redirect(request, "/runs", job=name, did="gone")
        raise
    runs = past_runs(app, None, CHARTED, job=name)
    overrides = starred(app, [view.job])[0].overrides if view.job.overrides else []
    return show(
        request,
        app,
        "job.html",
        view=view,
        seen=seen,
        can_run=can_run(view.job),
        overrides=[(each, _differences(each)) for each in reversed(overrides)],
        ongoing=JobWork(app, name).ongoing(),
        coming=view.coming(Queries(app).now(), 6),
        charts=charts.bars(runs),
        runs=paged(runs, 10),
        trail=paged(app.audit(name, limit=FEW + 1), FEW),
    )


def _has_runs(app: Scheduler, name: str) -> bool:
    try:
        return bool(app.runs(name, limit=1))
    except NotFound:
        return False


@pages.get("/job/run")
def run_form(request: Request, app: App, _who: Operator, name: str) -> Response:
    job = _runnable(app, name)
    return show(request, app, "job_run.html", job=job, arguments=argument_fields(app, job))


@router.post("/job/run")
def run(request: Request, app: App, who: Who, form: Form, name: str) -> Response:
    form.on_refusal(partial(job, request, app, name))
    found, args = _runnable(app, name), None
    if "shown" in form:
        form.on_refusal(partial(run_form, request, app, who, name))
        fields = argument_fields(app, found)
        args = fields.read_changes(form.edits(fields.controls()))
    return redirect(request, f"/runs/{app.run_now(name, args=args, actor=who.actor).id}", did="run")


@pages.get("/job/pause")
def pause_form(request: Request, app: App, _who: Operator, name: str) -> Response:
    seen, job = version(app, name), app.get_job(name)
    return show(request, app, "job_pause.html", job=job, seen=seen, ongoing=JobWork(app, name).ongoing())


@router.post("/job/pause")
def pause(request: Request, app: App, who: Who, form: Form, name: str) -> Response:
    form.on_refusal(partial(pause_form, request, app, who, name))
    until, work = read_end(form, app.get_job(name).tz), JobWork(app, name, who.actor)
    if "stop" in form and (count := work.ongoing().total):
        _agree_to_stop(form, name, count)
    _changes(app, who, form, name).pause(until, form.text("reason"))
    if "stop" in form:
        work.stop(False, lambda _count: None)
    return redirect(request, "/job", name=name, did="pause_job")


def _agree_to_stop(form: Submission, name: str, count: int) -> None:
    runs = counted(count, "run")
    detail = "Those under way are told to stop. Each can be retried later."
    form.confirm(f"Cancel {runs} of {name}?", f"Cancel {runs}", count, detail)


@router.post("/job/stop")
def stop(request: Request, app: App, who: Who, form: Form, name: str, backfill: bool = False) -> Response:
    JobWork(app, app.get_job(name).name, who.actor).stop(backfill, partial(_agree_to_stop, form, name))
    return redirect(request, "/job", name=name, did="cancel")


@router.post("/job/resume")
def resume(request: Request, app: App, who: Who, form: Form, name: str) -> Response:
    form.on_refusal(partial(job, request, app, name))
    _changes(app, who, form, name).resume()
    return redirect(request, "/job", name=name, did="resume")


@router.post("/job/skip")
def skip(request: Request, app: App, who: Who, form: Form, name: str, at: int) -> Response:
    form.on_refusal(partial(job, request, app, name))
    if not 0 < at < 2**57:
        raise BadInput(f"bad occurrence {at}")
    JobWork(app, app.get_job(name).name, who.actor).skip(at)
    return redirect(request, "/job", name=name, did="skip")


@router.post("/job/reset")
def reset(request: Request, app: App, who: Who, form: Form, name: str) -> Response:
    form.on_refusal(partial(job, request, app, name))
    _changes(app, who, form, name).reset()
    return redirect(request, "/job", name=name, did="reset")


@router.post("/job/remove")
def remove(request: Request, app: App, who: Who, form: Form, name: str) -> Response:
    form.on_refusal(partial(job, request, app, name))
    try:
        _changes(app, who, form, name).remove()
    except NotFound:
        if not version(app, name):
            raise
        return redirect(request, "/jobs", did="gone")
    return redirect(request, "/jobs", did="remove")


@router.post("/job/backfill")
def backfill(request: Request, app: App, who: Who, form: Form, name: str) -> Response:
    form.on_refusal(partial(job, request, app, name))
    zone = _runnable(app, name).tz
    start, end = (
        typed_values.read(partial(typed_values.instant, zone=zone), form.get(key, ""), key) for key in ("start", "end")
    )

    def agree(count: int) -> None:
        if count > 1:
            span = f"From {wording.local(start, zone)} to {wording.local(end, zone)}, oldest first."
            detail = f"{span} They run even if the job is paused, and can be stopped from its page."
            form.confirm(f"Backfill {count:,} runs of {name}?", f"Backfill {count:,} runs", count, detail)

    count = JobWork(app, name, who.actor).backfill(start, end, "rerun" in form, agree)
    return redirect(request, "/job", name=name, did="backfill" if count else "nothing")
