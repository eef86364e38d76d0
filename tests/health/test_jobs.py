"""Jobs and runs that fail, hang, skip, are late or are parked."""

import json

import pytest
from sqlalchemy import text

from tests.health.support import Flaky, found, on_each_database, text_of
from tests.support import START, wait_for
from tests.web.test_monitoring import scrape
from tests.web.test_pages import words
from tocsin import Conflict, Every, NotFound, Once, Retry, Skip, Timetable, Window, current
from tocsin.store import holds


def tick_after(app, clock, *steps):
    for step in steps:
        clock.advance(step)
        app.tick()


def test_a_job_that_hangs_and_skips_its_occurrences(make, clock, gate, shown):
    app = make()
    app.job("* * * * *", name="sync", overlap="skip")(lambda: gate.wait(60))
    with app:
        clock.advance("1m")
        wait_for(lambda: app.runs("sync", state="running"))
        clock.advance("2m")
        wait_for(lambda: app.stats("sync").skips == 2)
        assert found(app) == {}
        clock.advance("1m")
        wait_for(lambda: found(app))
        assert shown(app) == {"job_skipping"}
        assert "skipped its last 3 occurrences, as an earlier run was still going" in text_of(app, "job_skipping")
        wait_for(lambda: clock.advance("5s") or make.alerts)
        assert (make.alerts[0].event, make.alerts[0].key) == ("health.degraded", "health:job_skipping")
        gate.set()
        wait_for(lambda: found(app) == {})


def test_a_job_that_moves_on_while_health_is_read_is_no_clock_set_back(make, clock, monkeypatch):
    app, other, listing = make(), make(), holds.listing
    other.job("* * * * *", name="sync")(lambda: None)
    other.tick()

    def slowly(db):
        monkeypatch.setattr(holds, "listing", listing)
        tick_after(other, clock, "1m")
        return listing(db)

    monkeypatch.setattr(holds, "listing", slowly)
    assert "clock_set_back" not in found(app)
    assert app.stats("sync").runs == 1
    clock.set(START)
    assert "clock_set_back" in found(app)


@on_each_database
def test_a_job_that_runs_but_misses_most_of_its_occurrences(make, clock):
    app = make()
    app.job(Every("1s"), name="busy")(lambda: None)
    tick_after(app, clock, "0s", "5s", "5s")
    assert found(app) == {}
    tick_after(app, clock, "5s")
    assert found(app) == {"job_skipping": "busy"}
    tick_after(app, clock, "1s")
    assert found(app) == {}


def test_a_handler_that_skips_on_purpose_is_no_trouble(make, clock):
    app = make()

    @app.job("@hourly")
    def idle():
        raise Skip("nothing to do")

    tick_after(app, clock, "0s", *["1h"] * 4)
    assert (app.stats("idle").skips, found(app), make.alerts) == (4, {}, [])


@on_each_database
def test_a_job_between_failed_attempts_then_failing_then_paused(make, clock):
    app, broken = make(), [True]
    app.job("@daily", name="backup", retry=Retry(3, delay="1m"), pause_after=1)(lambda: 1 / (not broken))
    tick_after(app, clock, "0s", "1d")
    assert (found(app), make.alerts) == ({"job_retrying": "backup"}, [])
    tick_after(app, clock, "10m", "10m")
    assert found(app) == {"job_failing": "backup", "job_paused": "backup"}
    assert "ZeroDivisionError" in text_of(app, "job_failing")
    broken.clear()
    app.resume("backup")
    assert found(app) == {}


@on_each_database
def test_the_failed_days_of_a_backfill_stay_until_each_is_made_good(make, clock, operator):
    app, bad = make(notify_on=[]), {29, 30}
    app.job("@daily", name="load", retry=1)(lambda: 1 / (current().scheduled_for.day not in bad))
    app.backfill("load", "2026-12-27", "2027-01-02")
    app.tick()
    assert found(app) == {"run_failed": "load"} and "the latest of 2" in text_of(app, "run_failed")
    assert "Succeeded 5 last 24 hours Failed 2" in words(operator(app).get("/"))
    bad.clear()
    app.backfill("load", "2026-12-29", "2026-12-29T01:00", True)
    app.tick()
    assert found(app) == {"run_failed": "load"} and "the latest of" not in text_of(app, "run_failed")
    app.retry(app.runs("load", state="failed")[0])
    app.tick()
    assert found(app) == {}


@on_each_database
def test_a_failure_is_not_buried_by_others_and_can_be_dismissed(make, clock, operator):
    app = make()
    rare, common = (app.task(Flaky(), name=name) for name in ("rare", "common"))
    first = rare.enqueue()
    runs = [common.enqueue() for _ in range(55)]
    app.tick()
    assert [warning.subject for warning in app.health().warnings] == ["common", "rare"]
    assert f"/runs/{first.id}/dismiss" in (client := operator(app)).get("/").text
    for _ in range(2):
        app.dismiss(runs[-2], actor="ada")
    assert [(entry.actor, entry.detail) for entry in app.audit()] == [("ada", "with 53 earlier")]
    assert "latest of" not in text_of(app, "run_failed") and len(app.health().warnings) == 2
    assert client.post(f"/runs/{runs[-1].id}/dismiss").url.path == "/"
    assert client.post(f"/api/v1/runs/{first.id}/dismiss").json()["state"] == "failed"
    assert found(app) == {}
    app.retry(first)
    with pytest.raises(Conflict, match="has not failed"):
        app.dismiss(first)
    with pytest.raises(NotFound):
        app.dismiss(10**9)
    app.tick()
    assert found(app) == {"run_failed": "rare"}
    clock.advance("1d")
    assert found(app) == {}


@on_each_database
def test_dropped_work(make, clock):
    app = make()
    app.job("0 1 * * *", name="nightly", misfire="skip")(lambda: None)
    app.tick()
    expired = app.task(lambda: None, name="sms").options(expires="1m").enqueue()
    tick_after(app, clock, "2h")
    assert {(each.code, each.subject) for each in app.health().warnings} == {
        ("run_dropped", "sms"),
        ("run_dropped", "nightly"),
    }
    assert {alert.text for alert in make.alerts} == {
        "sms expired before it could start",
        "nightly missed an occurrence",
    }
    app.dismiss(expired)
    app.run_now("nightly")
    app.tick()
    assert found(app) == {}


def test_status_judges_one_job(make, tocsin):
    app = make(clock=None)
    app.job("@yearly", name="sound")(lambda: None)
    app.job("@yearly", name="broken")(Flaky())
    stray = app.task(Flaky(), name="stray")
    with app:
        app.wait(app.run_now("broken"))
        app.wait(run := stray.enqueue())
        app.pause(queue="other")
        tocsin("status", "--strict", "--job", "sound")
        status = json.loads(tocsin("status", "--strict", "--job", "broken", "--json", code=1).stdout)
        assert [(each["code"], each["subject"]) for each in status["findings"]] == [("job_failing", "broken")]
        app.pause("sound")
        assert "'sound' is paused" in tocsin("status", "--job", "sound").stdout
        assert "no job named 'sond'" in tocsin("status", "--job", "sond", code=2).stderr
        tocsin("dismiss", run.id)
        assert "run_failed" not in found(app)


def test_a_callable_that_raises_is_told_once_and_tried_again(make, clock):
    app, down = make(), []
    app.job(Timetable(lambda day: 1 / (not down), "01:00"), name="nightly")(lambda: None)
    with app:
        down.append(True)
        clock.advance("1h")
        wait_for(lambda: make.alerts)
        assert found(app) == {"job_parked": "nightly"}
        clock.advance("1m")
        app.wait(app.run_now("nightly"))
        wait_for(lambda: app.stats("nightly").runs and not app.runs(task="page", state="pending"))
        assert len(app.runs(task="page")) == 1  # a success by hand is no recovery while it is parked
        down.clear()
        wait_for(lambda: clock.advance("10s") or found(app) == {})
        clock.set("2027-01-05T01:00")
        wait_for(lambda: len(make.alerts) == 2)
    assert make.events() == ["job.paused", "job.resolved"] and "ZeroDivisionError" in make.alerts[0].text


@pytest.mark.parametrize(("column", "value"), [("schedule", "?"), ("policy", "{"), ("tz", "Mars")])
def test_a_damaged_row_is_told(make, clock, engine, column, value):
    app = make()
    app.add_job("hourly", app.task(lambda: None, name="nothing"), "@hourly")
    with engine.begin() as connection:
        connection.execute(text(f"UPDATE tocsin_jobs SET {column} = :value"), {"value": value})
    tick_after(app, clock, "2h", "2h")
    assert (found(app), make.events()) == ({"job_parked": "hourly"}, ["job.paused"])
    app.add_job("hourly", "nothing", "@hourly")
    tick_after(app, clock, "1h")
    assert found(app) == {}


@pytest.mark.parametrize(
    ("cause", "schedule"),
    [("fails", Every("1h", after_finish=True)), ("skips", "@hourly"), ("paused", "@hourly"), ("no worker", "@hourly")],
)
def test_a_job_with_no_success_in_time_is_late_whatever_the_reason(make, clock, cause, schedule):
    app = make(notify_on=["job.late", "job.resolved"])
    idle = make(tasks=["page"], notify_on=["job.late", "job.resolved"]) if cause == "no worker" else app
    causes = [cause]

    def backup():
        if "skips" in causes:
            raise Skip("busy")
        assert "fails" not in causes

    for each in {app, idle}:
        each.job(schedule, succeed_within="4h", retry=1)(backup)
    app.tick()
    if cause == "paused":
        app.pause("backup")
    tick_after(idle, clock, "1h", "1h", "179m")
    assert "job_late" not in found(app) and make.alerts == []
    clock.advance("1m")
    assert found(app)["job_late"] == "backup"  # with no instance to notice
    tick_after(idle, clock, "0s", "1h")
    assert [alert.text for alert in make.alerts] == [
        "backup is late: no success within 4h of its occurrence of 2027-01-04 01:00:00 UTC"
    ]
    causes.clear()
    app.resume("backup")
    tick_after(app, clock, "1h")
    assert "job_late" not in found(app) and make.events() == ["job.late", "job.resolved"]


def test_a_deadline_counts_neither_the_past_nor_a_backfill_and_goes_with_its_option(make, clock):
    app = make(notify_on="job.late")
    task = app.task(lambda: 1 / (current().scheduled_for.year < 2027), name="load", retry=1)
    app.add_job("load", task, "@hourly")
    tick_after(app, clock, *["1h"] * 3)
    app.add_job("load", task, "@hourly", succeed_within="30m")
    tick_after(app, clock, "1h")
    assert make.alerts == []
    app.backfill("load", "2026-12-01", "2026-12-01T00:30")
    tick_after(app, clock, "1m", "29m")
    assert "job_late" in found(app)
    app.add_job("load", task, "@hourly")
    assert "job_late" not in found(app)


def test_successes_in_time_are_never_late_and_one_past_its_deadline_is(make, clock):
    app, takes = make(), ["29m"]
    app.job("@hourly", name="load", succeed_within="30m")(lambda: clock.advance(takes[0]))
    app.add_job("once", app.task(lambda: None, name="nothing"), Once("2027-01-04T01:00"), succeed_within="1h")
    tick_after(app, clock, "0s", "1h", "31m", "31m")
    assert (app.stats("load").runs, make.alerts, found(app)) == (3, [], {})
    takes[0] = "31m"
    tick_after(app, clock, "31m")
    assert (sorted(make.events()), found(app)) == (["job.late", "job.resolved"], {})


@on_each_database
def test_a_slow_run_is_told_once_and_goes_on(make, clock, gate, operator):
    app = make(host="db1")
    app.job("@daily", name="backup", warn_after="30m", succeed_within="1h")(lambda: gate.wait(60))
    app.task(lambda: gate.wait(60), name="export", warn_after="40m")
    with app:
        runs = [app.run_now("backup"), app.enqueue("export")]
        wait_for(lambda: len(app.runs(state="running")) == 2)
        began = clock.now().timestamp()
        clock.advance("29m")
        assert found(app) == {}
        assert scrape(operator(app))["job_running_since_timestamp_seconds backup"] == began
        clock.advance("1m")
        assert found(app) == {"run_slow": "backup"}
        wait_for(lambda: make.alerts)
        clock.advance("10m")
        wait_for(lambda: len(make.alerts) == 2)
        gate.set()
        assert [app.wait(run).state for run in runs] == ["succeeded"] * 2
        wait_for(lambda: len(make.alerts) == 3)
        assert found(app) == {}
    assert make.events() == ["run.slow", "run.slow", "job.resolved"]
    assert (make.alerts[0].text, make.alerts[0].host) == ("backup is slow: still going after 30m", "db1")


@on_each_database
def test_the_metrics_of_jobs_and_queues(make, clock, operator, monkeypatch):
    monkeypatch.setattr("tocsin.web.monitoring.LABELLED_JOBS", 3)
    monkeypatch.setattr("tocsin.web.monitoring.LABELLED_QUEUES", 2)
    app = make(notify_on=[])
    app.job("@hourly", name="y")(lambda: None)
    app.job("@hourly", name="z")(Flaky())
    for name in "ba":
        app.add_job(name, "y", "@daily")
    app.pause("a")
    tick_after(app, clock, "0s", "1h")
    now = clock.now().timestamp()
    for queue in ("mail", "mail", "ocr", "video"):
        app.enqueue("y", queue=queue)
        clock.advance("10s")
    metrics = {name: value for name, value in scrape(operator(app)).items() if name.startswith(("job_", "queue_b"))}
    assert metrics == {
        "job_last_success_timestamp_seconds y": now,
        **{f"job_next_run_timestamp_seconds {name}": now + 3600 for name in "yz"},
        **{f"job_failing {name}": name == "z" for name in "ayz"},
        **{f"job_paused {name}": name == "a" for name in "ayz"},
        **{f"queue_backlog_runs {name}": runs for name, runs in (("default", 0), ("mail", 2), ("(other)", 2))},
        **{f"queue_backlog_age_seconds {name}": age for name, age in (("default", 0), ("mail", 40), ("(other)", 20))},
    }


def test_occurrences_in_a_blackout_are_neither_late_nor_skipped_too_often(make, clock):
    app = make()
    app.job("@hourly", name="sync", succeed_within="30m", blackout=Window("2027-01-04T01:30", "5h"))(lambda: None)
    for step in ("0s", *["1h"] * 7):
        tick_after(app, clock, step)
        assert found(app) == {}
    assert (app.stats("sync").runs, make.alerts) == (2, [])


def test_a_job_that_waits_for_one_that_it_needs(make, clock):
    app, extract = make(notify_on=[]), Flaky()
    app.job("@daily", name="extract")(extract)
    app.job("@daily", name="load", needs="extract")(lambda: None)
    tick_after(app, clock, "0s", "1d")
    assert found(app) == {"job_failing": "extract", "run_dropped": "load"}
    extract.is_mended = True
    app.retry(app.runs("extract", state="failed")[0])
    app.tick()
    assert found(app) == {}


def test_the_blackout_of_a_needed_job_is_no_trouble_but_its_pause_is(make, clock):
    app = make(notify_on=[])
    app.job("@hourly", name="extract", blackout=[Window(START, "1d")])(lambda: None)
    for name, needs in {"load": ["extract"], "report": ["load"]}.items():
        app.job("@hourly", name=name, needs=needs)(lambda: None)
    for step in ("0s", "1h", "1h", "1h"):
        tick_after(app, clock, step)
        assert found(app) == {}
    assert [run.reason for run in app.runs("report", state="skipped")] == ["dependency"] * 3
    app.pause("extract")
    tick_after(app, clock, "1h")
    assert "job 'load'" in text_of(app, "run_dropped")


def test_no_retry_is_offered_for_a_run_without_its_arguments(make):
    app = make(notify="pager")
    app.task(lambda alert: 1 / 0, name="pager", keep_args="never", retry=1)
    app.task(Flaky(), name="charge", keep_args="never").enqueue()
    app.tick()
    assert "start the work anew" in text_of(app, "run_failed")
    assert "mend that" in text_of(app, "alert_undelivered")
    assert "tocsin retry" not in text_of(app, "run_failed") + text_of(app, "alert_undelivered")


def test_overrides_of_arguments_name_them(make):
    app = make()
    app.job("@daily", name="sum")(lambda a=1, b=1: a + b)
    for name in "ab":
        app.update_job("sum", args={name: 2})
    assert all(f"override of args.{name}:" in text_of(app, "job_overridden") for name in "ab")


def test_a_host_that_does_not_serve_its_jobs_queue(make, clock):
    app = make(host="b", queues="default")
    app.job("@hourly", name="rotate", each_host=True, queue="logs")(lambda: None)
    with app:
        clock.advance("62m")
        assert "no live worker on b serves the queue 'logs'" in wait_for(lambda: text_of(app, "no_worker"))


def test_an_alert_counts_the_missed_occurrences(make, clock):
    app = make(notify_on=["run.skipped"])
    app.job("@hourly", name="sync")(lambda: None)
    tick_after(app, clock, "0s", "10h")
    assert [(alert.text, alert.count) for alert in make.alerts] == [("sync missed 9 occurrences", 9)]
