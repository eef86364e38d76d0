"""The bodies that the JSON API takes and gives, as its OpenAPI document shows them."""

from collections.abc import Sequence
from types import GenericAlias
from typing import Annotated, Any, Literal, get_type_hints

from fastapi import Depends, Query, Request
from fastapi.security import HTTPBearer
from pydantic import BaseModel, Field, create_model

from tocsin.errors import BadInput, unknown
from tocsin.model import records
from tocsin.web.access import inner_path
from tocsin.web.problems import Json
from tocsin.web.rendering import link

Limit = Annotated[int, Query(ge=1, le=500, description="The length of a page. A `Link` header leads to the next.")]
Instant = Annotated[str, Field(description="ISO 8601.", examples=["2027-01-04T09:00:00Z"])]
Duration = Annotated[str | float, Field(description="Seconds, or text such as `1h30m`.", examples=["10m"])]


class _Body(BaseModel, extra="forbid", strict=True):
    pass


class NewJob(_Body):
    """What an operator sends."""

    name: str
    task: str
    schedule: dict[str, Any] | str = Field(examples=[{"cron": "30 2 * * *", "tz": "Europe/Paris"}, {"every": "5m"}])
    args: dict[str, Any] | None = None
    policy: dict[str, Any] = {}


class CallersTiming(_Body):
    schedule: dict[str, Any] = Field(examples=[{"in": "20m"}, {"days": "mon-fri", "times": ["09:00"]}])
    starts_at: Instant | None = None
    ends_at: Instant | None = None


class CallersJob(CallersTiming):
    """What a caller sends. The same `key` returns the same job, with `created` false."""

    task: str
    args: dict[str, Any] | None = None
    key: str | None = None


class CallersChanges(_Body):
    """What a caller sends. Only what is given changes, and "none" takes a bound away."""

    schedule: dict[str, Any] | None = None
    args: dict[str, Any] | None = None
    starts_at: Instant | None = None
    ends_at: Instant | None = None


class NewRun(_Body):
    task: str
    args: dict[str, Any] | None = None
    at: Instant | None = None
    delay: Duration | None = None
    priority: int | None = None
    key: str | None = None
    queue: str | None = None
    timeout: Duration | None = None
    retry: int | dict[str, Any] | None = Field(None, examples=[5, {"attempts": 5, "delay": "1m", "jitter": 0.25}])
    expires: Duration | Instant | None = None
    tags: list[str] | None = None
    debounce: Duration | None = None
    max_wait: Duration | None = None


class NewMessage(_Body):
    topic: str
    value: Any = None
    key: str | None = Field(None, description="A message is dropped if its topic has had this key.")


class Sent(BaseModel):
    sent: bool


class Retrying(_Body):
    from_step: str | int | None = Field(None, description="A name or a position. It and all later steps run again.")


class Backfill(_Body):
    start: Instant
    end: Instant
    rerun: bool = False


class Approval(_Body):
    ttl: Duration | None = None


class Terms(_Body):
    until: Duration | Instant | None = Field(None, description="When it ends by itself.")
    reason: str | None = None


class JobChanges(Terms):
    """Only what is given changes. `args` and `policy` change those of the same names."""

    schedule: dict[str, Any] | str | None = None
    args: dict[str, Any] | None = None
    policy: dict[str, Any] = {}


def _either(*bodies: type[BaseModel]) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": {"anyOf": [body.model_json_schema() for body in bodies]}}}}


# Only for the document: who sends the body decides who reads it.
JOB_BODY = _either(NewJob, CallersJob)
CHANGES_BODY = _either(JobChanges, CallersChanges)
TIMING_BODY = _either(CallersTiming)


class OtherArguments(_Body):
    args: dict[str, Any] | None = None


class RunFilters(_Body):
    """At least one, as `GET /runs` takes them. With `dry_run` the runs are only counted."""

    job: str | None = None
    task: str | None = None
    state: str | None = None
    queue: str | None = None
    tag: str | None = None
    key: str | None = None
    host: str | None = None
    since: Duration | Instant | None = None
    until: Duration | Instant | None = None
    search: str | None = None
    parent: int | None = None
    dry_run: bool = False


class Count(BaseModel):
    count: int


class Selection(_Body):
    """Exactly one: a group's jobs, `all` jobs, or every run of a queue, a task or a host."""

    group: str | None = None
    all: bool = False
    queue: str | None = None
    task: str | None = None
    host: str | None = None


class Pausing(Selection, Terms):
    """Exactly one: a group's jobs, `all` jobs, or every run of a queue, a task or a host."""


class Finding(BaseModel):
    """One of the `problems` or `warnings`, for programs to read."""

    level: Literal["problem", "warning"]
    code: str = Field(examples=["queue_paused"])
    subject: str | None
    text: str


class Error(BaseModel):
    code: str = Field(examples=["not_found"])
    detail: str


def _as_given(record: type, **changed: Any) -> Any:
    """The shape that `as_json` gives a record."""
    hints: dict[str, Any] = {name: (hint, ...) for name, hint in (get_type_hints(record) | changed).items()}
    return create_model(record.__name__, **hints)


Job = _as_given(records.Job, schedule=dict[str, Any] | None)
Jobs = GenericAlias(list, Job)
Health = _as_given(records.Health, findings=list[Finding])
Stats = _as_given(records.Stats, **{f"{kind}_duration": float | None for kind in ("last", "mean", "max")})


def only(request: Request, *known: str) -> None:
    """A filter that is passed over would give more than was asked for, so an unknown one is refused."""
    for name in request.query_params.keys() - known:
        raise BadInput(unknown("parameter", name, known))


async def _only_declared(request: Request) -> None:
    only(request, *(parameter.name for parameter in request.scope["route"].dependant.query_params))


ROUTE_DEFAULTS: dict[str, Any] = {
    "responses": {"4XX": {"model": Error}, 503: {"model": Error}},
    # The bearer scheme is there for the document; the middleware does the checking.
    "dependencies": [Depends(HTTPBearer(auto_error=False)), Depends(_only_declared)],
}


def one(record: object, status: int = 200) -> Json:
    return Json(records.as_json(record), status)


def many(found: Sequence[object], status: int = 200) -> Json:
    return Json([*map(records.as_json, found)], status)


def page(request: Request, found: Sequence[object], limit: int, parameter: str, key: str) -> Json:
    """`found` holds one record more than `limit` if there is a next page."""
    response = many(found[:limit])
    if len(found) > limit:
        query = dict(request.query_params) | {parameter: getattr(found[limit - 1], key)}
        response.headers["Link"] = f'<{link(request, inner_path(request), **query)}>; rel="next"'
    return response
