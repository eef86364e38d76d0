"""Creating and editing a job, and showing a schedule's next times as it is typed."""

from collections.abc import Mapping
from datetime import timedelta
from functools import partial
from typing import Any
from zoneinfo import available_timezones

from fastapi import APIRouter, Request, Response

from tocsin._util.times import from_micros, parse_zone
from tocsin.actions.notify import NOTIFIERS
from tocsin.errors import BadInput, Conflict, NotFound
from tocsin.model.definitions import define_job
from tocsin.model.overrides import NOT_EDITABLE, NOT_OVERRIDABLE
from tocsin.model.policy import JOB_OPTIONS, Policy
from tocsin.model.records import Job
from tocsin.model.rows import JobRow
from tocsin.ops.overview import JobView
from tocsin.scheduler import Scheduler
from tocsin.scheduler.queries import Queries
from tocsin.schedules import traits, warnings_of
from tocsin.web.forms import Form, form_router
from tocsin.web.job_page import argument_fields
from tocsin.web.option_fields import Option, options_for, read_end, read_options
from tocsin.web.parameters import App, Operator, Who
from tocsin.web.rendering import redirect
from tocsin.web.schedule_text import EXAMPLES, read_schedule, write_schedule
from tocsin.web.schema_forms import Fields
from tocsin.web.showing import show
from tocsin.web.task_pages import published_task

PREVIEWED = 5
_MOVE_TIMES = ("starts_at", "ends_at", "blackout")

pages, router = APIRouter(), form_router()


class Editor:
    """The fields for a job of `task`, which start with what `job` has, if there is one."""

    def __init__(self, app: Scheduler, task: str, job: Job | None = None) -> None:
        self.task, self.job = task, job
        self.zone = job.tz if job else Queries(app).settings.tz
        self.schedule = write_schedule(job.schedule) if job else ""
        policy = next((each.policy for each in app.tasks() if each.name == task), {})
        self.inherited = Policy().model_dump(mode="json") | policy
        self.arguments = argument_fields(app, job) if job else Fields(published_task(app, task).schema, self.zone)
        own = job.policy | {"group": job.group, "metadata": job.metadata} if job else {}
        names = JOB_OPTIONS - {"tz"} - (NOT_OVERRIDABLE if job and job.program else NOT_EDITABLE)
        self.options: list[Option] = options_for(names, self.zone, own, self.inherited)

    def controls(self) -> dict[str, str]:
        options = {each.key: each.text for each in self.options}
        return {"schedule": self.schedule, "tz": self.zone} | options | self.arguments.controls()

    def read_changes(self, edits: Mapping[str, str]) -> dict[str, Any]:
        """As `update_job` takes them. An option that was cleared gets what it would inherit."""
        zone = parse_zone(edits.get("tz", self.zone)).key
        changes = {each.name: self.inherited.get(each.name) for each in self.options if each.key in edits}
        changes |= read_options(self.options, edits, zone)
        if "tz" in edits:
            changes["tz"] = zone
        if "schedule" in edits:
            changes["schedule"] = read_schedule(edits["schedule"])
        return changes | ({"args": args} if (args := self.arguments.read_changes(edits)) else {})


def _preview(app: Scheduler, form: Mapping[str, str], job: Job | None) -> dict[str, Any]:
    """What a job with this schedule, zone and bounds would do, by the rules that plan real ones."""
    queries = Queries(app)
    if not form.get("schedule", "").strip():
        return {}
    try:
        schedule, zone, now = read_schedule(form["schedule"]), parse_zone(form.get("tz", "UTC")).key, queries.now()
        options = read_options(options_for(_MOVE_TIMES, zone, {}, {}), form, zone)
        name = form.get("name", "").strip() or "new"
        definition = define_job(name, "task", schedule, "{}", options, zone, queries.settings.sizes)
    except BadInput as error:
        return {"problem": str(error)}
    is_kept = job is not None and form["schedule"].strip() == write_schedule(job.schedule)
    origin = queries.job(job.name).row.origin if job and is_kept else now
    view = JobView(JobRow(*definition, None, origin=origin, since=now))
    kind, times = traits(schedule), view.coming(now, PREVIEWED)
    may_have_none = kind.fixed_delay or kind.is_on_demand or kind.runs_at_start or not kind.is_storable
    warnings = [*warnings_of(schedule), *([] if times or may_have_none else ["It has no time left at which to run."])]
    return {"view": view, "times": times, "warnings": warnings}


def _editor(request: Request, app: Scheduler, editor: Editor) -> Response:
    typed = request.scope.get("tocsin.refusal", (200, {}))[1].get("typed", {})
    form = editor.controls() | ({"name": editor.job.name} if editor.job else {}) | typed
    tomorrow = from_micros(Queries(app).now()) + timedelta(days=1)
    dates = {"tomorrow": f"{tomorrow:%Y-%m-%d}", "compact": f"{tomorrow:%Y%m%d}"}
    return show(
        request,
        app,
        "job_editor.html",
        editor=editor,
        job=editor.job,
        preview=_preview(app, form, editor.job),
        examples={label: text.format(**dates) for label, text in EXAMPLES.items()},
        zones=sorted(available_timezones() - {"localtime"}),
    )


@pages.get("/job/preview")
def preview(request: Request, app: App, of: str = "") -> Response:
    form = dict(request.query_params) | ({"name": of} if of else {})
    return show(request, app, "schedule_preview.html", preview=_preview(app, form, app.get_job(of) if of else None))


@pages.get("/job/new")
def new_form(request: Request, app: App, _who: Operator, task: str = "") -> Response:
    if task:
        return _editor(request, app, Editor(app, task))
    tasks = sorted(each.name for each in app.tasks() if not each.name.startswith(NOTIFIERS))
    return show(request, app, "job_task.html", tasks=tasks)


@router.post("/job/new")
def create(request: Request, app: App, who: Who, form: Form, task: str) -> Response:
    form.on_refusal(partial(new_form, request, app, who, task))
    editor, name = Editor(app, task), form.text("name") or ""
    zone, schedule = parse_zone(form.get("tz", editor.zone)).key, read_schedule(form.get("schedule", ""))
    args, options = editor.arguments.read(form), read_options(editor.options, form, zone)
    options["tz"] = zone
    with form.alone(f"job {name}"):
        try:
            app.get_job(Queries(app).settings.sizes.name(name, "name"))
        except NotFound:
            app.add_job(name, task, schedule, args, actor=who.actor, **options)
        else:  # `add_job` would replace it
            raise Conflict(f"There is a job named {name!r} already: choose another name, or edit that one.")
    return redirect(request, "/job", name=name, did="add")


@pages.get("/job/edit")
def edit_form(request: Request, app: App, _who: Operator, name: str) -> Response:
    job = app.get_job(name)
    return _editor(request, app, Editor(app, job.task, job))


@router.post("/job/edit")
def edit(request: Request, app: App, who: Who, form: Form, name: str) -> Response:
    form.on_refusal(partial(edit_form, request, app, who, name))
    with form.alone(f"job {name}"):
        job = app.get_job(name)
        editor = Editor(app, job.task, job)
        if not (changes := editor.read_changes(form.edits(editor.controls()))):
            return redirect(request, "/job", name=name, did="same")
        app.update_job(name, until=read_end(form, job.tz), reason=form.text("reason"), actor=who.actor, **changes)
    return redirect(request, "/job", name=name, did="update")
