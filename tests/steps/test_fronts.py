import json

import pytest
from starlette.testclient import TestClient
from typer.testing import CliRunner

from tocsin import Fail, current, step
from tocsin.cli import cli
from tocsin.web import create_app

pytestmark = pytest.mark.parametrize("database", ["sqlite"])


@pytest.fixture
def run(app):
    @step
    def reserve():
        return {"hold": 7}

    @app.task
    def checkout():
        reserve()
        if (value := current().receive("packed")) == "bad":
            raise Fail
        return value

    run = checkout.enqueue()
    app.tick()
    return run


def tocsin(*arguments, code=0):
    result = CliRunner().invoke(cli, [*map(str, arguments)])
    assert result.exit_code == code, result.output
    return result.output


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ([], None),
        (["3"], 3),
        (["yes please"], "yes please"),
        (['"a=b"'], "a=b"),
        (['{"a": "b=c"}'], {"a": "b=c"}),
        (["weight=3", "by=van"], {"weight": 3, "by": "van"}),
    ],
)
def test_send_reads_a_value_as_it_is_typed(app, run, typed, value):
    assert "Sent a message on packed" in tocsin("send", "packed", *typed, "--key", "k")
    assert [(each.state, each.result) for each in app.tick()] == [("succeeded", value)]
    assert json.loads(tocsin("send", "packed", "--key", "k", "--json")) == {"sent": False}
    assert [(entry.action, entry.detail) for entry in app.audit()] == [("send", "packed")]


def test_show_and_retry_from_a_step(app, run):
    assert "bad JSON" in tocsin("send", "packed", '{"a": 1', code=2)
    shown = tocsin("show", run.id)
    assert '{"hold": 7}' in shown
    assert shown.count("waits for a message on 'packed'") == 2
    assert [each["state"] for each in json.loads(tocsin("show", run.id, "--json"))["steps"]] == ["succeeded", "waiting"]
    tocsin("send", "packed", "bad")
    app.tick()
    assert "one run's id" in tocsin("retry", "--task", "checkout", "--from-step", 2, code=2)
    tocsin("retry", run.id, "--from-step", 2)
    assert [each.name for each in app.steps(run)] == ["reserve"]


def test_the_api(app, run):
    client = TestClient(create_app(app, auth=lambda request: request.headers["role"]), headers={"role": "operator"})
    message = {"topic": "packed", "value": "bad", "key": "k"}
    assert client.get(f"/api/v1/runs/{run.id}/steps").json()[1]["waits_for"] == "a message on 'packed'"
    assert client.get("/api/v1/runs/999/steps").status_code == 404
    assert client.post("/api/v1/messages", json=message, headers={"role": "reader"}).status_code == 403
    assert client.post("/api/v1/messages", json={"topic": " "}).status_code in (400, 422)
    assert [client.post("/api/v1/messages", json=message).json()["sent"] for _ in range(2)] == [True, False]
    assert app.tick()[0].state == "failed"
    assert client.post(f"/api/v1/runs/{run.id}/retry", json={"from_step": "reserve"}).json()["state"] == "pending"
    assert app.steps(run) == []
