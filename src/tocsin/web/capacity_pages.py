"""The pages of queues, pools, tasks and hosts, and pausing them."""

from functools import partial
from typing import Literal

from fastapi import APIRouter, Request, Response
from pydantic import NonNegativeInt

from tocsin._util.wording import counted
from tocsin.actions.notify import NOTIFIERS
from tocsin.scheduler import checks
from tocsin.scheduler.page_changes import HoldChanges
from tocsin.scheduler.queries import Queries
from tocsin.web.forms import Form, form_router
from tocsin.web.option_fields import read_end
from tocsin.web.parameters import App, Operator, Who
from tocsin.web.rendering import redirect
from tocsin.web.showing import paged, show

PAGE = 50
Kind = Literal["queue", "task", "host"]
_LISTS = {"queue": "/queues", "task": "/tasks", "host": "/instances"}

pages, router = APIRouter(), form_router()


@pages.get("/queues")
def queues(request: Request, app: App, after: str = "") -> Response:
    found = [queue for queue in Queries(app).queues() if queue.name > after]
    return show(request, app, "queues.html", queues=paged(found, PAGE), pools=Queries(app).pools())


@pages.get("/tasks")
def tasks(request: Request, app: App, after: str = "") -> Response:
    own = (task for task in app.tasks() if not task.name.startswith(NOTIFIERS))
    found = sorted((task for task in own if task.name > after), key=lambda task: task.name)
    return show(request, app, "tasks.html", tasks=paged(found, PAGE), standing=Queries(app).task_standing())


@pages.get("/instances")
def instances(request: Request, app: App, skip: NonNegativeInt = 0, after: str = "") -> Response:
    found = sorted(Queries(app).instances(), key=lambda instance: not instance.live)
    hosts = paged([host for host in Queries(app).hosts() if host.name > after], PAGE)
    return show(request, app, "instances.html", hosts=hosts, instances=paged(found[skip:], PAGE), skip=skip + PAGE)


@pages.get("/pause")
def ask_to_pause(request: Request, app: App, _: Operator, kind: Kind, name: str) -> Response:
    checks.name(name, kind)
    queries = Queries(app)
    backlog = sum(each.runs for each in queries.waiting() if getattr(each, kind) == name)
    counts = {"running": queries.count_running(kind, name), "backlog": backlog}
    hold = queries.hold(kind, name)
    return show(request, app, "pause.html", kind=kind, name=name, hold=hold, back=_LISTS[kind], **counts)


@router.post("/pause")
def pause(request: Request, app: App, who: Who, form: Form, kind: Kind, name: str) -> Response:
    form.on_refusal(partial(ask_to_pause, request, app, who, kind, name))
    until = read_end(form, Queries(app).settings.tz)
    HoldChanges(app, kind, name, who.actor, form.get("hold")).pause(until, form.text("reason"))
    return redirect(request, _LISTS[kind], did="hold")


@router.post("/resume")
def resume(request: Request, app: App, who: Who, form: Form, kind: Kind, name: str) -> Response:
    HoldChanges(app, kind, name, who.actor, form.get("hold")).resume()
    return redirect(request, _LISTS[kind], did="resume")


@router.post("/forget")
def forget(request: Request, app: App, who: Who, form: Form, host: str) -> Response:
    for found in Queries(app).hosts():
        if found.name == host and not found.is_live:  # any other is refused below
            detail = f"This retires its {counted(found.own_jobs, 'own job')}, and cancels their unfinished runs."
            detail = detail if found.own_jobs else "It has no job of its own, so it only leaves this list."
            form.confirm(f"Is {host} gone for good?", "Forget it", found.own_jobs, detail)
    app.forget(host, actor=who.actor)
    return redirect(request, "/instances", did="forget")
