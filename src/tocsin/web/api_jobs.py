"""The JSON API for jobs. A guarded caller goes through its own verbs, and so reaches its own jobs only."""

from dataclasses import replace
from typing import Annotated, Any, TypeVar, cast

from fastapi import APIRouter, Body, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError

from tocsin.errors import BadInput, unknown
from tocsin.guard.answers import Preview
from tocsin.guard.requests import BOUNDS, CHANGES, FIELDS, only_fields
from tocsin.model.policy import JOB_ARGUMENTS, JOB_OPTIONS
from tocsin.model.records import AuditEntry, Run
from tocsin.scheduler.queries import Queries
from tocsin.schedules import Schedule, from_spec
from tocsin.web.api_shapes import (
    CHANGES_BODY,
    JOB_BODY,
    TIMING_BODY,
    Approval,
    Backfill,
    Job,
    JobChanges,
    Jobs,
    Limit,
    NewJob,
    OtherArguments,
    Pausing,
    Selection,
    Stats,
    Terms,
    many,
    one,
    only,
    page,
)
from tocsin.web.masking import visible_to
from tocsin.web.parameters import App, Operator, Who
from tocsin.web.problems import Problem

Shape = TypeVar("Shape", bound=BaseModel)
router = APIRouter(tags=["jobs"])


@router.get("/jobs", response_model=Jobs)
def list_jobs(
    request: Request,
    app: App,
    who: Who,
    state: str | None = None,
    group: str | None = None,
    task: str | None = None,
    principal: str | None = None,
    search: str | None = None,
    after: str | None = None,
    limit: Limit = 100,
) -> Response:
    """By name. A caller gets its own."""
    if who.caller:
        only(request, "state", "after", "limit")
        found = who.caller.jobs(state=state, after=after, limit=limit + 1)
    else:
        found = app.jobs(
            state=cast(Any, state),
            group=group,
            task=task,
            principal=principal,
            search=search,
            after=after,
            limit=limit + 1,
        )
    return page(request, visible_to(who, app, *found), limit, "after", "name")


@router.post("/jobs", status_code=201, response_model=Job, openapi_extra={"requestBody": JOB_BODY})
def add_job(app: App, who: Who, body: Annotated[Any, Body()]) -> Response:
    """Add a job, or replace the added job of that name."""
    if who.caller:
        return one(who.caller.create_job(**only_fields(body, FIELDS)), 201)
    job = _read(NewJob, body)
    options = _options(job.policy)
    return one(app.add_job(job.name, job.task, _schedule(job.schedule), job.args, actor=who.actor, **options), 201)


def _read(shape: type[Shape], body: object) -> Shape:
    try:
        return shape.model_validate(body)
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from None


def _options(policy: dict[str, Any]) -> dict[str, Any]:
    for option in policy.keys() & JOB_ARGUMENTS:
        raise BadInput(unknown("option", option, JOB_OPTIONS))
    return policy


def _schedule(given: dict[str, Any] | str) -> Schedule | str:
    return given if isinstance(given, str) else from_spec(given)


@router.patch("/jobs/{name:path}", response_model=Job, openapi_extra={"requestBody": CHANGES_BODY})
def update_job(app: App, who: Who, name: str, sent: Annotated[Any, Body()]) -> Response:
    """For a declared job, or with `until`, this stores an override."""
    if who.caller:
        return one(who.caller.update_job(name, **only_fields(sent, CHANGES)))
    body = _read(JobChanges, sent)
    schedule = None if body.schedule is None else _schedule(body.schedule)
    given = body.model_dump(include={"args", "until", "reason"}) | _options(body.policy)
    return one(app.update_job(name, schedule=schedule, actor=who.actor, **given))


@router.post("/jobs/preview", response_model=Preview, openapi_extra={"requestBody": TIMING_BODY})
def preview_job(who: Who, body: Annotated[Any, Body()]) -> Response:
    """For a caller: what a schedule would do. It stores nothing."""
    if not who.caller:
        raise Problem(403, "forbidden", "only a caller has limits to preview a schedule under")
    return one(who.caller.preview(**only_fields(body, ("schedule", *BOUNDS))))


@router.post("/jobs/{name:path}/skip", response_model=Run)
def skip_next_run(who: Who, name: str, on: str | None = None) -> Response:
    """For a caller: cancel the job's next occurrence, or its next `on` that date."""
    if not who.caller:
        raise Problem(403, "forbidden", "this is for callers: an operator cancels the job's planned run")
    return one(who.caller.skip_next(name, on=on))


@router.post("/jobs/{name:path}/reset", response_model=Job)
def reset_job(app: App, who: Operator, name: str) -> Response:
    """End a job's overrides."""
    return one(app.reset_job(name, actor=who.actor))


@router.get("/jobs/{name:path}", response_model=Job)
def get_job(app: App, who: Who, name: str) -> Response:
    return one(visible_to(who, app, (who.caller or app).get_job(name))[0])


@router.delete("/jobs/{name:path}", status_code=204)
def remove_job(app: App, who: Who, name: str) -> Response:
    if who.caller:
        who.caller.remove_job(name)
    else:
        app.remove_job(name, actor=who.actor)
    return Response(status_code=204)


@router.post("/jobs/{name:path}/pause", response_model=Job)
def pause_job(app: App, who: Who, name: str, body: Terms | None = None) -> Response:
    terms = body.model_dump(exclude_none=True) if body else {}
    if who.caller:
        if terms:
            raise Problem(403, "forbidden", "only an operator may give a pause an end or a reason")
        return one(who.caller.pause(name))
    app.pause(name, actor=who.actor, **terms)
    return one(Queries(app).jobs_meant_by(name)[0])


@router.post("/jobs/{name:path}/resume", response_model=Job)
def resume_job(app: App, who: Who, name: str) -> Response:
    if who.caller:
        return one(who.caller.resume(name))
    app.resume(name, actor=who.actor)
    return one(Queries(app).jobs_meant_by(name)[0])


@router.post("/jobs/{name:path}/run", status_code=201, response_model=Run)
def run_job_now(app: App, who: Operator, name: str, body: OtherArguments | None = None) -> Response:
    return one(app.run_now(name, args=body.args if body else None, actor=who.actor), 201)


@router.post("/jobs/{name:path}/backfill", status_code=201, response_model=list[Run])
def backfill_job(app: App, who: Operator, name: str, body: Backfill) -> Response:
    return many(app.backfill(name, body.start, body.end, body.rerun, actor=who.actor), 201)


@router.post("/jobs/{name:path}/approve", response_model=Job)
def approve_job(app: App, who: Operator, name: str, body: Approval | None = None) -> Response:
    return one(app.approve(name, actor=who.actor, ttl=body.ttl if body else None))


@router.post("/jobs/{name:path}/reject", response_model=Job)
def reject_job(app: App, who: Operator, name: str) -> Response:
    return one(app.reject(name, actor=who.actor))


@router.post("/pause", status_code=204)
def pause_many(app: App, who: Who, body: Pausing) -> Response:
    if chosen := _chosen(body):
        app.pause(actor=who.actor, until=body.until, reason=body.reason, **chosen)
    else:
        app.pause_all(actor=who.actor, until=body.until, reason=body.reason)
    return Response(status_code=204)


@router.post("/resume", status_code=204)
def resume_many(app: App, who: Who, body: Selection) -> Response:
    if chosen := _chosen(body):
        app.resume(actor=who.actor, **chosen)
    else:
        app.resume_all(actor=who.actor)
    return Response(status_code=204)


def _chosen(selection: Selection) -> dict[str, Any]:
    """Empty for all jobs."""
    named = selection.model_dump(exclude={"all", *Terms.model_fields}, exclude_none=True)
    if selection.all + len(named) != 1:
        raise BadInput('give either {"all": true} or one of "group", "queue", "task" and "host", with its name')
    return named


@router.get("/stats/{name:path}", response_model=Stats)
def job_stats(app: App, who: Who, name: str) -> Response:
    """A job's totals, with durations in seconds."""
    stats = app.stats(name)
    return one(replace(stats, last_run=stats.last_run and visible_to(who, app, stats.last_run)[0]))


@router.get("/audit", response_model=list[AuditEntry])
def audit_trail(
    request: Request, app: App, job: str | None = None, before: int | None = None, limit: Limit = 100
) -> Response:
    """Who changed what, newest first."""
    return page(request, app.audit(job, limit=limit + 1, before=before), limit, "before", "id")
