import json
import logging
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from pydantic import BaseModel
from sqlalchemy import inspect

from tests.support import wait_for
from tocsin import Alert, Await, BadInput, Fail


def broken():
    raise Fail("no disk")


def resolve(incident): ...


@pytest.fixture
def told(store, make_app, clock):
    """A scheduler whose alerts go to the list `told.alerts`."""
    app = make_app(clock=clock, notify=["page"], lease="8s")
    app.alerts = []
    app.task(lambda alert: app.alerts.append(alert), name="page")
    return app


@pytest.fixture
def receiver():
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(403 if "revoked" in self.path else 200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"json://127.0.0.1:{server.server_port}/hook-s3cret", received
        server.shutdown()


def test_failures_are_folded_to_one_alert_an_hour(told, clock):
    task = told.task(broken)
    first = task.enqueue()
    told.tick()
    assert told.alerts == [Alert("run.failed", None, "broken", first.id, "broken failed: no disk", 1)]
    for _ in range(3):
        clock.advance("15m")
        task.enqueue()
        told.tick()
    assert len(told.alerts) == 1
    clock.advance("15m")
    told.tick()
    assert [alert.count for alert in told.alerts] == [1, 3]


def test_each_task_is_folded_apart_and_requests_for_input_are_never_folded(told):
    told.task(broken, name="one")
    told.task(broken, name="other")
    told.task(lambda: Await(fields=["ok"]), name="asking")
    for task in ["one", "other", "asking"] * 2:
        told.enqueue(task)
        told.tick()
    assert [alert.task for alert in told.alerts] == ["one", "other", "asking", "asking"]


def test_alerts_to_a_machine_are_folded_too(make_app, clock):
    class Incident(BaseModel, extra="allow"):
        count: int

    app = make_app("memory", clock=clock, notify=["incident"])
    app.machine("incident", Incident).state(resolve)
    app.task(broken)
    for _ in range(3):
        app.enqueue("broken")
        app.tick()
    clock.advance("1h")
    assert [run.result["count"] for run in app.tick()] == [2]


def test_a_pause_an_expiry_a_miss_and_a_wait_are_told_but_an_operators_pause_is_not(told, clock):
    told.job("0 5 * * *", pause_after=1)(broken)
    told.job("0 0 1 1 *", name="ending", ends_at="2027-01-04T01:00")(lambda: None)
    told.job("0 1 * * *", name="late", misfire="skip")(lambda: None)
    told.job("0 5 * * *", name="asking")(lambda: Await(fields=["ok"]))
    told.job("0 5 * * *", name="resting")(lambda: None)
    told.tick()
    told.pause("resting")
    clock.advance("5h")
    told.tick()
    assert sorted((alert.event, alert.job) for alert in told.alerts) == [
        ("job.expired", "ending"),
        ("job.paused", "broken"),
        ("run.awaiting_input", "asking"),
        ("run.failed", "broken"),
        ("run.skipped", "late"),
    ]


def test_a_job_that_does_not_start_is_overdue_though_every_instance_is_healthy(told, clock):
    told.declare("stuck", "no_worker_has_this", "0 * * * *")
    with told:
        wait_for(lambda: told.runs("stuck"))
        assert told.health().ok
        clock.advance("3h30m")
        wait_for(lambda: [alert for alert in told.alerts if alert.event == "job.overdue"])
        health = wait_for(lambda: (found := told.health()).instances[0].live and [found], timeout=60)[0]
    assert health.overdue == ["stuck"]
    assert "job 'stuck' is overdue" in health.problems


def test_an_alerts_own_failure_raises_no_alert_and_shows_in_health(store, make_app, clock):
    app, down = make_app(clock=clock, notify=["page"]), [True]
    app.task(lambda alert: broken() if down else None, name="page")
    app.job("@hourly")(broken)
    app.tick()
    clock.advance("1h")
    assert [run.task for run in app.tick()] == ["broken", "page"]
    assert app.get_job("broken").state == "active"
    assert any("an alert to page failed" in problem for problem in app.health().problems)
    down.clear()
    clock.advance("1h")
    app.tick()
    assert not any("alert" in problem for problem in app.health().problems)


def test_the_title_of_an_alert_from_health_names_the_trouble(store, make_app, receiver):
    url, received = receiver
    app = make_app(notify=[url])
    app.tick()
    [target] = [task.name for task in app.tasks()]
    alert = {"event": "health.degraded", "job": None, "task": "run_hung", "run_id": None, "count": 1}
    app.enqueue(target, {"alert": alert | {"text": "the instance 'shop' on db1:7: run 5 will not stop"}})
    app.tick()
    assert [message["title"] for message in received] == ["Tocsin: the instance 'shop' on db1:7 (run_hung)"]


def test_an_alert_reaches_a_url_that_neither_the_store_nor_the_log_learns(store, engine, make_app, receiver, caplog):
    url, received = receiver
    for logger in ("tocsin", "apprise", "urllib3"):
        caplog.set_level(logging.DEBUG, logger)
    app = make_app(notify=[url], host="db1")
    app.job("@daily", notify=[url])(broken)
    run = app.run_now("broken")
    app.tick()
    assert [message["message"] for message in received] == [
        f"broken failed: no disk\nHost: db1\nSee: tocsin show {run.id}"
    ]
    assert received[0]["title"] == "Tocsin: broken failed"
    with engine.connect() as conn:
        stored = [conn.exec_driver_sql(f"SELECT * FROM {table}").all() for table in inspect(conn).get_table_names()]
    assert "s3cret" not in str([tuple(row) for rows in stored for row in rows]) + caplog.text
    with pytest.raises(BadInput, match="only a declared job"):
        app.add_job("added", "broken", "@daily", notify=[url])


def test_a_folded_alert_does_not_blame_one_job_for_its_tasks_others(make_app, clock, receiver):
    url, received = receiver
    app = make_app("memory", clock=clock, notify=url)
    app.task(broken)
    for name in "abc":
        app.add_job(name, "broken", "@yearly")
        app.run_now(name)
        app.tick()
    clock.advance("1h")
    app.tick()
    assert received[-1]["message"].startswith("c failed: no disk (the latest of 2 for the task broken)")


def test_an_undelivered_alert_says_why_without_the_url(make_app, clock, receiver, caplog):
    app = make_app("memory", clock=clock, notify=f"{receiver[0]}/revoked")
    app.task(broken).enqueue()
    app.tick()
    alert = app.runs()[0]
    assert "403" in alert.reason
    assert "s3cret" not in str(alert) + caplog.text


def test_a_target_that_is_neither_a_task_nor_a_url_is_warned_of(make_app, clock, caplog):
    app = make_app("memory", clock=clock, notify=["brokn", "hooks.example.com/s3cret", "broken"])
    app.task(broken)
    app.tick()
    task, address = caplog.messages
    assert "reach nobody" in task and "did you mean 'broken'?" in task
    assert "needs its scheme" in address and "s3cret" not in address


def test_a_bad_url_is_refused_without_being_repeated(make_app, clock):
    with pytest.raises(BadInput, match="nosuch://") as refusal:
        make_app("memory", clock=clock, notify="nosuch://s3cret").tick()
    assert "s3cret" not in str(refusal.value)
