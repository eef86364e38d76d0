"""Tenants and agents, over the JSON API and over MCP."""

import asyncio

import httpx2
import pytest
from fastapi import FastAPI
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.web.shop import served

REMINDER = {"task": "remind", "schedule": {"at": "2027-01-04T09:00"}, "args": {"note": "call back"}, "key": "k"}


def test_a_caller_schedules_and_sees_only_its_own(app, clock, shop, client_as):
    first, second = client_as("user-1"), client_as("user-2")
    job = first.post("/api/v1/jobs", json=REMINDER).json()
    assert (job["state"], job["principal"], job["context"]) == ("active", "user-1", {"chat": 7})
    assert first.post("/api/v1/jobs", json=REMINDER).json() == job | {"created": False} != job
    for method, verb in [("GET", ""), ("POST", "/pause"), ("POST", "/resume"), ("DELETE", "")]:
        theirs, none = (second.request(method, f"/api/v1/jobs/{name}{verb}") for name in (job["name"], "nobodys"))
        assert (theirs.status_code, theirs.text.replace(job["name"], "nobodys")) == (404, none.text)
    assert first.post(f"/api/v1/jobs/{job['name']}/pause").json()["state"] == "paused"
    assert first.post(f"/api/v1/jobs/{job['name']}/resume").json()["state"] == "active"
    assert first.get("/api/v1/status").json()["jobs"] == 1
    assert [task["name"] for task in first.get("/api/v1/tasks").json()] == ["remind"]
    clock.advance("6h")
    app.tick()
    assert [(run["result"], run["host"]) for run in first.get("/api/v1/runs").json()] == [("call back", None)]
    assert second.get("/api/v1/jobs").json() == second.get("/api/v1/runs").json() == []
    assert second.get("/api/v1/jobs?principal=user-1").json()["code"] == "bad_args"
    assert first.delete(f"/api/v1/jobs/{job['name']}").status_code == 204


def test_a_caller_previews_changes_and_skips(app, shop, client_as):
    caller, other = client_as("user-1"), client_as("user-2")
    seen = caller.post(
        "/api/v1/jobs/preview", json={"schedule": {"days": "daily", "times": "9:00", "tz": "EST"}}
    ).json()
    assert (seen["needs_approval"], seen["next_times"][0]) == (True, "2027-01-04T14:00:00Z")
    assert "America/New_York" in seen["warnings"][0]
    assert caller.get("/api/v1/jobs").json() == []

    path = f"/api/v1/jobs/{caller.post('/api/v1/jobs', json=REMINDER).json()['name']}"
    changes = {"schedule": {"at": "2027-01-04T10:00"}, "args": {"note": "later"}}
    assert other.patch(path, json=changes).status_code == other.post(f"{path}/skip").status_code == 404
    for body in ({"policy": {"priority": 9}}, {"until": "1h"}, {"task": "charge"}, {"name": "x"}, {}, []):
        assert caller.patch(path, json=body).json()["code"] == "bad_args"
    job = caller.patch(path, json=changes).json()
    assert (job["next_run_at"], job["args"]) == ("2027-01-04T10:00:00Z", {"note": "later"})
    assert caller.post(f"{path}/skip?on=2027-01-05").json()["code"] == "not_found"
    run = caller.post(f"{path}/skip").json()
    assert (run["state"], run["scheduled_for"]) == ("cancelled", "2027-01-04T10:00:00Z")
    assert caller.get(path).json()["state"] == "done"


def test_a_callers_runs_are_paged(shop, client_as):
    caller = client_as("user-1")
    names = [caller.post("/api/v1/jobs", json=REMINDER | {"key": key}).json()["name"] for key in "ab"]
    first = caller.get("/api/v1/runs?limit=1")
    last = caller.get(first.links["next"]["url"])
    assert ([run["job"] for run in last.json() + first.json()], last.links) == (names, {})
    assert caller.get(f"/api/v1/runs?before={shop.failed}").json()["code"] == "not_found"


def test_a_caller_cannot_approve_its_own_request(app, shop, client_as):
    assert client_as("user-9").post(f"/api/v1/jobs/{shop.request}/approve").status_code == 403
    assert app.get_job(shop.request).state == "pending_approval"


def test_refusals_have_their_stable_codes(app, shop, client_as):
    caller = client_as("user-1")
    for change, status, code in [
        ({"task": "charge"}, 403, "task_not_allowed"),
        ({"principal": "user-2"}, 422, "bad_args"),
        ({"context": {}}, 422, "bad_args"),
        ({"priority": 9}, 422, "bad_args"),
        ({"args": {"note": 1}}, 422, "bad_args"),
        ({"args": {"note": "x" * 20_000}}, 413, "too_large"),
        ({"args": {"note": "x" * 2_000_000}}, 413, "too_large"),
        ({"schedule": "@daily"}, 422, "bad_schedule"),
        ({"schedule": {"every": "1s"}}, 422, "too_frequent"),
        ({"schedule": {"at": "2020-01-01T00:00"}}, 422, "in_the_past"),
    ]:
        response = caller.post("/api/v1/jobs", json=REMINDER | change)
        assert (response.status_code, response.json()["code"]) == (status, code)
    for body in ["{", "", "[]", '"text"']:
        response = caller.post("/api/v1/jobs", content=body, headers={"Content-Type": "application/json"})
        assert response.json()["code"] == "bad_args"
    assert app.jobs(principal="user-1") == []
    statuses = [caller.post("/api/v1/jobs", json=REMINDER | {"key": key}).status_code for key in "abc"]
    assert statuses == [201, 201, 429]


@pytest.mark.parametrize("prefix", ["", "/scheduler"])
def test_a_real_mcp_client_sets_a_reminder_and_sees_its_run(app, clock, shop, web, prefix):
    host = FastAPI()
    host.mount(prefix, web)

    async def converse(url):
        async with (
            httpx2.AsyncClient(headers={"X-As": "user-1"}, trust_env=False) as http,
            Client(streamable_http_client(url, http_client=http)) as mcp,
        ):
            assert "create_job" in [tool.name for tool in (await mcp.list_tools()).tools]
            assert (await mcp.call_tool("create_job", REMINDER)).structured_content["state"] == "active"
            refusal = await mcp.call_tool("create_job", REMINDER | {"task": "charge"})
            assert (refusal.is_error, refusal.structured_content["code"]) == (True, "task_not_allowed")
            clock.advance("6h")
            await app.tick.aio()
            return (await mcp.call_tool("runs", {})).structured_content["runs"]

    with served(host) as address:
        assert [run["result"] for run in asyncio.run(converse(f"{address}{prefix}/mcp"))] == ["call back"]


def test_mcp_is_for_callers_and_refuses_what_is_malformed(client, client_as):
    assert "Caller" in client.post("/mcp", json={}).json()["detail"]
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    for body in ["{", "[" * 100_000, "[]", " " * 300_000]:
        assert client_as("user-1").post("/mcp", content=body, headers=headers).status_code in (400, 413)
