import asyncio
import contextvars

import pytest
from sqlalchemy import text
from starlette.testclient import TestClient

from tocsin import BadInput, Retry, current
from tocsin.web import create_app

request_id = contextvars.ContextVar("request_id", default=None)
pytestmark = pytest.mark.parametrize("database", ["sqlite"])


@pytest.fixture(autouse=True)
def _propagated(app):
    app.propagate(request_id)
    yield
    request_id.set(None)


def test_a_value_reaches_retries_pipes_and_the_runs_that_a_handler_enqueues(app):
    seen = []

    @app.task(retry=Retry(2, delay=0))
    def first():
        seen.append(request_id.get())
        assert current().attempt == 2
        enqueued.enqueue()
        return [1, 2]

    @app.task
    async def enqueued(value=None):
        seen.append(request_id.get())

    app.pipe(first, map=enqueued, then=enqueued)
    request_id.set({"id": 7})
    asyncio.run(first.enqueue.aio())
    request_id.set("the caller of tick")
    app.tick()
    assert seen == [{"id": 7}] * 6
    contextvars.Context().run(enqueued.enqueue)
    app.tick()
    assert seen[6:] == [None]


def test_a_value_is_hidden_and_is_erased_with_the_arguments(app, engine):
    def stored():
        with engine.connect() as conn:
            return str([conn.execute(text(f"SELECT * FROM tocsin_{table}")).all() for table in ("queue", "history")])

    request_id.set("tell-tale")
    run = app.task(lambda: None, name="work", keep_args="never").enqueue()
    assert "tell-tale" in stored()
    with TestClient(create_app(app, auth=lambda _: "operator")) as client:
        for path in (f"/runs/{run.id}", f"/api/v1/runs/{run.id}"):
            assert "tell-tale" not in client.get(path).raise_for_status().text
    app.tick()
    assert "tell-tale" not in stored()


def test_the_api_cannot_set_a_value(app):
    app.task(lambda **args: request_id.get(), name="work")
    forged = {"request_id": "forged"}
    with TestClient(create_app(app, auth=lambda _: "operator")) as client:
        for field in ("variables", "notes"):
            assert client.post("/api/v1/runs", json={"task": "work", field: forged}).json()["code"] == "bad_input"
        client.post("/api/v1/runs", json={"task": "work", "args": forged | {"variables": forged}})
    assert [(run.state, run.result) for run in app.tick()] == [("succeeded", None)]


def test_what_cannot_travel_is_refused(app):
    with pytest.raises(BadInput, match="takes a ContextVar"):
        app.propagate("request_id")
    with pytest.raises(BadInput, match="propagated already"):
        app.propagate(contextvars.ContextVar("request_id"))
    request_id.set(object())
    with pytest.raises(BadInput, match="'request_id' is not JSON"):
        app.enqueue("work")
    assert app.runs() == []
