import base64
import itertools
import json
import logging
import os
import sys
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from urllib.parse import unquote

import pytest
from standardwebhooks import Webhook

from tests.support import ROOT, free_port, wait_for
from tocsin import BadInput
from tocsin.actions import Http

SECRET = "whsec_" + base64.b64encode(b"a key for tests").decode()


def test_a_call_carries_the_facts_and_a_signature(app, clock, server):
    server.reply = lambda call: (200, {"Content-Type": "application/json"}, [b'{"rows": 3}'])
    action = Http(f" {server.url}/sync\n", "post", {"X-Team": "ops"}, SECRET)
    app.job("0 1 * * *", name="отчёт 100% 报告", args={"city": "Zürich"})(action)
    app.tick()
    clock.advance("1h")
    [run], [call] = app.tick(), server.calls
    assert (run.state, run.result) == ("succeeded", {"rows": 3})
    assert Webhook(SECRET).verify(call.body, dict(call.headers)) == {"city": "Zürich"}
    assert unquote(call.headers["X-Cron-Job"]) == "отчёт 100% 报告"
    sent = [call.headers[name] for name in ("X-Cron-Scheduled-At", "X-Cron-Run", "X-Cron-Attempt", "X-Team")]
    assert sent == ["2027-01-04T01:00:00+00:00", str(run.id), "1", "ops"]


def test_get_adds_the_arguments_to_the_query(run_once, server):
    run_once(Http(f"{server.url}/?sig=a%20b", "GET"), {"q": "x&y=é", "ids": [1, 2], "dry": True, "none": None})
    assert server.calls[0].path == "/?sig=a%20b&q=x%26y%3D%C3%A9&ids=1&ids=2&dry=true"


@pytest.mark.parametrize(
    ("status", "state"), [(204, "succeeded"), (408, "pending"), (429, "pending"), (503, "pending"), (404, "failed")]
)
def test_the_status_decides(run_once, server, status, state):
    server.reply = lambda call: (status, {"Retry-After": "soon"}, [])
    assert run_once(Http(server.url)).state == state


def test_a_redirect_is_not_followed(run_once, server):
    server.reply = lambda call: (307, {"Location": "/elsewhere"}, [])
    run = run_once(Http(server.url))
    assert (run.state, len(server.calls)) == ("failed", 1)
    assert "redirects are not followed" in run.reason


@pytest.mark.parametrize(("value", "least", "most"), [("120", 120, 120), ("9" * 400, 900, 900), (None, 500, 600)])
def test_retry_after(run_once, clock, server, value, least, most):
    date = format_datetime(datetime.now(UTC) + timedelta(minutes=10), usegmt=True)
    server.reply = lambda call: (429, {"Retry-After": value or date}, [])
    assert least <= (run_once(Http(server.url)).due_at - clock.now()).total_seconds() <= most


def test_a_retry_repeats_its_token_and_message_id(app, run_once, clock, server):
    replies = iter([(200, {"X-Continuation": "a+b &c"}, []), (500, {}, []), (200, {}, [])])
    server.reply = lambda call: next(replies)
    run_once(Http(server.url, secret=SECRET))
    clock.advance("30s")
    assert app.tick()[0].state == "succeeded"
    assert [call.query.get("continuation") for call in server.calls] == [None, ["a+b &c"], ["a+b &c"]]
    first, second, again = (call.headers["webhook-id"] for call in server.calls)
    assert first != second == again


@pytest.mark.parametrize(("length", "calls", "cause"), [(4096, 100, "max_calls"), (4097, 1, "4,097 characters")])
def test_continuation_has_limits(run_once, server, length, calls, cause):
    server.reply = lambda call: (200, {"X-Continuation": "x" * length}, [])
    run = run_once(Http(server.url))
    assert (run.state, len(server.calls)) == ("failed", calls)
    assert cause in run.reason


@pytest.mark.parametrize("chunks", [itertools.repeat(b"\xff" * 100_000), [b"[" * 70_000], [b"NaN"], [b'"\\ud800"']])
def test_an_endless_or_unstorable_reply_does_no_harm(run_once, server, chunks):
    server.reply = lambda call: (200, {"Content-Type": "application/json"}, chunks)
    run = run_once(Http(server.url))
    assert (run.state, run.result) == ("succeeded", None)
    assert 0 < len(run.output) <= 64 * 1024


def test_a_reply_over_the_schedulers_own_limit_does_not_fail_the_run(make_app, clock, server):
    server.reply = lambda call: (200, {"Content-Type": "application/json"}, [b"1" * 200])
    app = make_app("memory", clock=clock, max_payload=100)
    app.task(Http(server.url), name="work").enqueue()
    assert [(run.state, run.result) for run in app.tick()] == [("succeeded", None)]


@pytest.mark.parametrize(("retry_timeouts", "state"), [(False, "failed"), (True, "pending")])
def test_a_timeout_is_retried_only_on_request(run_once, server, retry_timeouts, state):
    server.reply = server.hang
    run = run_once(Http(server.url, timeout=0.5, retry_timeouts=retry_timeouts))
    assert run.state == state
    assert "timed out" in run.reason


@pytest.mark.parametrize("listening", [True, False])
def test_errors_are_retried_and_show_no_secret(run_once, server, caplog, listening):
    caplog.set_level(logging.DEBUG)
    server.reply = lambda call: (500, {}, [])
    address = f"127.0.0.1:{server.server_port if listening else free_port()}"
    run = run_once(Http(f"http://user:hunter2@{address}/hunter2?key=hunter2", headers={"X-Key": "hunter2"}))
    assert run.state == "pending"
    assert address in run.reason
    assert "hunter2" not in f"{run.reason} {run.errors} {caplog.text}"
    if listening:
        assert server.calls[0].headers["Authorization"] == "Basic " + base64.b64encode(b"user:hunter2").decode()


@pytest.mark.parametrize(
    "options",
    [
        {"url": "/hunter2"},
        {"url": "ftp://127.0.0.1/hunter2"},
        {"url": "http://user:hunter2/x@127.0.0.1"},
        {"url": "http://127.0.0.1:99999"},
        {"method": "FETCH"},
        {"headers": {"Key": "hunter2\r\nOther: 1"}},
        {"headers": {"Key: hunter2": ""}},
        {"secret": ""},
        {"secret": "hunter2é"},
        {"timeout": 0},
        {"app": "main:api"},
    ],
)
def test_bad_values_are_refused(options):
    with pytest.raises(BadInput) as refusal:
        Http(**{"url": "http://127.0.0.1"} | options)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("database", ["sqlite"])
def test_the_example_resumes_from_the_last_token_after_a_kill(store, make_app, processes, server):
    def pages(call):
        page = int(call.query.get("continuation", [0])[0])
        if len(server.calls) == 3:
            server.hang(call)
        return 200, {"X-Continuation": str(page + 1)} if page < 3 else {}, []

    server.reply = pages
    variables = {"SYNC_URL": server.url, "SYNC_SECRET": SECRET, "TOCSIN_LEASE": "2s"}
    first = processes.python(ROOT / "examples/http_job.py", **variables)
    wait_for(lambda: len(server.calls) == 3)
    first.kill()
    processes.python(ROOT / "examples/http_job.py", **variables)
    run_id = server.calls[0].headers["X-Cron-Run"]
    assert make_app().wait(int(run_id), 60).state == "succeeded"
    calls = [call for call in server.calls if call.headers["X-Cron-Run"] == run_id]
    assert [call.query.get("continuation") for call in calls] == [None, ["1"], ["2"], ["2"], ["3"]]
    assert json.loads(calls[-1].body) == {"batch": 500}


@pytest.mark.parametrize("scheme", ["socks5", "socks"])
def test_an_unusable_proxy_matters_only_to_the_calls_that_need_it(run_once, server, monkeypatch, scheme):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setitem(sys.modules, "socksio", None)
    monkeypatch.setenv("ALL_PROXY", f"{scheme}://me:hunter2@127.0.0.1:1")
    refused = run_once(Http(server.url), name="proxied", retry=1)
    assert "NO_PROXY" in refused.reason and "hunter2" not in str(refused.errors)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert run_once(Http(server.url), name="direct").state == "succeeded"


def test_a_key_for_asymmetric_signatures_is_no_secret():
    with pytest.raises(BadInput, match="asymmetric"):
        Http("http://127.0.0.1/", secret="whsk_" + "A" * 44)


def test_the_reply_to_a_failed_attempt_outlasts_the_next(app, run_once, server):
    server.reply = lambda call: (404, {}, [b"no such order"])
    run = run_once(Http(server.url))
    server.reply = lambda call: (200, {}, [b"done"])
    app.retry(run)
    app.tick()
    assert (app.logs(run, attempt=1), app.get_run(run).output) == ("no such order", "done")
