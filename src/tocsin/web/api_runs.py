"""The JSON API for runs, tasks and the scheduler's state."""

from dataclasses import dataclass
from typing import Annotated, Any, cast

from fastapi import APIRouter, Body, Request, Response

from tocsin.guard.answers import Status
from tocsin.model.records import Instance, Run, TaskInfo
from tocsin.model.steps import Step
from tocsin.scheduler import checks
from tocsin.scheduler.log_calls import read_page
from tocsin.scheduler.queries import Queries
from tocsin.web.api_shapes import (
    Count,
    Health,
    Limit,
    NewMessage,
    NewRun,
    Retrying,
    RunFilters,
    Sent,
    many,
    one,
    only,
    page,
)
from tocsin.web.masking import visible_to
from tocsin.web.parameters import App, Operator, Who
from tocsin.web.problems import Problem

router = APIRouter(tags=["runs"])


@router.get("/runs", response_model=list[Run])
def list_runs(
    request: Request,
    app: App,
    who: Who,
    job: str | None = None,
    task: str | None = None,
    state: str | None = None,
    queue: str | None = None,
    tag: str | None = None,
    key: str | None = None,
    host: str | None = None,
    since: str | None = None,
    until: str | None = None,
    search: str | None = None,
    parent: int | None = None,
    before: str | None = None,
    limit: Limit = 100,
) -> Response:
    """Newest first, planned ones included. `before` is a run's id or an instant. A caller gets its own, by id."""
    if who.caller:
        only(request, "job", "state", "before", "limit")
        last = None if before is None else checks.run_number(before)
        found = who.caller.runs(job, state=state, before=last, limit=limit + 1)
    else:
        found = app.runs(
            job,
            task,
            cast(Any, state),
            limit + 1,
            before,
            parent=parent,
            queue=queue,
            tag=tag,
            key=key,
            host=host,
            since=since,
            until=until,
            search=search,
        )
    return page(request, visible_to(who, app, *found), limit, "before", "id")


@router.post("/runs", status_code=201, response_model=Run)
def enqueue(app: App, who: Operator, body: NewRun) -> Response:
    return one(app.enqueue(actor=who.actor, **dict(body)), 201)


@router.post("/runs/retry")
def retry_runs(app: App, who: Operator, body: RunFilters) -> Count:
    """All that match and can be retried."""
    return Count(count=app.retry_many(actor=who.actor, **dict(body)))


@router.post("/runs/cancel")
def cancel_runs(app: App, who: Operator, body: RunFilters) -> Count:
    """All that match and are unfinished."""
    return Count(count=app.cancel_many(actor=who.actor, **dict(body)))


@router.get("/runs/{run_id}", response_model=Run)
def get_run(app: App, who: Who, run_id: int) -> Response:
    return one(visible_to(who, app, app.get_run(run_id))[0])


@dataclass(frozen=True)
class Log:
    text: str
    next: str  # as `after`, it reads on from here
    has_more: bool
    has_ended: bool


@router.get("/runs/{run_id}/logs", response_model=Log)
def get_logs(app: App, who: Who, run_id: int, attempt: int | None = None, after: str | None = None) -> Response:
    """A page of the log. Give its `next` as `after` to read on. Only operators read what a handler logged."""
    found = None if who.caller else read_page(app, run_id, attempt, after)
    if found is None or (found.is_private and who.role != "operator"):
        raise Problem(403, "forbidden", "only an operator may read this log")
    return one(Log(found.text, found.next, found.has_more, found.has_ended))


@router.get("/runs/{run_id}/steps", response_model=list[Step])
def list_steps(app: App, run_id: int) -> Response:
    """In the order in which the run began them. Those with `waits_for` are what it waits for."""
    return many(app.steps(run_id))


@router.post("/runs/{run_id}/cancel", response_model=Run)
def cancel_run(app: App, who: Who, run_id: int) -> Response:
    return one(app.cancel(run_id, actor=who.actor))


@router.post("/runs/{run_id}/retry", response_model=Run)
def retry_run(app: App, who: Who, run_id: int, body: Retrying | None = None) -> Response:
    return one(app.retry(run_id, None if body is None else body.from_step, actor=who.actor))


@router.post("/runs/{run_id}/dismiss", response_model=Run)
def dismiss_run(app: App, who: Who, run_id: int) -> Response:
    """End the warning about this run, and the earlier ones of its job or task."""
    return one(app.dismiss(run_id, actor=who.actor))


@router.post("/runs/{run_id}/provide", response_model=Run)
def provide_input(
    app: App, who: Who, run_id: int, values: Annotated[dict[str, Any], Body()], question: str | None = None
) -> Response:
    """The body is the awaited input, as the run's `fields` describes it. Give its `question` too."""
    return one(app.provide(run_id, values, question=question, actor=who.actor))


@router.post("/messages")
def send_message(app: App, who: Operator, body: NewMessage) -> Sent:
    """For one run's `current().receive`. It is kept until a run asks for it."""
    return Sent(sent=app.send(actor=who.actor, **dict(body)))


@router.get("/tasks", response_model=list[TaskInfo])
def list_tasks(app: App, who: Who) -> Response:
    """With the JSON Schema of their arguments. A caller gets those that it may schedule."""
    return many((who.caller or app).tasks())


@router.get("/instances", response_model=list[Instance])
def list_instances(app: App) -> Response:
    return many(Queries(app).instances())


@router.post("/hosts/{host:path}/forget")
def forget_host(app: App, who: Operator, host: str) -> list[str]:
    """Retire the jobs of a host that is gone for good, and list their names."""
    return app.forget(host, actor=who.actor)


@router.get("/status", response_model=Health | Status)
def status(app: App, who: Who) -> Response:
    """What is wrong, if anything. A caller gets its limits and how much of them it uses."""
    return one(who.caller.status() if who.caller else app.health())
