"""What the dashboard's forms do. Each ends in a redirect, or in its own page again with the cause of a refusal."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Literal

from fastapi import APIRouter, Request, Response

from tocsin.errors import BadInput, Conflict
from tocsin.web import pages
from tocsin.web.access import Authenticator
from tocsin.web.parameters import App, Form, Who
from tocsin.web.problems import Problem, as_problem
from tocsin.web.rendering import redirect
from tocsin.web.schema_forms import read_values

router = APIRouter()


def _again(request: Request, error: Exception, form: dict[str, str], page: Callable[[], Response]) -> Response:
    problem = as_problem(error)
    request.scope["tocsin.refusal"] = problem.status_code, {"error": problem.detail, "typed": form}
    return page()


@router.post("/sign-in")
def sign_in(request: Request, form: Form) -> Response:
    authenticator: Authenticator = request.app.state.authenticator
    if not authenticator.accepts(form.get("token", "")):
        raise Problem(401, "wrong_token", "That is not the operator's token.", {"WWW-Authenticate": "Bearer"})
    return authenticator.sign_in(request, redirect(request, "/"))


@router.post("/sign-out")
def sign_out(request: Request) -> Response:
    authenticator: Authenticator = request.app.state.authenticator
    return authenticator.sign_out(request, redirect(request, "/"))


@router.post("/job/{verb}")
def change_job(
    request: Request,
    app: App,
    who: Who,
    form: Form,
    verb: Literal["run", "pause", "resume", "remove", "backfill"],
    name: str,
) -> Response:
    did: str = verb
    try:
        match verb:
            case "run":
                return redirect(request, f"/runs/{app.run_now(name, actor=who.actor).id}", did=did)
            case "remove":
                app.remove_job(name, actor=who.actor)
                return redirect(request, "/jobs", did=did)
            case "backfill":
                if not app.backfill(name, form.get("start", ""), form.get("end", ""), "rerun" in form, actor=who.actor):
                    did = "nothing"
            case "pause":
                app.pause(name, actor=who.actor)
            case "resume":
                app.resume(name, actor=who.actor)
    except (BadInput, Conflict) as error:
        return _again(request, error, form, partial(pages.job, request, app, name))
    return redirect(request, "/job", name=name, did=did)


@router.post("/group/{verb}")
def change_group(request: Request, app: App, who: Who, verb: Literal["pause", "resume"], group: str) -> Response:
    (app.pause if verb == "pause" else app.resume)(group=group, actor=who.actor)
    return redirect(request, "/jobs", group=group, did=verb)


@router.post("/approvals/{verb}")
def decide(request: Request, app: App, who: Who, form: Form, verb: Literal["approve", "reject"], name: str) -> Response:
    try:
        if verb == "approve":
            app.approve(name, actor=who.actor, ttl=form.get("ttl", "").strip() or None)
        else:
            app.reject(name, actor=who.actor)
    except (BadInput, Conflict) as error:
        return _again(request, error, form, partial(pages.approvals, request, app))
    return redirect(request, "/approvals", did=verb)


@router.post("/runs/{run_id}/dismiss")
def dismiss(request: Request, app: App, who: Who, run_id: int) -> Response:
    with suppress(Conflict):  # it has been retried meanwhile, which ended the warning too
        app.dismiss(run_id, actor=who.actor)
    return redirect(request, "/")


@router.post("/runs/{run_id}/{verb}")
def change_run(
    request: Request,
    app: App,
    who: Who,
    form: Form,
    run_id: int,
    verb: Literal["cancel", "retry", "provide"],
    question: str | None = None,
) -> Response:
    try:
        if verb == "provide":
            run = app.get_run(run_id)
            # An answer to an earlier question is refused for that, not for how it fits the one that is open now.
            values = read_values(run.fields or {}, form) if question in (None, run.question) else {}
            app.provide(run_id, values, question=question, actor=who.actor)
        else:
            (app.cancel if verb == "cancel" else app.retry)(run_id, actor=who.actor)
    except (BadInput, Conflict) as error:
        # What was typed for one question must not be offered as the answer to the next.
        typed = form if question in (None, app.get_run(run_id).question) else {}
        return _again(request, error, typed, partial(pages.run, request, app, run_id))
    return redirect(request, f"/runs/{run_id}", did=verb)


@router.post("/task")
def start_task(request: Request, app: App, who: Who, form: Form, name: str) -> Response:
    try:
        args = read_values(pages.published_task(app, name).schema, form)
        run = app.enqueue(name, args, delay=form.get("delay", "").strip() or None, actor=who.actor)
    except BadInput as error:
        return _again(request, error, form, partial(pages.task, request, app, name))
    return redirect(request, f"/runs/{run.id}", did="run")
