"""The forms on a run's steps: sending the message that one waits for, and retrying from one."""

from collections.abc import Sequence
from functools import partial

from fastapi import Request, Response

from tocsin.errors import Conflict
from tocsin.model.steps import Step
from tocsin.scheduler.queries import Queries
from tocsin.web import run_page
from tocsin.web.forms import Form, form_router
from tocsin.web.parameters import App, Who
from tocsin.web.rendering import redirect
from tocsin.web.schema_forms import Fields
from tocsin.web.wording import step_name

NAMED = 20

router = form_router()


@router.post("/runs/{run_id}/steps/{position}/send")
def send(request: Request, app: App, who: Who, form: Form, run_id: int, position: int, began: str) -> Response:
    """Only while the step waits and is first in line, since the topic's next receiver would take the message."""
    form.on_refusal(partial(run_page.run, request, app, run_id))
    steps = Queries(app).steps(run_id)
    for step, receiver in steps.receives if steps else ():
        if step.topic and (receiver, step.position, step.started_at.isoformat()) == (run_id, position, began):
            value = Fields(run_page.MESSAGE, Queries(app).settings.tz).read(form)["message"]
            if app.send(step.topic, value, key=f"run {run_id} step {position} {began}", actor=who.actor):
                return redirect(request, f"/runs/{run_id}", did="send")
    form.keep_typed(())
    raise Conflict(f"step {position} of run {run_id} has had its message or stopped waiting, so this one was not sent")


@router.post("/runs/{run_id}/steps/{position}/retry")
def retry(request: Request, app: App, who: Who, form: Form, run_id: int, position: int) -> Response:
    form.on_refusal(partial(run_page.run, request, app, run_id))
    if "seen" in form and form["seen"] != run_page.ending(app.get_run(run_id)):
        raise Conflict(f"run {run_id} has been retried since this page was loaded: look again")
    steps = app.steps(run_id)
    kept, again = (
        [each for each in steps if each.position < position],
        [each for each in steps if each.position >= position],
    )
    if again and again[0].position == position:  # any other is refused below
        detail = f"Kept, and not run again: {_names(kept)}. Discarded: {_names(again)}."
        form.confirm(f"Retry run #{run_id} from {step_name(again[0])}?", "Retry from this step", detail=detail)
    app.retry(run_id, position, actor=who.actor)
    return redirect(request, f"/runs/{run_id}", did="retry")


def _names(steps: Sequence[Step]) -> str:
    names = [step_name(step) + ("" if step.state == "succeeded" else f" ({step.state})") for step in steps[:NAMED]]
    return (", ".join(names) or "none") + (f" and {len(steps) - NAMED:,} more" if steps[NAMED:] else "")
