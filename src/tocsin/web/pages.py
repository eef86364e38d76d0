"""The dashboard's pages."""

from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar, cast

from fastapi import APIRouter, Request, Response
from pydantic import NonNegativeInt

from tocsin._util.sizes import is_name
from tocsin._util.times import from_micros
from tocsin.actions.notify import NOTIFIERS
from tocsin.errors import NotFound, unknown
from tocsin.model.findings import with_advice
from tocsin.model.records import JOB_STATES, JOB_TROUBLES, RUN_STATES, Run, TaskInfo
from tocsin.ops import overview
from tocsin.scheduler import Scheduler, checks
from tocsin.scheduler.queries import Queries
from tocsin.web import charts, schema_forms
from tocsin.web.masking import Record, starred
from tocsin.web.parameters import App
from tocsin.web.rendering import redirect, render

T = TypeVar("T")
PAGE = 50
SHORT_PAGE = 20
LANES = 12
STRIP = 16
CHARTED = 60
FEW = 5
GROUPS = 40
STATES = (*JOB_TROUBLES, *JOB_STATES)

router = APIRouter()


def _paged(found: Sequence[T], size: int) -> dict[str, Any]:
    """`found` holds one more than `size` if there is a next page, which then starts after `last`."""
    return {"rows": found[:size], "last": found[size - 1] if len(found) > size else None}


def _arguments(app: Scheduler, record: Record) -> Any:
    return starred(app, [record])[0].args


def _page(request: Request, app: Scheduler, template: str, **values: Any) -> Response:
    """A form that was refused leaves its error and what was typed in the request, and its page shows them."""
    status, refusal = request.scope.get("tocsin.refusal", (200, {}))
    now = from_micros(Queries(app).now())
    return render(request, template, status, now, arguments_of=partial(_arguments, app), **values, **refusal)


def _past_runs(app: Scheduler, before: int | None, limit: int, **filters: Any) -> list[Run]:
    """Without the runs planned ahead, which would otherwise fill the first pages."""
    now = from_micros(Queries(app).now()) + timedelta(microseconds=1)
    return app.runs(limit=limit, before=now if before is None else before, **filters)


@router.get("/")
def home(request: Request, app: App, window: str = "", after: str = "") -> Response:
    queries = Queries(app)
    figures = queries.figures()
    attention = queries.attention(figures.now - 24 * charts.HOUR, FEW)
    jobs = _paged(Queries(app).jobs(after=checks.name(after or None, "name"), limit=LANES + 1), LANES)
    troubled = [] if after else attention.failing
    views = [*{view.job.name: view for view in (*troubled, *jobs["rows"])}.values()]
    chosen = checks.word(window or None, "window", charts.WINDOWS)
    timeline = charts.Timeline(figures.now, chosen or charts.fitting_window(views, figures.now))
    Queries(app).add_recent_runs(views=views, each=charts.RUNS_IN_LANE, since=timeline.start)
    shown = ("job_overdue", "job_failing", "run_failed", "run_dropped")  # in rows of their own, with links
    return _page(
        request,
        app,
        "home.html",
        figures=figures,
        problems=[with_advice(each) for each in figures.health.problems if each.code not in shown],
        warnings=[each for each in figures.health.warnings if each.code not in shown],
        attention=attention,
        counted_overdue=overview.COUNTED_OVERDUE,
        counted_runs=overview.COUNTED_RUNS,
        overdue=figures.health.overdue[:FEW],
        awaiting=app.runs(state="awaiting_input", limit=FEW) if figures.awaiting_input else [],
        timeline=timeline,
        windows=charts.WINDOWS,
        lanes=[timeline.lane(view) for view in views],
        jobs=jobs,
    )


@router.get("/jobs")
def jobs(request: Request, app: App, search: str = "", state: str = "", group: str = "", after: str = "") -> Response:
    filters: dict[str, Any] = {
        "search": checks.name(search.strip() or None, "search"),
        "state": checks.word(state or None, "state", STATES),
        "group_name": checks.name(group or None, "group"),
        "after": checks.name(after or None, "name"),
    }
    found = _paged(Queries(app).jobs(limit=PAGE + 1, **filters), PAGE)
    Queries(app).add_recent_runs(views=found["rows"], each=STRIP)
    groups, (by_state, troubles) = Queries(app).groups(GROUPS), Queries(app).job_counts()
    counts = dict.fromkeys(STATES, 0) | by_state | troubles
    total = sum(by_state.values())
    return _page(request, app, "jobs.html", jobs=found, groups=groups, counts=counts, total=total, strip=STRIP)


@router.get("/job")
def job(request: Request, app: App, name: str) -> Response:
    """The name is in the query, since browsers and proxies rewrite paths that hold `..` or `%2F`."""
    try:
        view = Queries(app).job(name)
    except NotFound:
        if is_name(name) and app.runs(name, limit=1):  # its runs outlive it, and link here
            return redirect(request, "/runs", job=name, did="remove")
        raise
    runs = _past_runs(app, None, CHARTED, job=name)
    return _page(
        request,
        app,
        "job.html",
        view=view,
        coming=view.coming(Queries(app).now(), 6),
        charts=charts.bars(runs),
        slots=CHARTED,
        runs=_paged(runs, 10),
        trail=_paged(app.audit(name, limit=FEW + 1), FEW),
    )


@router.get("/runs")
def runs(
    request: Request,
    app: App,
    job: str = "",
    task: str = "",
    state: str = "",
    queue: str = "",
    tag: str = "",
    parent: int | None = None,
    before: int | None = None,
) -> Response:
    filters: dict[str, Any] = {"job": job.strip() or None, "task": task.strip() or None, "parent": parent}
    filters |= {"queue": queue.strip() or None, "tag": tag.strip() or None}
    if state:
        found = app.runs(state=cast(Any, state), limit=PAGE + 1, before=before, **filters)
    else:
        found = _past_runs(app, before, PAGE + 1, **filters)
    return _page(request, app, "runs.html", runs=_paged(found, PAGE), states=RUN_STATES)


@router.get("/runs/{run_id}")
def run(request: Request, app: App, run_id: int) -> Response:
    found = app.get_run(run_id)
    children = _paged(app.runs(parent=run_id, limit=SHORT_PAGE + 1), SHORT_PAGE)
    return _page(request, app, "run.html", run=found, children=children, **_form(found.fields or {}))


@router.get("/tasks")
def tasks(request: Request, app: App, after: str = "") -> Response:
    own = (task for task in app.tasks() if not task.name.startswith(NOTIFIERS))
    found = sorted((task for task in own if task.name > after), key=lambda task: task.name)
    return _page(request, app, "tasks.html", tasks=_paged(found, PAGE))


@router.get("/task")
def task(request: Request, app: App, name: str) -> Response:
    found = published_task(app, name)
    recent = _paged(_past_runs(app, None, 11, task=name), 10)
    return _page(request, app, "task.html", task=found, runs=recent, **_form(found.schema))


@router.get("/approvals")
def approvals(request: Request, app: App, after: str = "", job: str = "") -> Response:
    filters: dict[str, Any] = {"after": checks.name(after or None, "name"), "name": checks.name(job or None, "job")}
    found = Queries(app).jobs(state="pending_approval", limit=SHORT_PAGE + 1, **filters)
    return _page(request, app, "approvals.html", requests=_paged(found, SHORT_PAGE), micros=Queries(app).now())


@router.get("/instances")
def instances(request: Request, app: App, skip: NonNegativeInt = 0) -> Response:
    found = sorted(Queries(app).instances(), key=lambda instance: not instance.live)
    return _page(request, app, "instances.html", instances=_paged(found[skip:], PAGE), skip=skip + PAGE)


@router.get("/audit")
def audit(request: Request, app: App, job: str = "", before: int | None = None) -> Response:
    trail = app.audit(job.strip() or None, limit=PAGE + 1, before=before)
    return _page(request, app, "audit.html", trail=_paged(trail, PAGE))


def published_task(app: Scheduler, name: str) -> TaskInfo:
    known = {task.name: task for task in app.tasks()}
    if name not in known:
        raise NotFound(unknown("task", name, known))
    return known[name]


def _form(schema: dict[str, Any]) -> dict[str, Any]:
    return {"fields": schema_forms.fields_of(schema), "takes_more": schema_forms.takes_more(schema)}
