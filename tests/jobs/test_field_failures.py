"""Situations in which other schedulers have failed their users."""

import tracemalloc
from datetime import timedelta

import pytest
from sqlalchemy import text

from tests.jobs.bench import HOURLY, at, hour
from tests.support import wait_for
from tocsin import BadInput, Conflict, Every

on_sqlite = pytest.mark.parametrize("database", ["sqlite"])


@pytest.fixture
def deploy(store, make_app, clock):
    """Starts a new version of the program, which declares these schedules, and returns it with what it ran."""

    def start(policy=None, **schedules):
        app = make_app(clock=clock)
        app.task(lambda: None, name="work")
        for name, schedule in schedules.items():
            app.declare(name, "work", schedule, **policy or {})
        return app, app.tick()

    return start


@pytest.mark.parametrize("day", ["0", "7"])
def test_day_zero_is_sunday_and_so_is_day_seven(bench, day):
    bench.add(f"0 0 * * {day}", misfire="all")
    assert [f"{run.scheduled_for:%A %d}" for run in bench.tick(24 * 14)] == ["Sunday 10", "Sunday 17"]


def test_the_31st_of_february_is_refused(bench):
    with pytest.raises(BadInput, match="never"):
        bench.add("0 0 31 2 *")
    assert bench.app.jobs() == []


@pytest.mark.parametrize(("column", "value"), [("schedule", '{"cron":"0 0 31 2 *"}'), ("policy", "{"), ("tz", "Mars")])
def test_an_unreadable_row_is_parked_and_reported_and_the_other_jobs_run(stored_bench, engine, column, value):
    bench, app = stored_bench, stored_bench.app
    bench.add()
    bench.add(name="sound")
    with engine.begin() as connection:
        damage = text(f"UPDATE tocsin_jobs SET {column} = :value WHERE name = 'job' AND namespace = :namespace")
        connection.execute(damage, {"value": value, "namespace": app._runtime.settings.namespace})
    bench.tick(1)
    assert [run.job for run in bench.tick(24 * 40)] == ["sound"]
    assert bench.job.state == "disabled"
    assert any("'job' is parked" in problem for problem in app.health().problems)
    assert bench.add().state == "active"


@on_sqlite
def test_a_long_jitter_on_a_machine_that_restarts_often(deploy, clock):
    due, ran = set(), []
    for time in range(0, 37, 3):
        clock.set(at(time))
        app, runs = deploy({"jitter": "12h"}, job="@daily")
        due |= {run.due_at for run in app.runs() if run.scheduled_for == at(24)}
        ran += runs
    assert [(run.scheduled_for, {run.due_at}) for run in ran] == [(at(24), due)]
    assert ran[0].started_at >= ran[0].due_at > at(24)


@on_sqlite
def test_a_weekly_interval_with_a_deploy_every_day(deploy, clock):
    ran = []
    for day in range(15):
        clock.set(at(24 * day))
        ran += deploy({"metadata": {"release": day}}, job=Every("7d"))[1]
    assert [hour(run.scheduled_for) / 24 for run in ran] == [7, 14]


def test_a_deploy_across_the_very_second_of_an_occurrence(deploy, clock):
    ran = []
    for time in (at(11, 59, 58), at(12, 0, 3), at(12, 0, 4)):
        clock.set(time)
        ran += deploy(job="0 12 * * *")[1]
    assert [run.scheduled_for for run in ran] == [at(12)]


def test_a_laptop_that_sleeps_for_78_minutes(bench):
    bench.add("* * * * *")
    assert [run.scheduled_for for run in bench.tick(0, 78)] == [at(0, 78)]
    assert [(run.reason, run.missed) for run in bench.runs("skipped")] == [("missed", 77)]


def test_a_laptop_that_sleeps_for_78_minutes_under_a_live_instance(stored_bench):
    bench = stored_bench
    bench.add("* * * * *")
    with bench.app:
        bench.clock.advance("1m")
        wait_for(lambda: bench.runs("succeeded"))
        bench.clock.advance("78m")
        wait_for(lambda: len(bench.runs("succeeded")) == 2)
    assert bench.calls == [1 / 60, 79 / 60]
    assert [(run.reason, run.missed) for run in bench.runs("skipped")] == [("missed", 77)]


@pytest.mark.parametrize("schedule", [Every("1s"), "* * * * * *"])
def test_a_clock_that_jumps_ten_years_under_a_job_for_every_second(bench, schedule):
    bench.add(schedule, tz="Europe/Paris")
    bench.tick(0, 0, 1)
    bench.clock.advance("3650d")
    tracemalloc.start()
    try:
        ran, peak = bench.tick(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert [run.scheduled_for for run in ran] == [bench.clock.now()]
    assert [run.missed for run in bench.runs("skipped")] == [timedelta(days=3650).total_seconds() - 1]
    assert peak < 10_000_000


def test_a_clock_that_is_set_back_an_hour(stored_bench):
    bench = stored_bench
    bench.add("0,30 * * * *", misfire="all")
    bench.tick(1, 30)
    bench.tick(0, 30)
    assert any("clock was set back" in problem for problem in bench.app.health().problems)
    bench.add("*/30 * * * *", misfire="all")
    bench.tick(1, 30)
    bench.tick(2)
    assert bench.calls == [0.5, 1, 1.5, 2]
    assert not any("clock" in problem for problem in bench.app.health().problems)


def test_a_job_that_is_deleted_from_the_code(deploy, clock):
    old, _ = deploy(kept=HOURLY, deleted=HOURLY)
    old.add_job("added", "work", HOURLY)
    clock.set(at(1))
    assert len(old.tick()) == 3
    clock.set(at(2))
    new, ran = deploy(kept=HOURLY)
    clock.set(at(3))
    assert sorted(run.job for run in ran + new.tick()) == ["added", "added", "kept", "kept"]
    assert (new.get_job("deleted").state, len(new.runs(job="deleted"))) == ("retired", 1)
    for call in (lambda: new.run_now("deleted"), lambda: new.backfill("deleted", at(), at(3))):
        with pytest.raises(Conflict, match="retired"):
            call()
    assert [(run.job, run.scheduled_for) for run in deploy(kept=HOURLY, deleted=HOURLY)[1]] == [("deleted", at(3))]


@pytest.mark.parametrize("database", ["mysql"])
def test_a_callers_old_snapshot_neither_doubles_a_timer_nor_leaves_one_behind(stored_bench, engine):
    bench = stored_bench
    bench.add()
    with engine.begin() as connection:
        connection.execute(text("SELECT count(*) FROM tocsin_jobs"))
        bench.tick(1)
        bench.add(args={"n": 1}, connection=connection)
    with engine.begin() as connection:
        connection.execute(text("SELECT count(*) FROM tocsin_jobs"))
        bench.tick(2)
        bench.app.remove_job("job", connection=connection)
    bench.tick(3)
    assert bench.calls == [1, 2]


@pytest.mark.parametrize("database", ["sqlite"])
@pytest.mark.parametrize("stats", ["7", '{"runs": "many"}'])
def test_json_of_the_wrong_shape_counts_as_damaged(stored_bench, engine, stats):
    stored_bench.add()
    with engine.begin() as connection:
        connection.execute(text("UPDATE tocsin_jobs SET stats = :stats, facts = '[]'"), {"stats": stats})
    stored_bench.tick(1)
    assert stored_bench.job.state == "active"
    assert stored_bench.app.stats("job").runs == 1
