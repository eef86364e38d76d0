"""A job's page."""

from fastapi import APIRouter, Request, Response

from tocsin._util.sizes import is_name
from tocsin.errors import NotFound
from tocsin.scheduler.queries import Queries
from tocsin.web import charts
from tocsin.web.parameters import App
from tocsin.web.rendering import redirect
from tocsin.web.showing import paged, past_runs, show

CHARTED = 60
FEW = 5

router = APIRouter()


@router.get("/job")
def job(request: Request, app: App, name: str) -> Response:
    """The name is in the query, since browsers and proxies rewrite paths that hold `..` or `%2F`."""
    try:
        view = Queries(app).job(name)
    except NotFound:
        if is_name(name) and app.runs(name, limit=1):  # its runs outlive it, and link here
            return redirect(request, "/runs", job=name, did="remove")
        raise
    runs = past_runs(app, None, CHARTED, job=name)
    return show(
        request,
        app,
        "job.html",
        view=view,
        coming=view.coming(Queries(app).now(), 6),
        charts=charts.bars(runs),
        slots=CHARTED,
        runs=paged(runs, 10),
        trail=paged(app.audit(name, limit=FEW + 1), FEW),
    )
