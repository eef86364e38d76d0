"""What the routes of pages share."""

from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

from fastapi import Request, Response

from tocsin._util.times import from_micros
from tocsin.model.records import Run
from tocsin.scheduler import Scheduler
from tocsin.scheduler.queries import Queries
from tocsin.web.masking import Record, starred
from tocsin.web.rendering import render

T = TypeVar("T")


def paged(found: Sequence[T], size: int) -> dict[str, Any]:
    """`found` holds one more than `size` if there is a next page, which then starts after `last`."""
    return {"rows": found[:size], "last": found[size - 1] if len(found) > size else None}


def _arguments(app: Scheduler, record: Record) -> Any:
    return starred(app, [record])[0].args


def show(request: Request, app: Scheduler, template: str, **values: Any) -> Response:
    """A form that was refused leaves its error and what was typed in the request, and its page shows them."""
    status, refusal = request.scope.get("tocsin.refusal", (200, {}))
    now = from_micros(Queries(app).now())
    return render(request, template, status, now, arguments_of=partial(_arguments, app), **values, **refusal)


def past_runs(app: Scheduler, before: int | None, limit: int, **filters: Any) -> list[Run]:
    """Without the runs planned ahead, which would otherwise fill the first pages."""
    now = from_micros(Queries(app).now()) + timedelta(microseconds=1)
    return app.runs(limit=limit, before=now if before is None else before, **filters)
