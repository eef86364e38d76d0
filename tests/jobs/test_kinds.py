"""Each kind of schedule as a job's."""

from datetime import timedelta

import pytest
from celery import Celery
from celery.schedules import crontab

from tests.jobs.bench import at, hour
from tocsin import AnyOf, BadSchedule, Cron, Every, OnCalendar, Once, Recurrence, Timetable

EVERY_OTHER_HOUR = [
    Recurrence("FREQ=HOURLY;INTERVAL=2", "2020-01-01"),
    OnCalendar("0/2:00"),
    Cron("cron(0 0/2 * * ? *)"),
    Cron("0 0 */2 * * * 2020-2099"),
    AnyOf("0 2/4 * * *", Every("4h"), Once(at(4))),
]


@pytest.mark.parametrize("schedule", EVERY_OTHER_HOUR, ids=repr)
def test_with_misfire_backfill_jitter_and_needs(bench, schedule):
    assert bench.add(schedule, jitter=("1m", "2m")).schedule == schedule
    bench.app.task(lambda: None, name="other")
    bench.app.add_job("after", "other", schedule, needs="job")
    assert at(2, 1) <= bench.job.next_run_at <= at(2, 2)
    bench.tick(8)
    assert bench.app.runs(job="after", state="succeeded") == []
    bench.tick(8, 2)
    assert (bench.calls, bench.skips()) == ([8], [(2, "missed", 3)])
    assert [hour(run.scheduled_for) for run in bench.app.runs(job="after", state="succeeded")] == [8]
    bench.app.backfill("job", at(1), at(8))
    bench.tick()
    assert bench.calls == [8, 2, 4, 6]


def test_a_rule_that_ends(stored_bench):
    bench = stored_bench
    bench.add(Recurrence("FREQ=HOURLY;COUNT=2", at(1)))
    for hours in (1, 2, 3):
        bench.tick(hours)
    assert (bench.calls, bench.job.state) == ([1, 2], "done")
    for ended in (Recurrence("FREQ=DAILY;COUNT=2", "2001-01-01"), OnCalendar("2001-01-01"), AnyOf(Once("2001-01-01"))):
        with pytest.raises(BadSchedule, match="in the past"):
            bench.add(ended)


def test_each_job_draws_its_own_h(bench):
    minutes = {bench.add("H * * * *", name=f"job {n}").next_run_at.minute for n in range(10)}
    assert len(minutes) > 5
    bench.app.declare("job", "work", AnyOf("H 1 * * *", Timetable(lambda day: True, "05:00")))
    bench.tick(0)
    assert bench.job.next_run_at == bench.job.schedule.schedules[0].next_after(at(0)) != at(1)


def test_an_update_draws_as_the_definition_did(bench):
    drawn = bench.add("H H * * *").schedule
    bench.add()
    assert bench.app.update_job("job", schedule="H H * * *").schedule == drawn


def test_an_added_job_logs_its_warning_once(bench, caplog):
    for name in "ab":
        bench.add("0 7 12 ? * 2-6", name=name)
    assert caplog.text.count("looks like Quartz's") == 1


def test_include_beat(make_app, clock):
    celery, app = Celery(broker="memory://", set_as_current=False), make_app("memory", clock=clock)
    celery.conf.timezone = "Asia/Tokyo"
    celery.conf.beat_schedule = {
        "report": {
            "task": "reports.for_team",
            "schedule": crontab(minute=0, hour=10),
            "args": (7,),
            "kwargs": {"team": "sales"},
            "options": {"queue": "beat-reports"},
        }
    }
    celery.on_after_finalize.connect(
        lambda sender, **_: sender.add_periodic_task(timedelta(days=3), sender.signature("tidy")), weak=False
    )
    app.include_beat(celery, retry=20)
    app.tick()
    assert {job.name: job.next_run_at for job in app.jobs()} == {"report": at(1), "tidy()": at(72)}
    clock.set(at(1))
    app.tick()
    with celery.connection_for_read() as connection, connection.SimpleQueue("beat-reports") as queue:
        message = queue.get(timeout=5)
    assert (message.headers["task"], message.payload[:2]) == ("reports.for_team", [[7], {"team": "sales"}])

    celery.conf.beat_schedule["dawn"] = {"task": "lights", "schedule": object()}
    with pytest.raises(BadSchedule, match=r"entry 'dawn'.*no counterpart"):
        make_app("memory").include_beat(celery)
