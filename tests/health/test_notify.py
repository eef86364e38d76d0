"""Which alerts are sent, what they hold, and how a recovery ends their folding."""

import logging

import pytest
from pydantic import BaseModel
from starlette.testclient import TestClient

from tests.health.support import Flaky, on_each_database
from tests.support import wait_for
from tocsin import BadInput, Fail, Scheduler
from tocsin.actions import Shell
from tocsin.web import create_app


def run(app, *jobs):
    for job in jobs:
        app.run_now(job)
        app.tick()


@on_each_database
def test_a_recovery_ends_the_folding(make, clock):
    app, backup = make(host="db1", web_url="https://ops.example.com/tocsin"), Flaky()
    app.job("@yearly", name="backup")(backup)
    run(app, *["backup"] * 4)
    backup.is_mended = True
    run(app, "backup", "backup")
    backup.is_mended = False
    run(app, "backup")
    clock.advance("2h")
    app.tick()
    assert make.events() == ["run.failed", "job.resolved", "run.failed"]
    assert make.alerts[1].text == "backup has succeeded again\nNot told before (x3): backup failed: no disk"
    for alert in make.alerts:
        assert (alert.key, alert.host, alert.output) == ("job:backup", "db1", None)
        assert alert.url == f"https://ops.example.com/tocsin/runs/{alert.run_id}"


def test_by_default_a_recovery_is_an_event_but_no_alert_and_folding_goes_on(make):
    app, backup, heard = make(notify_on=None), Flaky(), []
    app.on("job.resolved")(heard.append)
    app.job("@yearly", name="backup")(backup)
    for backup.is_mended in (True, False, True, False):
        run(app, "backup")
    assert (make.events(), len(heard)) == (["run.failed"], 1)


def test_by_default_a_slow_run_and_a_late_job_are_told(make, clock, gate):
    app = make(notify_on=None)
    app.job("@daily", name="backup", warn_after="1m", succeed_within="2m")(lambda: gate.wait(60))
    with app:
        clock.advance("1d")
        wait_for(lambda: app.runs("backup", state="running"))
        clock.advance("3m")
        wait_for(lambda: len(make.alerts) == 2, 10)
        gate.set()
    assert sorted(make.events()) == ["job.late", "run.slow"]


def test_one_jobs_recovery_does_not_swallow_the_failures_of_its_tasks_others(make, clock):
    app, task = make(), Flaky()
    app.task(task, name="sync")
    for name in "ab":
        app.add_job(name, "sync", "@yearly")
    run(app, "a", "b", "a")
    task.is_mended = True
    run(app, "a")
    task.is_mended = False
    run(app, "a", "a")
    clock.advance("1h")
    app.tick()
    assert [(alert.event, alert.key, alert.count) for alert in make.alerts] == [
        ("run.failed", "job:a", 1),
        ("job.resolved", "job:a", 1),
        ("run.failed", "job:a", 1),
        ("run.failed", "task:sync", 3),
    ]


def test_a_jobs_link_leads_to_its_page(make, clock, operator):
    app = make(web_url="http://testserver")
    app.job("@yearly", name="a/b & c", ends_at="2027-01-04T01:00")(lambda: None)
    app.tick()
    clock.advance("2h")
    app.tick()
    assert "a/b &amp; c" in operator(app).get(make.alerts[0].url).raise_for_status().text


def test_a_job_outranks_its_task_which_outranks_the_setting(make):
    app = make(notify_on=[])
    app.task(Flaky(), name="quiet")
    app.task(Flaky(), name="loud", notify_on=" RUN.failed, job.late ")
    for name, task, options in [("a", "quiet", {}), ("b", "loud", {"notify_on": ["job.late"]}), ("c", "loud", {})]:
        app.add_job(name, task, "@yearly", **options)
    run(app, *"abc")
    assert [alert.job for alert in make.alerts] == ["c"]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"notify_on": ["run.faild"]}, "did you mean 'run.failed'"),
        ({"notify_on": True}, "'all' or a list"),
        ({"web_url": "ops.example.com"}, "https://"),
        ({"web_url": "https://ops.example.com/?token=s3cret"}, "no password or query"),
        ({"mail": "smtp://ada:s3cret@example.com"}, "mailto://"),
    ],
)
def test_a_bad_setting_is_refused(setting, message):
    with pytest.raises(BadInput, match=message) as refusal:
        Scheduler("memory", **setting)
    assert "s3cret" not in str(refusal.value)


def test_output_is_told_only_if_named_and_sent_only_if_asked_for(make):
    app = make()
    app.job("@yearly", name="unnamed", notify_output=True)(Shell("echo hello"))
    app.job("@yearly", name="silent", notify_on="run.output")(Shell("true"))
    app.job("@yearly", name="bare", notify_on="run.output")(Shell("echo hello"))
    app.job("@yearly", name="full", notify_on="all,run.output", notify_output=True)(Shell("seq 5000"))
    run(app, "unnamed", "silent", "bare", "full", "full")
    assert [(alert.event, alert.job) for alert in make.alerts] == [
        ("run.output", job) for job in ("bare", "full", "full")
    ]
    assert make.alerts[0].output is None
    assert make.alerts[1].output.endswith("4999\n5000\n") and len(make.alerts[1].output) == 2000


def test_the_end_of_a_handlers_log_goes_with_its_failure_and_is_kept_from_readers(make):
    app = make()

    @app.task(logs=True, notify_output=True)
    def export():
        logging.getLogger("shop").warning("customer 17 has no address")
        raise Fail("incomplete")

    export.enqueue()
    app.tick()
    assert "customer 17" in make.alerts[0].output
    reader, alert = TestClient(create_app(app, auth=lambda request: "reader")), app.runs(task="page")[0]
    for path in (f"/api/v1/runs/{alert.id}", f"/runs/{alert.id}"):
        assert "incomplete" in (page := reader.get(path).text) and "customer 17" not in page


def test_a_target_that_takes_only_the_first_six_fields_still_gets_them(make):
    class Strict(BaseModel, extra="forbid"):
        event: str
        job: str | None
        task: str
        run_id: int | None
        text: str
        count: int

    def typed(alert: Strict): ...

    def only_state(incident): ...

    app = make(notify=["typed", "machine"])
    app.task(typed, name="typed")
    app.machine("machine", Strict).state(only_state)
    app.task(Flaky(), name="broken").enqueue()
    assert {run.task: run.state for run in app.tick()} == {
        "broken": "failed",
        "typed": "succeeded",
        "machine": "succeeded",
    }
