"""What a request may hold, and what the host may give."""

import asyncio
import pickle
import random
from datetime import UTC, datetime, timedelta
from functools import reduce

import pytest

from tests.guard.shorthand import AT_NINE, HOURLY, after, refusal
from tocsin import BadInput, Limits, Refused, current
from tocsin.guard import tools

GOOD = {"task": "remind", "schedule": AT_NINE}


def nested(depth):
    return reduce(lambda inner, _: [inner], range(depth), [])


BAD = {
    "bad_args": [
        *({name: "x"} for name in ("principal", "context", "name", "retry", "priority", "pause_after", "self", "tz")),
        *(
            {"args": args}
            for args in ([], "x", {"note": 1}, {"principal": "bob"}, {"note": "\ud800"}, {"note": object})
        ),
        *({"key": key} for key in ("", " x", "a\0b", 7, ["x"])),
    ],
    "task_not_allowed": [{"task": task} for task in ("wipe", "Remind", None, ["remind"], "x" * 10**6, nested(5000))],
    "bad_schedule": [
        {"schedule": schedule}
        for schedule in (
            None,
            "0 9 * * *",
            {},
            {"tz": "UTC"},
            AT_NINE | HOURLY,
            {"at": "tomorrow"},
            {"at": 5},
            {"at": "9999-12-31T23:59"},
            {"at": nested(5000)},
            {"cron": "0 0 30 2 *"},
            {"cron": ["0"]},
            {"cron": "1," * 10**6},
            {"every": "-1h"},
            {"every": float("nan")},
            {"every": 10**400},
            HOURLY | {"tz": "../etc"},
            HOURLY | {"anchor": "2027-01-01"},
            HOURLY | {"after_finish": True},
            {"days": {"callable": "x"}, "times": ["09:00"]},
        )
    ],
    "in_the_past": [{"schedule": {"at": at}} for at in ("2027-01-03T23:58:59Z", "1900-01-01")],
    "too_large": [
        {"args": {"note": "é" * 8200}},
        {"args": {"note": "x" * 10**7}},
        {"args": {"note": nested(70)}},
        {"args": {"note": nested(5000)}},
        {"key": "k" * 201},
    ],
}


@pytest.mark.parametrize("code", BAD)
def test_a_bad_request_is_refused_and_stores_nothing(app, hire, code):
    ada = hire(app)
    for index, change in enumerate(BAD[code]):
        answer = refusal(ada.create_job, **GOOD | change)
        assert (index, answer.code) == (index, code)
        assert len(str(answer).encode()) < 600
    assert app.jobs() == app.audit() == app.runs() == []


def test_a_model_may_send_null_for_the_forms_that_it_does_not_use(memory, hire):
    assert hire(memory).create_job("remind", {"every": "1H", "at": None}).task == "remind"


def test_whatever_a_tool_is_given_it_answers_or_refuses(memory, hire):
    ada, draw = hire(memory, max_jobs=50), random.Random(7)
    name = ada.create_job(**GOOD).name
    junk = [None, True, -1, 1e308, 10**30, "", "\0", "\ud800", "x" * 5000, [], {}, nested(300), name, "remind", "1h"]
    junk += [{kind: value} for kind in ("at", "every", "cron") for value in junk]
    junk += [HOURLY | {"tz": value} for value in junk[:12]]
    codes = set()
    for tool in tools.describe(ada):
        for field in [*tool["inputSchema"]["properties"], "principal"]:
            for value in draw.sample(junk, len(junk)):
                try:
                    tools.call(ada, tool["name"], (GOOD if tool["name"] == "create_job" else {}) | {field: value})
                except Refused as refused:
                    codes.add(refused.code)
                    assert str(refused).encode()
    assert codes >= {"bad_args", "bad_schedule", "task_not_allowed", "not_found", "too_large"}


def test_another_programs_task_is_held_to_its_published_schema(app, make_app, hire, clock):
    hire(app).tasks()
    ada = make_app(name="front", clock=clock).caller(principal="ada", limits=Limits(tasks=["remind"]))
    assert refusal(ada.create_job, "remind", AT_NINE, {"note": 1}).code == "bad_args"
    ada.create_job("remind", AT_NINE, {"note": "'; -- \0 é"})
    clock.advance("9h")
    assert [run.result for run in app.tick()] == ["ada: '; -- \0 é"]


def test_times_are_read_in_the_callers_zone_unless_they_name_one(memory, hire):
    ada = memory.caller(principal="ada", tz="europe/paris", limits=hire(memory).limits)
    assert ada.create_job("remind", AT_NINE).next_run_at == datetime(2027, 1, 4, 8, tzinfo=UTC)
    assert ada.create_job("remind", AT_NINE | {"tz": "America/Lima"}).next_run_at.hour == 14
    assert "it is now 2027-01-04T01:00:00+01:00" in str(refusal(ada.create_job, "remind", {"at": "2027-01-04T00:30"}))


def test_a_handler_gets_the_hosts_principal_context_and_caller(app, clock):
    @app.task
    async def follow_up(again: bool = False):
        run = current()
        if again:
            await run.caller.create_job.aio("follow_up", after(clock, hours=1))
        return [run.principal, run.context, run.caller and [run.caller.tz, run.caller.limits.max_jobs]]

    context = {"chat": 7}
    ada = app.caller(principal="ada", context=context, tz="Asia/Tokyo", limits=Limits([follow_up], max_jobs=2))
    context["chat"] = ada.context["chat"] = 8
    asyncio.run(ada.create_job.aio("follow_up", after(clock, hours=1), {"again": True}))
    for _ in range(2):
        clock.advance("1h")
        assert [run.result for run in app.tick()] == [["ada", {"chat": 7}, ["Asia/Tokyo", 2]]]
    follow_up.enqueue()
    assert [run.result for run in app.tick()] == [[None, None, None]]


def test_what_a_guarded_job_pipes_on_is_guarded_too(memory, hire, clock):
    @memory.task(retry=1)
    def deliver(text: str):
        run = current()
        return [text, run.principal, run.context, refusal(memory.approve, "any").code]

    ada = hire(memory)
    memory.pipe("remind", deliver)
    ada.create_job("remind", AT_NINE)
    clock.advance("9h")
    assert memory.tick()[-1].result == ["ada: ", "ada", {"chat": 7}, "needs_approval"]


def test_limits_by_name(make_app, tmp_path, clock):
    config = tmp_path / "limits.toml"
    config.write_text('[limits.free]\ntasks = ["count"]\nmax_jobs = 2\nmin_period = "1 hour"\n')
    app = make_app(f"sqlite:///{tmp_path}/s.db", config=config, clock=clock)
    ada = app.caller(principal="ada", limits="free")
    assert ada.limits == Limits(["count"], max_jobs=2, min_period=timedelta(hours=1))
    with pytest.raises(BadInput, match="unknown limits 'fre': did you mean 'free'"):
        app.caller(principal="ada", limits="fre")

    ada.create_job("count", AT_NINE)
    config.write_text('[limits.free]\ntasks = ["count"]\nmax_jobs = 1\n')
    tightened = make_app(f"sqlite:///{tmp_path}/s.db", config=config, clock=clock)
    tightened.task(lambda: current().caller.limits.max_jobs, name="count")
    clock.advance("9h")
    assert [run.result for run in tightened.tick()] == [1]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"max_job": 1}, "did you mean 'max_jobs'"),
        ({"max_jobs": -1}, "max_jobs=-1"),
        ({"max_pending": True}, "max_pending=True"),
        ({"min_period": "soon"}, "min_period: bad duration 'soon'"),
        ({"ttl": 0}, "ttl: 0 is shorter"),
        ({"beyond": "ask"}, "beyond='ask'"),
        ({"tasks": None}, "tasks: None is no name"),
    ],
)
def test_bad_limits_fail_where_they_are_written(given, message):
    with pytest.raises(BadInput, match=message):
        Limits(**{"tasks": ["remind"]} | given)


@pytest.mark.parametrize(
    "given", [{"principal": None}, {"principal": "ada "}, {"context": object()}, {"tz": "Mars"}, {"limits": None}]
)
def test_a_bad_caller_fails_where_it_is_made(memory, given):
    with pytest.raises(BadInput, match=r"principal|context|zone|limits"):
        memory.caller(**{"principal": "ada", "limits": Limits(["remind"])} | given)


def test_a_refusal_crosses_processes(memory, hire):
    answer = refusal(hire(memory).get_job, "x")
    copy = pickle.loads(pickle.dumps(answer))
    assert (copy.code, str(copy)) == ("not_found", str(answer))


@pytest.mark.parametrize(
    ("tighter", "code"), [({"max_args": 20}, "too_large"), ({"max_horizon": "1h"}, "needs_approval")]
)
def test_a_tighter_limit_refuses_what_the_default_allows(memory, clock, tighter, code):
    memory.task(lambda note: None, name="remind")
    request = "remind", after(clock, hours=2), {"note": "x" * 30}
    usual, tight = (memory.caller("ada", limits=Limits(["remind"], beyond="deny", **more)) for more in ({}, tighter))
    assert usual.create_job(*request).state == "active"
    assert refusal(tight.create_job, *request).code == code
