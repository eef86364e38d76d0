"""The overview, and the lists of jobs, groups and audit entries."""

from fastapi import APIRouter, Request, Response

from tocsin.model.findings import with_advice
from tocsin.model.records import JOB_STATES, JOB_TROUBLES
from tocsin.model.rows import DAY
from tocsin.ops import overview
from tocsin.ops.job_search import JobFilter
from tocsin.scheduler import checks
from tocsin.scheduler.queries import Queries
from tocsin.web import charts
from tocsin.web.parameters import App
from tocsin.web.rendering import redirect
from tocsin.web.showing import paged, show

PAGE = 50
LANES = 12
STRIP = 16
FEW = 5
GROUPS = 8
STATES = (*JOB_TROUBLES, *JOB_STATES)

router = APIRouter()


@router.get("/")
def home(request: Request, app: App, window: str = "", after: str = "") -> Response:
    queries = Queries(app)
    figures = queries.figures()
    attention = queries.attention(figures.now - DAY, FEW)
    jobs = paged(Queries(app).jobs(after=checks.name(after or None, "name"), limit=LANES + 1), LANES)
    troubled = [] if after else attention.failing
    views = [*{view.job.name: view for view in (*troubled, *jobs["rows"])}.values()]
    chosen = checks.word(window or None, "window", charts.WINDOWS)
    timeline = charts.Timeline(figures.now, chosen or charts.fitting_window(views, figures.now))
    Queries(app).add_recent_runs(views=views, each=charts.RUNS_IN_LANE, since=timeline.start)
    awaiting = app.runs(state="awaiting_input", limit=FEW) if figures.awaiting_input else []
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
        awaiting=[queries.run(run.id) for run in awaiting],
        timeline=timeline,
        windows=charts.WINDOWS,
        lanes=[timeline.lane(view) for view in views],
        jobs=jobs,
    )


@router.get("/jobs")
def jobs(request: Request, app: App, search: str = "", state: str = "", group: str = "", after: str = "") -> Response:
    wanted = _job_filter(search, state, group)
    views, by_state, by_group = Queries(app).job_page(wanted, checks.name(after or None, "name"), PAGE + 1, GROUPS + 1)
    found, groups, counts = paged(views, PAGE), paged(by_group, GROUPS), dict.fromkeys(STATES, 0) | by_state
    Queries(app).add_recent_runs(views=found["rows"], each=STRIP)
    total = sum(counts[each] for each in JOB_STATES)
    return show(request, app, "jobs.html", jobs=found, groups=groups, counts=counts, total=total, strip=STRIP)


@router.get("/groups")
def groups(request: Request, app: App, search: str = "", state: str = "", after: str = "") -> Response:
    found = Queries(app).groups(_job_filter(search, state), checks.name(after or None, "name") or "", PAGE + 1)
    return show(request, app, "groups.html", groups=paged(found, PAGE))


def _job_filter(search: str, state: str, group: str = "") -> JobFilter:
    word = checks.word(state or None, "state", STATES)
    return JobFilter(checks.search(search), word, checks.name(group or None, "group"))


@router.get("/audit")
def audit(request: Request, app: App, job: str = "", search: str = "", before: int | None = None) -> Response:
    name, edge = checks.job_filter(job.strip() or None), None
    if text := checks.search(search):
        last = None if before is None else checks.count(before, "before")
        trail, edge = Queries(app).audit_page(text, name, last, PAGE + 1)
    else:
        trail = app.audit(name, limit=PAGE + 1, before=before)
        if name and not trail and before is None and not Queries(app).jobs(name=name):  # so it is a part of a name
            return redirect(request, "/audit", search=name)
    return show(request, app, "audit.html", trail=paged(trail, PAGE), edge=edge)
