"""The search for runs, and retrying or cancelling what it finds."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Request, Response

from tocsin._util.times import from_micros
from tocsin._util.wording import counted
from tocsin.errors import BadInput, Conflict, NotFound, short_repr
from tocsin.model.hosts import without_pid
from tocsin.model.records import RUN_STATES
from tocsin.scheduler import Scheduler, checks
from tocsin.scheduler.queries import Queries
from tocsin.scheduler.search_calls import Filters
from tocsin.web.forms import Form, form_router
from tocsin.web.parameters import App, Who
from tocsin.web.rendering import redirect
from tocsin.web.showing import paged, show
from tocsin.web.wording import local

PAGE = 50
TIMES = ("since", "until")
Verb = Literal["retry", "cancel"]
_TAKES = {"retry": ("failed", "skipped", "cancelled"), "cancel": ("pending", "running", "awaiting_input")}
_GOES_ON = {"retry": "Each gets fresh attempts.", "cancel": "Those under way are asked to stop."}

pages, router = APIRouter(), form_router()


async def _filters(request: Request) -> dict[str, str]:
    return {name: value for name in Filters.__annotations__ if (value := request.query_params.get(name, "").strip())}


Asked = Annotated[dict[str, str], Depends(_filters)]


def _as_shown(app: Scheduler, asked: Mapping[str, str]) -> dict[str, Any]:
    """With instants for durations. Without a state it ends now, or runs planned ahead would fill the first pages."""
    queries, times = Queries(app), {}
    for name in TIMES:
        if asked.get(name, "").isdecimal():
            raise BadInput(f"bad {name} {short_repr(asked[name])}: write it like 12h or 2027-01-04 09:00")
        if name in asked:
            times[name] = queries.instant(asked[name], name)
    if "state" not in asked:
        times.setdefault("until", queries.now())
    return {**asked, **{name: from_micros(at) for name, at in times.items() if at is not None}}


@pages.get("/runs")
def runs(request: Request, app: App, asked: Asked, before: int | None = None) -> Response:
    queries = Queries(app)
    try:
        found, edge = queries.run_page(_as_shown(app, asked), before, PAGE + 1)
    except BadInput as error:
        found, edge = [], None
        request.scope["tocsin.refusal"] = 422, {"error": str(error)}
    else:
        for name in () if found or edge or "search" in asked else ("job", "task"):
            if name in asked and not _is_known(app, name, asked[name]):  # so it is a part of a name
                return redirect(request, "/runs", **asked | {name: "", "search": asked[name]})
    return show(
        request,
        app,
        "runs.html",
        runs=paged(found, PAGE),
        edge=edge,
        asked=asked,
        states=RUN_STATES,
        takes=_TAKES,
        queues=queries.queue_names(),
        hosts=sorted({without_pid(instance.host) for instance in queries.instances()}),
    )


def _is_known(app: Scheduler, kind: str, name: str) -> bool:
    queries = Queries(app)
    exists = queries.jobs(name=name) if kind == "job" else queries.schemas([name])
    return bool(exists or queries.run_page({kind: name}, None, 1)[0])


@router.post("/selected-runs/{verb}")
def change_selected(request: Request, app: App, who: Who, form: Form, asked: Asked, verb: Verb) -> Response:
    ticked, able = form.all("run")[:PAGE], []
    for number in ticked:
        with suppress(NotFound):
            if (run := app.get_run(checks.run_number(number))).state in _TAKES[verb]:
                able.append(run.id)
    if not able:
        raise Conflict(f"none of those runs is {_either(verb)}" if ticked else f"tick the runs to {verb} first")
    others = f" The other {len(ticked) - len(able)} cannot take that." if len(ticked) > len(able) else ""
    _confirm(form, verb, len(able), f"{', '.join(f'#{number}' for number in able)}. {_GOES_ON[verb]}{others}")
    change: Callable[..., object] = app.retry if verb == "retry" else app.cancel
    done = 0
    for run_id in able:
        with suppress(Conflict, NotFound):
            change(run_id, actor=who.actor)
            done += 1
    return _back(request, asked, verb, done, len(able))


@router.post("/matching-runs/{verb}")
def change_matching(request: Request, app: App, who: Who, form: Form, asked: Asked, verb: Verb) -> Response:
    if not asked:
        raise BadInput(f"choose a state or another filter first, so as not to {verb} every run")
    # The span is fixed when the runs are counted, so that "12h" means the same when that is agreed to.
    filters = _as_shown(app, asked | {name: form[name] for name in TIMES if name in form})
    change: Callable[..., int] = app.retry_many if verb == "retry" else app.cancel_many
    states = [filters["state"]] if "state" in filters else _TAKES[verb]
    counts = {state: count for state in states if (count := change(dry_run=True, **filters | {"state": state}))}
    if not counts:
        raise Conflict(f"no run that matches is left to {verb}")
    zone, total = Queries(app).settings.tz, sum(counts.values())
    kinds = ", ".join(f"{count:,} {state.replace('_', ' ')}" for state, count in counts.items())
    terms = [f"{name} {local(value, zone) if name in TIMES else f'“{value}”'}" for name, value in filters.items()]
    span = {name: filters[name].isoformat() for name in TIMES if name in filters}
    _confirm(form, verb, total, f"{kinds}, on every page, with {', '.join(terms)}. {_GOES_ON[verb]}", **span)
    return _back(request, asked, verb, change(actor=who.actor, **filters), total)


def _either(verb: Verb) -> str:
    *most, last = _TAKES[verb]
    return f"{', '.join(most)} or {last.replace('_', ' ')}"


def _confirm(form: Form, verb: Verb, count: int, detail: str, **keep: str) -> None:
    action = f"{verb.title()} {counted(count, 'run')}"
    form.confirm(f"{action}?", action, count, detail, **keep)


def _back(request: Request, asked: Mapping[str, str], verb: Verb, done: int, expected: int) -> Response:
    did = f"{verb}_many" if done >= expected else "some_runs" if done else "no_runs"
    return redirect(request, "/runs", **asked, did=did)
