"""A task's page, and the requests for approval."""

from typing import Any

from fastapi import APIRouter, Request, Response

from tocsin.errors import NotFound, unknown
from tocsin.model.records import TaskInfo
from tocsin.scheduler import Scheduler, checks
from tocsin.scheduler.queries import Queries
from tocsin.web.parameters import App
from tocsin.web.showing import paged, past_runs, show

SHORT_PAGE = 20

router = APIRouter()


@router.get("/task")
def task(request: Request, app: App, name: str) -> Response:
    found = published_task(app, name)
    recent = paged(past_runs(app, None, 11, task=name), 10)
    return show(request, app, "task.html", task=found, runs=recent, standing=Queries(app).task_standing())


@router.get("/approvals")
def approvals(request: Request, app: App, after: str = "", job: str = "") -> Response:
    filters: dict[str, Any] = {"after": checks.name(after or None, "name"), "name": checks.name(job or None, "job")}
    found = Queries(app).jobs(state="pending_approval", limit=SHORT_PAGE + 1, **filters)
    return show(request, app, "approvals.html", requests=paged(found, SHORT_PAGE), micros=Queries(app).now())


def published_task(app: Scheduler, name: str) -> TaskInfo:
    known = {task.name: task for task in app.tasks()}
    if name not in known:
        raise NotFound(unknown("task", name, known))
    return known[name]
