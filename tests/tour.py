"""A short use of each library that Tocsin needs. `scripts/test-oldest` runs it on their oldest versions."""

import ast
import asyncio
import json
import shutil
from datetime import date
from importlib.util import find_spec
from pathlib import Path

import pytest
from pydantic import BaseModel
from typer.testing import CliRunner

from tests.actions import conftest as actions
from tests.promises import test_stored_format
from tests.services import server_url
from tests.support import ROOT
from tocsin import BadArguments, Limits, OnCalendar, Recurrence, Timetable, business_days, current
from tocsin.actions import Amqp, Celery, Http
from tocsin.cli import cli

server = actions.server
recorded = test_stored_format.recorded
test_an_upgrade = test_stored_format.test_work_carries_on_from_a_recorded_store


class Order(BaseModel):
    day: date


def test_every_name_that_is_imported_exists():
    """Also inside functions, so that this covers a library which the rest of the tour has yet to visit."""
    trees = [ast.parse(path.read_text("utf-8")) for path in (ROOT / "src").rglob("*.py")]
    nodes = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    libraries = {node.module.partition(".")[0] for node in nodes} - {"tocsin"}
    installed = set(filter(find_spec, libraries))
    assert "sqlalchemy" in installed
    missing = {}
    for statement in {ast.unparse(node) for node in nodes if node.module.partition(".")[0] in installed}:
        try:
            exec(statement, {})
        except Exception as error:  # of another kind from a framework that wants to be set up first
            if isinstance(error, ImportError):
                missing[statement] = error
    assert missing == {}


def test_jobs_and_transactions(store, engine, make_app, clock):
    app = make_app(engine, clock=clock, tz="Europe/Berlin")

    @app.task(concurrency=1)
    def ship(order: Order):
        with current().transaction() as conn:
            app.enqueue("🔔", connection=conn)
        return order.day.year

    with engine.execution_options(logging_token="shop").begin() as conn:
        app.add_job("ship", ship, Timetable(business_days("DE-BY"), ["09:00"]), {"order": {"day": "2027-01-04"}})
        ship.options(connection=conn, key="first", tags=["a"]).enqueue(Order(day=date(2026, 1, 1)))
    with app:
        assert app.wait(app.runs(tag="a")[0], 30).result == 2026
    for results in [2027], [2027], []:  # the third day is Epiphany
        clock.advance("9h")
        assert [run.result for run in app.tick()] == results
        clock.advance("15h")
    with pytest.raises(BadArguments):
        make_app().enqueue("ship", {"order": 7})


def test_rules_and_calendars(make_app, clock):
    app = make_app("memory", clock=clock, tz="UTC")
    rule = Recurrence("FREQ=WEEKLY;INTERVAL=2;BYDAY=TU", start="2026-12-29T09:00")
    for name, schedule in {"rule": rule, "calendar": OnCalendar("Tue *-*-08..14 09:00")}.items():
        assert app.add_job(name, "ship", schedule).next_run_at.isoformat() == "2027-01-12T09:00:00+00:00"


def test_the_command(monkeypatch):
    def tocsin(*arguments, code=0):
        result = CliRunner().invoke(cli, arguments, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result.output

    monkeypatch.setenv("TZ", "Asia/Tokyo")
    Path("crontab").write_text("0 2 * * * true\n")
    assert "0 2 * * *" in tocsin("import", "crontab")
    assert "Asia/Tokyo" in tocsin("check", "crontab")
    tocsin("run", "crontab", "--once")
    assert "true" in tocsin("jobs")
    assert "--slots" in tocsin("run", "--help")
    assert "See `" in tocsin("runs", "--limit", "many", code=2)


def test_a_signed_request(make_app, server):
    app = make_app("memory")
    app.task(Http(server.url, secret="whsec_" + "A" * 32), name="call").enqueue()
    assert [run.state for run in app.tick()] == ["succeeded"]
    assert server.calls[0].headers["webhook-signature"].startswith("v1,")


def test_the_extras_web_and_mcp(make_app):
    from mcp import Client
    from starlette.testclient import TestClient

    from tocsin import mcp, web

    async def call(tool):
        async with Client(mcp.server(app.caller("ada", limits=Limits(tasks=["ship"])))) as client:
            return await client.call_tool(tool, {})

    app = make_app("memory")
    app.add_job("nightly", app.task(lambda: None, name="ship"), "0 2 * * *")
    browser = TestClient(web.create_app(app, lambda request: "operator"), headers={"Sec-Fetch-Site": "same-origin"})
    assert browser.post("/api/v1/jobs/nightly/pause").json()["state"] == "paused"
    assert browser.post("/sign-in", data={"token": "wrong"}).status_code == 401
    broken = {"Content-Type": "multipart/form-data; boundary=x"}
    assert browser.post("/sign-in", content="garbage", headers=broken).status_code == 400
    for path in "/", "/jobs", "/job?name=nightly", "/runs", "/metrics", "/api/v1/openapi.json":
        assert browser.get(path).status_code == 200, path
    assert "ship" in json.dumps(asyncio.run(call("tasks")).structured_content)


def test_the_extras_amqp_celery_and_alerts(make_app, server):
    import celery

    broker = server_url("rabbitmq")
    sender = celery.Celery(broker="memory://", set_as_current=False)
    app = make_app("memory", notify=server.url.replace("http", "json"))
    app.task(Celery(sender, "report"), name="send").enqueue()
    app.task(Amqp(broker, routing_key="tocsin-test-absent"), name="publish", retry=1).enqueue()
    runs = {run.task: run for run in app.tick()}
    assert runs["send"].state == "succeeded"
    assert "no queue takes" in runs["publish"].reason
    assert b"no queue takes" in server.calls[0].body


def test_the_extras_django(processes, tmp_path):
    shutil.copytree(ROOT / "examples/django_shop", tmp_path, dirs_exist_ok=True)
    assert processes.python("manage.py", "test").wait(100) == 0
