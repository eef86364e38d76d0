"""The pages of queues, pools, tasks and hosts, and pausing them."""

from functools import partial
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import NonNegativeInt

from tocsin.actions.notify import NOTIFIERS
from tocsin.errors import Conflict
from tocsin.model.pauses import Terms
from tocsin.scheduler import Scheduler, checks
from tocsin.scheduler.queries import Queries
from tocsin.web.forms import Form, form_router
from tocsin.web.option_fields import read_end
from tocsin.web.parameters import App, Operator, Who
from tocsin.web.rendering import redirect
from tocsin.web.showing import paged, show
from tocsin.web.wording import counted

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
    _refuse_if_unseen(app, form, kind, name)
    subject: dict[str, Any] = {kind: name}
    app.pause(**subject, until=read_end(form, Queries(app).settings.tz), reason=form.text("reason"), actor=who.actor)
    return redirect(request, _LISTS[kind], did="hold")


@router.post("/resume")
def resume(request: Request, app: App, who: Who, form: Form, kind: Kind, name: str) -> Response:
    _refuse_if_unseen(app, form, kind, name)
    subject: dict[str, Any] = {kind: name}
    app.resume(**subject, actor=who.actor)
    return redirect(request, _LISTS[kind], did="resume")


def _refuse_if_unseen(app: Scheduler, form: Form, kind: str, name: str) -> None:
    """An old page must not lift or replace a pause that it did not show."""
    hold = Queries(app).hold(kind, name)
    if hold is not None and "hold" in form and form["hold"] != f"{hold.since} {hold.ends_at}":
        terms = Terms(hold.actor, hold.reason, hold.ends_at).after("paused")
        raise Conflict(f"Since this page was loaded, the {kind} {name} was {terms}")


@router.post("/forget")
def forget(request: Request, app: App, who: Who, form: Form, host: str) -> Response:
    for found in Queries(app).hosts():
        if found.name == host and not found.is_live:  # any other is refused below
            detail = f"This retires its {counted(found.own_jobs, 'own job')}, and cancels their unfinished runs."
            detail = detail if found.own_jobs else "It has no job of its own, so it only leaves this list."
            form.confirm(f"Is {host} gone for good?", "Forget it", found.own_jobs, detail)
    app.forget(host, actor=who.actor)
    return redirect(request, "/instances", did="forget")
