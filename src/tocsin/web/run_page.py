"""A run's page, and its log."""

from collections.abc import Iterator
from typing import Any

from fastapi import APIRouter, Request, Response
from starlette.responses import StreamingResponse

from tocsin.actions.facts import KEPT_OUTPUT
from tocsin.model.records import Run
from tocsin.scheduler import Scheduler
from tocsin.scheduler.log_calls import read_page
from tocsin.scheduler.queries import Queries
from tocsin.web import terminal
from tocsin.web.parameters import App, Who
from tocsin.web.problems import Problem
from tocsin.web.showing import paged, show

CHILDREN = 20
SHOWN_LOG = 64 * 1024  # twice the largest piece, so that there is always one to show
MESSAGE = {"properties": {"message": {}}, "required": ["message"], "additionalProperties": False}

router = APIRouter()


@router.get("/runs/{run_id}")
def run(request: Request, app: App, run_id: int, attempt: int | None = None, step: int | None = None) -> Response:
    view = Queries(app).run(run_id)
    return show(
        request,
        app,
        "run.html",
        view=view,
        run=view.run,
        log=_log(app, run_id, view.logs, attempt),
        steps=Queries(app).steps(run_id, step),
        message=MESSAGE,
        ending=ending(view.run),
        kept_output=KEPT_OUTPUT,
        children=paged(app.runs(parent=run_id, limit=CHILDREN + 1), CHILDREN),
    )


def ending(run: Run) -> str:
    """Differs each time that the run ends."""
    return f"{len(run.starts)} {run.finished_at}"


def _log(app: Scheduler, run_id: int, kept: list[int], asked: int | None) -> dict[str, Any] | None:
    if not kept:
        return None
    attempt = asked if asked in kept else kept[-1]
    text, is_cut, is_private = Queries(app).end_of_log(run_id, attempt, SHOWN_LOG)
    whole_lines = (text.partition("\n")[2] or text) if is_cut else text
    return {"attempt": attempt, "text": whole_lines, "is_cut": is_cut, "is_private": is_private}


@router.get("/runs/{run_id}/log")
def whole_log(app: App, who: Who, run_id: int, attempt: int | None = None) -> Response:
    first = read_page(app, run_id, attempt, None)
    if first.is_private and who.role != "operator":
        raise Problem(403, "forbidden", "only an operator may read this log")

    def pages() -> Iterator[bytes]:
        page = first
        while who.role == "operator" or not page.is_private:
            yield terminal.plain(page.text).encode(errors="backslashreplace")
            if not page.has_more:
                return
            page = read_page(app, run_id, attempt, page.next)
        yield b"\n[only an operator may read the rest]\n"

    return StreamingResponse(pages(), media_type="text/plain")
