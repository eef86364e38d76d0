import asyncio
import threading
from contextlib import asynccontextmanager

import httpx2
import pytest
from fastapi import APIRouter, FastAPI, Request, Response
from starlette.applications import Starlette
from starlette.endpoints import HTTPEndpoint
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.responses import JSONResponse
from starlette.routing import Mount, Route
from starlette.testclient import TestClient

from tests.support import ROOT, free_port, lines, wait_for
from tocsin import BadInput, current
from tocsin.actions import Http, RouteJobs, is_scheduler

FORGED = {"X-Cron-Job": "work", "X-Cron-Run": "1", "X-Cron-Attempt": "1", "tocsin.scheduler": "true"}


def test_routers_mounts_and_either_decorator_order(app):
    api, outer, inner, sub = FastAPI(), APIRouter(), APIRouter(prefix="/in"), FastAPI()
    routes = RouteJobs(app, api)

    @routes.cron("@daily", run_on_start=True, args={"days": 3})
    @api.get("/above")
    async def above(days: int):
        return days

    @inner.post("/below/{region}")
    @routes.cron("@daily", run_on_start=True, args={"region": "île ?", "n": 1})
    def below(region: str, body: dict):
        return [region, body, current().job]

    @routes.cron("@daily", run_on_start=True)
    @sub.put("/mounted")
    def mounted():
        return "mounted"

    @routes.cron("@daily", run_on_start=True)
    def plain(request):
        return JSONResponse("plain")

    inner.add_route("/plain", plain)
    outer.include_router(inner)
    api.include_router(outer, prefix="/v1")
    api.include_router(outer, prefix="/v2")
    api.mount("/sub", sub)
    results = {"above": 3, "below": ["île ?", {"n": 1}, "below"], "mounted": "mounted", "plain": "plain"}
    assert {run.job: run.result for run in app.tick()} == results
    client = TestClient(api, headers=FORGED)
    for call in ["GET /above/", "POST /v1/in/below/x", "POST /v2/in/below/x", "PUT /sub/mounted", "GET /v2/plain"]:
        assert client.request(*call.split()).status_code == 403, call


def test_starlette_with_a_class_endpoint_and_trusted_hosts(app):
    class Sweep(HTTPEndpoint):
        async def get(self, request):
            return JSONResponse("swept")

    api = Starlette(routes=[Mount("/jobs", routes=[Route("/sweep", Sweep)])])
    api.add_middleware(TrustedHostMiddleware, allowed_hosts=["testserver"])
    RouteJobs(app, api, base_url="https://testserver").cron("@daily", run_on_start=True)(Sweep)
    assert TestClient(api).get("/jobs/sweep").status_code == 403
    assert app.tick()[0].result == "swept"


def test_a_public_route_tells_the_scheduler_from_others_and_can_continue(app):
    api = FastAPI()

    @api.middleware("http")
    async def auth(request, call_next):
        request.state.trusted = is_scheduler(request)
        return await call_next(request)

    @RouteJobs(app, api).cron("@daily", public=True, run_on_start=True)
    @api.post("/work")
    def work(request: Request, response: Response, continuation: str = ""):
        if not continuation:
            response.headers["X-Continuation"] = "rest"
        return [request.state.trusted, continuation]

    assert app.tick()[0].result == [True, "rest"]
    assert TestClient(api).post("/work", headers=FORGED).json() == [False, ""]


@pytest.mark.parametrize("started", ["in the lifespan", "on its own loop", "before the server"])
def test_calls_wait_for_start_up_and_get_its_state_and_loop(app, started):
    @asynccontextmanager
    async def lifespan(api):
        await app.start.aio() if started == "in the lifespan" else app.start()
        await asyncio.to_thread(wait_for, lambda: app.runs(state="running"))
        await asyncio.sleep(0.1)  # a slow start-up
        yield {"loop": asyncio.get_running_loop()}

    api = FastAPI(lifespan=lifespan)

    @RouteJobs(app, api).cron("@daily")
    @api.post("/work")
    async def work(request: Request):
        return request.state.loop is asyncio.get_running_loop()

    run = app.run_now("work")
    if started == "before the server":
        app.start()
        wait_for(lambda: app.runs(state="running"))
    with TestClient(api):
        run = app.wait(run.id, 30)
    assert (run.result, run.errors) == (True, [])


def test_the_scheduler_stops_before_the_hosts_resources_close(make_app, clock):
    app, order = make_app("memory", clock=clock), []

    @asynccontextmanager
    async def lifespan(api):
        async with app:
            yield
            order.append("closed")

    api = FastAPI(lifespan=lifespan)

    @RouteJobs(app, api).cron("@daily", run_on_start=True)
    @api.post("/work")
    async def work():
        order.append("began")
        await asyncio.sleep(0.3)
        order.append("ended")

    with TestClient(api):
        wait_for(lambda: order)
    assert order == ["began", "ended", "closed"]


def test_a_run_is_handed_on_where_the_application_is_not_served(app, caplog, monkeypatch):
    monkeypatch.setattr("tocsin.actions.asgi.WAIT_SECONDS", 0)
    api = FastAPI()
    RouteJobs(app, api).cron("@daily", name="work", run_on_start=True)(api.post("/work")(lambda: "called"))
    with app:
        wait_for(lambda: "waits for its web application" in caplog.text)
    [run] = [run for run in app.runs() if run.kind == "startup"]
    assert (run.state, run.attempt, run.errors) == ("pending", 0, [])


def test_a_run_that_begins_before_start_returns_waits_for_the_application_too(app, caplog, monkeypatch):
    api, called, held, start = FastAPI(), [], [], threading.Thread.start

    def start_and_fall_behind(thread):
        start(thread)
        if thread.name == "tocsin-dispatcher":
            wait_for(lambda: called or "waits for its web application" in caplog.text)
            held.append(thread)

    monkeypatch.setattr("tocsin.actions.asgi.WAIT_SECONDS", 0)
    monkeypatch.setattr(threading.Thread, "start", start_and_fall_behind)
    RouteJobs(app, api).cron("@daily", name="work", run_on_start=True)(api.post("/work")(lambda: called.append(True)))
    app.start()
    assert held and not called


def test_a_slow_call_is_logged_and_waited_for(run_once, caplog):
    api = FastAPI()
    api.post("/work")(lambda: wait_for(lambda: "is waited for" in caplog.text))
    assert run_once(Http("/work", app=api, timeout=0.01)).result is True


def test_a_timeout_waits_for_an_endpoint_in_a_thread(run_once):
    api, ended = FastAPI(), threading.Event()

    @api.post("/work")
    def work():
        wait_for(lambda: current().cancelled)
        ended.wait(0.2)
        ended.set()

    run_once(Http("/work", app=api), timeout=0.5)
    assert ended.is_set()


def test_a_timeout_cancels_a_coroutine(run_once):
    async def api(scope, receive, send):
        await asyncio.Event().wait()

    assert run_once(Http("/work", app=api), timeout=0.1).reason == "timeout"


@pytest.mark.parametrize("error", [KeyError("sku"), SystemExit("sku")])
def test_an_endpoints_exception_is_kept(run_once, error):
    api = FastAPI()

    @api.post("/work")
    async def work():
        raise error

    run = run_once(Http("/work", app=api))
    assert run.state == "pending"
    assert "sku" in run.reason
    assert "in work" in run.errors[0]


def test_mistakes_are_named(app, caplog):
    with pytest.raises(BadInput, match="not a router"):
        RouteJobs(app, APIRouter())
    api = FastAPI()
    RouteJobs(app, api).cron("@daily", name="lost", run_on_start=True)(lambda: None)
    with TestClient(api):
        assert "lost is on no route" in caplog.text
        assert "the scheduler is not started" in caplog.text
    assert "on no route" in app.tick()[0].reason
    with pytest.raises(BadInput, match="already started"):
        RouteJobs(app, api)


@pytest.mark.parametrize("database", ["postgres"])
def test_the_example_under_several_workers_is_called_once_per_occurrence(store, make_app, processes, tmp_path):
    port, watcher = free_port(), make_app()
    options = ["--app-dir", ROOT / "examples", "--port", port, "--workers", 2, "--timeout-worker-healthcheck", 60]
    server = processes.python("-m", "uvicorn", "route_job:api", *options)
    try:
        wait_for(lambda: server.log.read_text().count("startup complete") == 2, 90)
        before = len(lines(tmp_path / "sweeps.log"))
        assert httpx2.post(f"http://127.0.0.1:{port}/carts/sweep", headers=FORGED, timeout=30).status_code == 403
        wait_for(lambda: len(lines(tmp_path / "sweeps.log")) >= before + 3)
    finally:
        server.terminate()
        server.wait(60)
    runs = watcher.runs()
    done = [run.scheduled_for.isoformat() for run in runs if run.state == "succeeded"]
    assert sorted(lines(tmp_path / "sweeps.log")) == sorted(set(done))
    assert not any(run.errors for run in runs)
