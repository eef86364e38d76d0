"""The dashboard's pages."""

from typing import Any, cast

from fastapi import APIRouter, Request, Response
from pydantic import NonNegativeInt

from tocsin.actions.notify import NOTIFIERS
from tocsin.model.findings import with_advice
from tocsin.model.records import JOB_STATES, JOB_TROUBLES, RUN_STATES
from tocsin.ops import overview
from tocsin.scheduler import checks
from tocsin.scheduler.queries import Queries
from tocsin.web import charts
from tocsin.web.parameters import App
from tocsin.web.showing import paged, past_runs, show

PAGE = 50
SHORT_PAGE = 20
LANES = 12
STRIP = 16
FEW = 5
GROUPS = 40
STATES = (*JOB_TROUBLES, *JOB_STATES)

router = APIRouter()


@router.get("/")
def home(request: Request, app: App, window: str = "", after: str = "") -> Response:
    queries = Queries(app)
    figures = queries.figures()
    attention = queries.attention(figures.now - 24 * charts.HOUR, FEW)
    jobs = paged(Queries(app).jobs(after=checks.name(after or None, "name"), limit=LANES + 1), LANES)
    troubled = [] if after else attention.failing
    views = [*{view.job.name: view for view in (*troubled, *jobs["rows"])}.values()]
    chosen = checks.word(window or None, "window", charts.WINDOWS)
    timeline = charts.Timeline(figures.now, chosen or charts.fitting_window(views, figures.now))
    Queries(app).add_recent_runs(views=views, each=charts.RUNS_IN_LANE, since=timeline.start)
    shown = ("job_overdue", "job_failing", "run_failed", "run_dropped")  # in rows of their own, with links
    return show(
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
    found = paged(Queries(app).jobs(limit=PAGE + 1, **filters), PAGE)
    Queries(app).add_recent_runs(views=found["rows"], each=STRIP)
    groups, (by_state, troubles) = Queries(app).groups(GROUPS), Queries(app).job_counts()
    counts = dict.fromkeys(STATES, 0) | by_state | troubles
    total = sum(by_state.values())
    return show(request, app, "jobs.html", jobs=found, groups=groups, counts=counts, total=total, strip=STRIP)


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
        found = past_runs(app, before, PAGE + 1, **filters)
    return show(request, app, "runs.html", runs=paged(found, PAGE), states=RUN_STATES)


@router.get("/runs/{run_id}")
def run(request: Request, app: App, run_id: int) -> Response:
    found = app.get_run(run_id)
    children = paged(app.runs(parent=run_id, limit=SHORT_PAGE + 1), SHORT_PAGE)
    return show(request, app, "run.html", run=found, children=children)


@router.get("/tasks")
def tasks(request: Request, app: App, after: str = "") -> Response:
    own = (task for task in app.tasks() if not task.name.startswith(NOTIFIERS))
    found = sorted((task for task in own if task.name > after), key=lambda task: task.name)
    return show(request, app, "tasks.html", tasks=paged(found, PAGE))


@router.get("/instances")
def instances(request: Request, app: App, skip: NonNegativeInt = 0) -> Response:
    found = sorted(Queries(app).instances(), key=lambda instance: not instance.live)
    return show(request, app, "instances.html", instances=paged(found[skip:], PAGE), skip=skip + PAGE)


@router.get("/audit")
def audit(request: Request, app: App, job: str = "", before: int | None = None) -> Response:
    trail = app.audit(job.strip() or None, limit=PAGE + 1, before=before)
    return show(request, app, "audit.html", trail=paged(trail, PAGE))
