"""A task's page, and starting a run from it."""

from functools import partial

from fastapi import APIRouter, Request, Response

from tocsin.errors import NotFound, unknown
from tocsin.model.enqueue_options import EnqueueOptions
from tocsin.model.records import TaskInfo
from tocsin.scheduler import Scheduler
from tocsin.scheduler.queries import Queries
from tocsin.web.forms import Form, form_router
from tocsin.web.option_fields import Option, options_for, read_duration, read_options
from tocsin.web.parameters import App, Who
from tocsin.web.rendering import redirect
from tocsin.web.schema_forms import Fields
from tocsin.web.showing import paged, past_runs, show

pages, router = APIRouter(), form_router()


def published_task(app: Scheduler, name: str) -> TaskInfo:
    known = {task.name: task for task in app.tasks()}
    if name not in known:
        raise NotFound(unknown("task", name, known))
    return known[name]


def _options(task: TaskInfo, zone: str) -> list[Option]:
    return options_for({*EnqueueOptions._fields} - {"delay"}, zone, {}, task.policy)


@pages.get("/task")
def task(request: Request, app: App, name: str) -> Response:
    found, zone = published_task(app, name), Queries(app).settings.tz
    recent = paged(past_runs(app, None, 11, task=name), 10)
    fields = {"arguments": Fields(found.schema, zone), "options": _options(found, zone)}
    return show(request, app, "task.html", task=found, runs=recent, standing=Queries(app).task_standing(), **fields)


@router.post("/task")
def start(request: Request, app: App, who: Who, form: Form, name: str) -> Response:
    form.on_refusal(partial(task, request, app, name))
    found, zone = published_task(app, name), Queries(app).settings.tz
    args, options = Fields(found.schema, zone).read(form), read_options(_options(found, zone), form, zone)
    run = app.enqueue(name, args, delay=read_duration(form, "delay", "delay"), actor=who.actor, **options)
    return redirect(request, f"/runs/{run.id}", did="run")
