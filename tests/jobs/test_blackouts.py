from datetime import date

import pytest

from tests.jobs.bench import at
from tocsin import BadInput, Every, Once, Window

NIGHT = Window("0 2 * * *", "3h")


def test_occurrences_inside_are_skipped_and_raise_no_alert(stored_bench):
    bench, alerts = stored_bench, []
    bench.app.task(lambda alert: alerts.append(alert), name="page")
    bench.add(blackout=[NIGHT], notify="page", succeed_within="10m")
    bench.tick(1)
    for hours in (2, 3, 4):
        assert bench.job.next_run_at == at(5)
        bench.tick(hours)
        bench.tick(hours, 30)
    bench.tick(5)
    assert bench.calls == [1, 5]
    assert bench.skips() == [(2, "blackout", 1), (3, "blackout", 1), (4, "blackout", 1)]
    assert alerts == [] and "job.overdue" not in bench.events


@pytest.mark.parametrize(
    ("misfire", "calls", "skips"),
    [
        ("latest", [7], [(1, "missed", 1), (2, "blackout", 3), (5, "missed", 2)]),
        ("skip", [], [(1, "missed", 1), (2, "blackout", 3), (5, "missed", 2), (7, "missed", 1)]),
        ("all", [1, 5, 6, 7], [(2, "blackout", 1), (3, "blackout", 1), (4, "blackout", 1)]),
    ],
)
def test_a_downtime_tells_a_blackout_from_what_was_missed(bench, misfire, calls, skips):
    bench.add(blackout=NIGHT, misfire=misfire)
    bench.tick(7, 30)
    assert (bench.calls, sorted(bench.skips())) == (calls, skips)


def test_a_downtime_within_a_window_misses_nothing(bench):
    bench.add(blackout=NIGHT)
    bench.tick(1)
    bench.tick(5)
    assert (bench.calls, bench.skips()) == ([1, 5], [(2, "blackout", 3)])


def test_a_new_window_withdraws_the_planned_run_and_its_removal_brings_it_back(bench):
    bench.add()
    assert bench.add(blackout=Window(at(1), "2h")).next_run_at == at(3)
    assert bench.add().next_run_at == at(1)


def test_windows_follow_the_jobs_zone(bench):
    bench.add(blackout=Window("0 10 * * *", "2h"), tz="Asia/Tokyo", lookahead="4h")
    assert bench.times("pending") == [3, 4]


def test_a_person_may_still_run_and_backfill(bench):
    bench.add(blackout=NIGHT)
    bench.tick(1)
    bench.tick(3)
    bench.app.run_now("job")
    bench.app.backfill("job", at(2), at(2))
    bench.tick()
    assert sorted(bench.calls) == [1, 2, 3]


def test_a_one_shot_and_a_delay(bench):
    bench.add(Once(at(2)), blackout=NIGHT)
    bench.add(Every("2h", after_finish=True), name="delay", blackout=NIGHT)
    for hours in (2, 4, 6):
        bench.tick(hours)
    assert (bench.calls, bench.job.state, bench.skips()) == ([6], "done", [(2, "blackout", 1)])


def test_a_job_that_is_always_blacked_out_is_never_overdue(bench):
    bench.add(blackout=Window("0 * * * *", "1h"))
    bench.tick(1)
    bench.tick(1, 30)
    assert (bench.calls, bench.job.state, bench.job.next_run_at) == ([], "active", None)
    assert "job.overdue" not in bench.events


def test_windows_as_values(bench):
    assert Window(date(2027, 12, 24), "3d") == Window("2027-12-24", 3 * 86_400)
    assert Window("Fri 22:00", "56h").describe() == "for 2 days 8 hours, starting at 22:00 on Friday"
    stored = bench.add(blackout=[{"start": "0 2 * * *", "duration": "3h"}]).policy["blackout"]
    assert stored == [{"start": {"cron": "0 2 * * *"}, "duration": "3h"}]
    for start, duration in [("5m", "1m"), ("H * * * *", "1m"), ("0 2 * * *", 0), (None, "1h")]:
        with pytest.raises(BadInput):
            Window(start, duration)
    with pytest.raises(BadInput, match="start and duration"):
        bench.add(blackout=["0 2 * * *", "3h"])
