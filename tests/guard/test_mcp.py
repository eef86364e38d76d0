"""The official MCP client, against `tocsin mcp` and against the web application."""

import asyncio
import json
import os
import runpy
import socket
import sys
import threading
from contextlib import asynccontextmanager
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import httpx2
import pytest
import uvicorn
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from tests.guard.shorthand import AT_NINE, HOURLY, live
from tests.support import ROOT, wait_for
from tocsin import Limits
from tocsin.mcp import server
from tocsin.testing import sandbox
from tocsin.web import create_app

EXAMPLE = ROOT / "examples" / "agent_reminders.py"
VERBS = {"create_job", "preview", "update_job", "skip_next", "tasks", "jobs", "get_job", "runs", "pause", "resume"}
VERBS |= {"remove_job", "status"}
on_sqlite = pytest.mark.parametrize("database", ["sqlite"])


async def ask(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert json.loads(result.content[0].text) == result.structured_content
    assert result.is_error == ("code" in result.structured_content)
    return result.structured_content


async def set_a_reminder(client, app, at):
    """What an agent does first, with `app` as the worker."""
    listed = {tool.name: tool for tool in (await client.list_tools()).tools}
    assert listed.keys() == VERBS
    assert '"note"' in listed["create_job"].description

    job = await ask(client, "create_job", task="remind", schedule={"at": at}, args={"note": "thé"})
    assert job["state"] == "active"
    refused = await ask(client, "create_job", task="remind", schedule={"every": "1m"}, args={"note": "nag"})
    assert refused["code"] == "too_frequent"
    refused = await ask(client, "create_job", task="remind", schedule=HOURLY, principal="bob")
    assert (refused["code"], refused["message"].partition(":")[0]) == ("bad_args", "only the host sets 'principal'")

    await asyncio.to_thread(app.tick)
    (run,) = (await ask(client, "runs"))["runs"]
    assert (run["job"], run["state"]) == (job["name"], "succeeded")
    return run["result"]


@on_sqlite
def test_the_example_over_stdio(store, tmp_path):
    app = runpy.run_path(str(EXAMPLE))["app"]
    flags = ["--principal", "ada", "--limits", "assistant", "--context", '{"chat": 7}', "--tz", "Europe/Paris"]
    command = StdioServerParameters(
        command=sys.executable, args=["-m", "tocsin", "mcp", str(EXAMPLE), *flags], env=dict(os.environ)
    )

    async def converse(errors):
        async with Client(stdio_client(command, errors), mode="legacy") as client:
            status = await ask(client, "status")
            assert (status["tz"], status["limits"]["max_jobs"]) == ("Europe/Paris", 10)
            assert await set_a_reminder(client, app, status["now"]) == "to ada in chat 7: thé"

            job = await ask(client, "create_job", task="remind", schedule={"cron": "0 9 * * *"}, args={"note": "pill"})
            assert "will NOT run until a person approves" in job["summary"]
            app.approve(job["name"], actor="ops")
            approved = await ask(client, "get_job", name=job["name"])
            assert approved["state"] == "active"

    with (tmp_path / "errors").open("w") as errors:
        asyncio.run(converse(errors))
    assert "Traceback" not in (tmp_path / "errors").read_text()


async def talk_through_a_day(client, app):
    """Each request is one call. The answers are checked against the calendar, from the server's own time."""
    zone = ZoneInfo((status := await ask(client, "status"))["tz"])
    now = datetime.fromisoformat(status["now"])
    year = now.year + 2

    async def say(tool, words, **arguments):
        answer = await ask(client, tool, **arguments)
        assert words in answer.get("summary", answer.get("message")), answer
        return answer | {"at": [datetime.fromisoformat(at) for at in answer.get("next_times", ())]}

    async def create(words, schedule, **more):
        job = await say("create_job", words, task="remind", args={"note": "tea"}, schedule=schedule, **more)
        if job.get("state") == "pending_approval":
            assert "will NOT run until a person approves it" in job["summary"]
            await asyncio.to_thread(app.approve, job["name"], ttl="2000d")
        return job

    tea = await create("It is active", {"in": "20m"}, key="tea")
    assert tea["created"]
    assert timedelta(minutes=20) <= tea["at"][0] - now < timedelta(minutes=25)
    assert not (await create("Nothing was created", {"in": "20m"}, key="tea"))["created"]
    sooner = await say("update_job", "Updated", name=tea["name"], schedule={"in": "10m"})
    assert (sooner["name"], sooner["state"]) == (tea["name"], "active")
    assert timedelta(minutes=10) <= sooner["at"][0] - now < timedelta(minutes=15)
    assert (await say("update_job", "active", name=tea["name"], args={"note": "coffee"}))["args"] == {"note": "coffee"}
    await say("skip_next", "It is done", name=tea["name"])

    start = date.fromisocalendar(year, 10, 1)
    monday, friday = str(start), str(start + timedelta(days=4))
    days = {"days": "weekdays", "times": ["9:00"]}
    week = await create(f"until {friday}T23:59:59", days, starts_at=monday, ends_at=friday)
    assert week["at"] == [datetime.combine(start + timedelta(days=n), time(9), zone) for n in range(3)]
    later = await say("update_job", "It is active", name=week["name"], schedule=days | {"times": ["10:00"]})
    assert later["at"] == [at + timedelta(hours=1) for at in week["at"]]
    skipped = await say("skip_next", f"The run at {later['next_times'][0]} is skipped", name=week["name"])
    assert skipped["at"][:2] == later["at"][1:]
    await say("update_job", "will NOT run until", name=week["name"], schedule=days | {"times": ["10:00", "16:00"]})

    rule = {"rrule": "FREQ=WEEKLY;INTERVAL=2;BYDAY=TU", "start": f"{monday}T18:00"}
    bins = await create("Tuesday", rule)
    assert bins["at"] == [datetime.combine(start + timedelta(days=n), time(18), zone) for n in (1, 15, 29)]
    pills = await create("every 8 hours", {"every": "8h"}, starts_at=f"{monday}T07:00")
    assert [at.hour for at in pills["at"]] == [7, 15, 23]
    rent = await say("preview", "Nothing was stored", schedule={"days": {"days_of_month": [-1]}, "times": ["12:00"]})
    assert [(at + timedelta(days=1)).day for at in rent["at"]] == [1] * 5
    both = {"any_of": [days, {"days": "weekends", "times": ["11:00"]}]}
    gym = await create("; and ", both, starts_at=friday)
    assert [at.hour for at in gym["at"]] == [9, 11, 11]
    await create("Warning: EST has no daylight saving time", {"at": f"{year}-07-04T09:00", "tz": "EST"})
    await create("America/Los_Angeles", {"at": f"{year}-07-04T09:00", "tz": "PST"})
    await say("update_job", "min_period", name=bins["name"], schedule={"rrule": "FREQ=MINUTELY"})
    assert len((await ask(client, "jobs"))["jobs"]) == 6


@on_sqlite
def test_everyday_requests_over_stdio(store, make_app):
    flags = ["--principal", "ada", "--limits", "assistant", "--tz", "Europe/Paris"]
    command = StdioServerParameters(
        command=sys.executable, args=["-m", "tocsin", "mcp", str(EXAMPLE), *flags], env=dict(os.environ)
    )

    async def converse():
        async with Client(stdio_client(command, sys.__stderr__), mode="legacy") as client:
            await talk_through_a_day(client, make_app())

    asyncio.run(converse())


def test_everyday_requests_over_http(app, connect):
    async def converse():
        async with connect("ada") as client:
            await talk_through_a_day(client, app)

    asyncio.run(converse())


def test_the_example_tells_the_operator_and_stops_a_suspended_account(capsys):
    example = runpy.run_path(str(EXAMPLE))
    app = example["app"]
    with sandbox(app) as clock:
        job = app.caller("ada", limits="assistant", context={"chat": 7}).create_job("remind", HOURLY, {"note": "hi"})
        app.approve(job.name)
        example["SUSPENDED"].add("ada")
        live(app, clock, 2, "1h")
    assert capsys.readouterr().out.splitlines() == [
        f"{job.name} waits for approval: ada asks to run remind every hour (UTC)",
        f"{job.name} was paused: the account is suspended",
    ]


@pytest.fixture
def connect(app, hire):
    """Connects a client to the web application, which takes a bearer token for the principal's name."""
    callers = {f"Bearer {name}": hire(app, name, max_jobs=10) for name in ("ada", "bob")} | {"Bearer ops": "operator"}
    web = create_app(app, auth=lambda request: callers.get(request.headers.get("authorization")))
    serving = uvicorn.Server(uvicorn.Config(web, log_config=None, ws="none"))

    @asynccontextmanager
    async def connect(name, mode="auto"):
        async with (
            httpx2.AsyncClient(headers={"Authorization": f"Bearer {name}"}, timeout=60, trust_env=False) as http,
            Client(streamable_http_client(connect.url, http_client=http), mode=mode) as client,
        ):
            yield client

    with socket.create_server(("127.0.0.1", 0)) as listener:
        connect.url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        thread = threading.Thread(target=serving.run, args=[[listener]])
        thread.start()
        try:
            wait_for(lambda: serving.started)
            yield connect
        finally:
            serving.should_exit = True
            thread.join()


@pytest.mark.parametrize(
    ("database", "mode"), [("sqlite", "legacy"), ("sqlite", "auto"), ("postgres", "auto"), ("mysql", "auto")]
)
def test_over_http_each_client_has_its_own_principal(app, clock, connect, mode):
    async def converse():
        async with connect("ada", mode) as ada, connect("bob", mode) as bob:
            assert await set_a_reminder(ada, app, clock.now().isoformat()) == "ada: thé"
            (job,) = (await ask(ada, "jobs"))["jobs"]
            assert (await ask(bob, "jobs"), await ask(bob, "runs")) == ({"jobs": []}, {"runs": []})
            assert (await ask(bob, "remove_job", name=job["name"]))["code"] == "not_found"

    asyncio.run(converse())


@on_sqlite
def test_over_http_a_bad_request_gets_a_4xx_and_floods_no_log(app, connect, caplog):
    call = '{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "create_job", "arguments": %s}}'
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}

    with httpx2.Client(headers=headers, timeout=60, trust_env=False) as http:

        def status(body, name="ada"):
            return http.post(connect.url, content=body, headers={"Authorization": f"Bearer {name}"}).status_code

        assert [status(call % "{}", name) for name in ("ada", "ops", "eve")] == [200, 403, 401]
        bodies = ["", "{", b"\xff", "[]", call % ("[" * 50_000 + "]" * 50_000), call % f'"{"x" * 300_000}"']
        assert [status(body) for body in bodies] == [400, 400, 400, 400, 400, 413]
        for body in (
            call % "[]",
            '{"jsonrpc": "2.0", "id": 1, "method": "nothing"}',
            '{"jsonrpc": "2.0", "method": "x"}',
        ):
            assert status(body) < 500
    assert (app.jobs(), caplog.messages) == ([], [])


def test_a_model_is_told_that_a_job_ends_before_its_next_time(memory, hire):
    limits = hire(memory).limits.model_copy(update={"beyond": "allow"})

    async def converse():
        async with Client(server(memory.caller("ada", limits=limits))) as client:
            for every, too_rare in [("1h", False), ("7d", True)]:
                job = await ask(client, "create_job", task="remind", schedule={"every": every})
                assert ("before its next time" in job["summary"]) == too_rare

    asyncio.run(converse())


def test_each_answer_tells_a_model_what_it_needs(memory, hire):
    async def converse():
        async with Client(server(memory.caller("ada", tz="Europe/Paris", limits=hire(memory).limits))) as client:
            assert (await ask(client, "status"))["summary"].startswith("It is Monday 2027-01-04 01:00 in Europe/Paris")
            assert [task["name"] for task in (await ask(client, "tasks"))["tasks"]] == ["remind"]
            job = await ask(client, "create_job", task="remind", schedule={"cron": "0 9 * * mon,fri"}, key="k")
            assert "at 09:00 on Monday and Friday (Europe/Paris)" in job["summary"]
            assert job["next_times"] == [f"2027-01-{day}T09:00:00+01:00" for day in ("04", "08", "11")]
            again = await ask(client, "create_job", task="remind", schedule=AT_NINE, key="k")
            assert again["summary"].startswith("Nothing was created or changed")

            name = (await ask(client, "create_job", task="remind", schedule=AT_NINE))["name"]
            assert [(await ask(client, verb, name=name))["state"] for verb in ("pause", "resume")] == [
                "paused",
                "active",
            ]
            assert "after=" in (await ask(client, "jobs", limit=1))["more"]
            assert "is removed" in (await ask(client, "remove_job", name=name))["summary"]
            assert (await ask(client, "approve", name=job["name"]))["code"] == "not_found"
            assert (await ask(client, "pause"))["message"] == "pause needs 'name'"

    asyncio.run(converse())


def test_a_store_that_is_down_is_not_named_to_the_model(make_app, tmp_path):
    (tmp_path / "private.db").write_text("This is no database. " * 100)
    caller = make_app(f"sqlite:///{tmp_path}/private.db").caller("ada", limits=Limits(["remind"]))

    async def converse():
        async with Client(server(caller)) as client:
            with pytest.raises(MCPError) as caught:
                await client.list_tools()
            answer = await ask(client, "status")
            assert (answer["code"], answer["message"]) == ("unavailable", str(caught.value))
            assert "private" not in answer["message"]

    asyncio.run(converse())
