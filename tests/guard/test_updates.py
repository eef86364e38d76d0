"""`preview`, `update_job` and `skip_next`, and the schedules that a caller may give."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from tests.guard.shorthand import HOURLY, after, listen, live, refusal, trail
from tocsin import Every, Refused
from tocsin.guard import tools

DAILY = {"days": "daily", "times": ["09:00"]}


def at(*times):
    return DAILY | {"times": [*times]}


@pytest.fixture
def approved(memory, hire):
    """A caller, and its daily job that a person has approved for ten days."""
    ada = hire(memory)
    return ada, memory.approve(ada.create_job("remind", DAILY, {"note": "pill"}).name, ttl="10d")


def test_an_update_keeps_the_name_the_history_and_the_approval(app, hire, clock):
    ada = hire(app)
    job = app.approve(ada.create_job("remind", DAILY).name, actor="ops", ttl="3d")
    (first,) = live(app, clock, 24, "1h")
    for _ in range(2):
        moved = ada.update_job(job.name, schedule=at("10:00"))
    assert (moved.name, moved.state, moved.expires_at) == (job.name, "active", job.expires_at)
    assert trail(app, job) == [("ada", "add"), ("ops", "approve"), ("ada", "update")]
    assert ada.skip_next(job.name).scheduled_for == first.scheduled_for + timedelta(hours=25)
    assert [run.scheduled_for - first.scheduled_for for run in live(app, clock, 12, "6h")] == [timedelta(hours=49)]
    assert [run.state for run in ada.runs(job.name)] == ["succeeded", "cancelled", "succeeded"]


@pytest.mark.parametrize(
    "change", [{"args": {"note": "other"}}, {"schedule": at("09:00", "21:00")}, {"schedule": {"every": "20h"}}]
)
def test_asking_for_more_stops_the_job_until_it_is_approved_again(memory, approved, clock, change):
    (ada, job), heard = approved, listen(memory)
    assert ada.update_job(job.name, **change).state == "pending_approval"
    assert "job.pending_approval" in heard
    assert live(memory, clock, 3, "12h") == []
    memory.approve(job.name)
    assert live(memory, clock, 1, "1d")


def test_a_run_that_is_due_does_not_start_with_arguments_that_were_not_approved(memory, approved, clock):
    ada, job = approved
    clock.set("2027-01-04T09:00:01Z")
    memory.run_now(job.name)
    ada.update_job(job.name, args={"note": "other"})
    assert live(memory, clock, 2, "1m") == []


def test_an_end_moves_earlier_freely_and_later_with_approval(approved):
    ada, job = approved
    assert ada.update_job(job.name, ends_at="2027-01-06").state == "active"
    assert ada.update_job(job.name, starts_at="2027-01-07", ends_at="2027-01-07").state == "pending_approval"


def test_a_one_shot_is_approved_until_its_time(memory, hire, clock):
    ada = hire(memory)
    name = memory.approve(ada.create_job("remind", {"in": "9d"}).name).name
    assert ada.update_job(name, schedule={"in": "8d"}).state == "active"
    assert ada.update_job(name, schedule={"in": "9d"}).state == "pending_approval"
    assert ada.update_job(name, schedule={"in": "1h"}).state == "active"
    assert refusal(ada.update_job, name, schedule=HOURLY).code == "needs_approval"
    assert len(live(memory, clock, 1, "1h")) == 1
    assert refusal(ada.update_job, name, schedule={"in": "1h"}).code == "in_the_past"


def test_a_waiting_request_cannot_grow_behind_the_back_of_its_reader(memory, hire):
    ada = hire(memory)
    job = ada.create_job("remind", DAILY)
    for change in ({"args": {"note": "other"}}, {"schedule": HOURLY}, {"schedule": HOURLY, "ends_at": "2027-02-01"}):
        assert refusal(ada.update_job, job.name, **change).code == "needs_approval"
    moved = ada.update_job(job.name, schedule=at("10:00"))
    assert (moved.state, moved.expires_at) == ("pending_approval", job.expires_at)


def test_an_approval_with_no_end_is_not_spent_early_nor_beyond_what_is_compared(memory, hire, clock):
    ada = hire(memory, ttl=None)
    names = [memory.approve(ada.create_job("remind", DAILY).name).name for _ in range(2)]
    assert ada.update_job(names[0], schedule=HOURLY, ends_at="2027-02-01").state == "pending_approval"
    late = ada.update_job(names[1], schedule=HOURLY, starts_at="2040-01-01")
    assert (late.expires_at, late.next_run_at) == (clock.now() + timedelta(weeks=520), None)


def test_a_union_of_equal_members_is_not_approved_for_twice_its_runs(memory, hire):
    ada, often = hire(memory, ttl="30d"), {"cron": "*/10 * * * *"}
    name = memory.approve(ada.create_job("remind", {"any_of": [often] * 5}).name).name
    assert ada.update_job(name, schedule={"cron": "*/5 * * * *"}).state == "pending_approval"


def test_an_update_brings_no_run_within_min_period_of_the_last(memory, hire, clock):
    ada = hire(memory, beyond="allow", max_jobs=1)
    name = ada.create_job("remind", HOURLY).name
    assert live(memory, clock, 1, "1h")
    refused = refusal(ada.update_job, name, schedule={"in": "1m"})
    assert refused.code == "too_frequent"
    assert after(clock, minutes=5)["at"] in refused.message

    ada.remove_job(name)
    name = ada.create_job("remind", {"in": "1h"}).name
    assert refusal(ada.update_job, name, schedule={"in": "1m"}).code == "too_frequent"
    assert ada.update_job(name, schedule={"in": "5m"}).state == "active"


def test_updates_and_skips_count_as_churn(memory, hire):
    ada = hire(memory, beyond="allow", max_churn=2)
    name = ada.create_job("remind", HOURLY).name
    ada.update_job(name, args={"note": "a"})
    ada.skip_next(name)
    assert (
        refusal(ada.skip_next, name).code == refusal(ada.update_job, name, args={"note": "b"}).code == "quota_exceeded"
    )


def test_what_an_operator_did_stands(memory, approved, clock):
    ada, job = approved
    memory.update_job(job.name, schedule=Every("2d"), until="1h")
    assert refusal(ada.update_job, job.name, schedule=at("10:00")).code == "needs_approval"
    memory.pause(job.name)
    clock.advance("2h")
    assert ada.update_job(job.name, schedule=at("10:00")).state == "paused"


def test_a_paused_job_skips_its_next_occurrence_too(memory, approved, clock):
    ada, job = approved
    ada.pause(job.name)
    assert [ada.skip_next(job.name).scheduled_for.day for _ in range(2)] == [4, 5]
    ada.resume(job.name)
    assert [run.scheduled_for.day for run in live(memory, clock, 6, "12h")] == [6]


def test_updates_at_once_keep_to_max_pending(app, hire):
    ada = hire(app, max_pending=1)
    names = [ada.create_job("remind", {"in": "1h"}).name for _ in range(4)]

    def ask(name):
        try:
            return ada.update_job(name, schedule=HOURLY).state
        except Refused as refused:
            return refused.code

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(ask, names)) == ["pending_approval", *["quota_exceeded"] * 3]


def test_a_preview_stores_nothing_and_tells_what_creating_would(memory, hire, clock):
    ada = hire(memory, max_jobs=1)
    seen = ada.preview(DAILY, starts_at="2027-01-05", ends_at="2027-01-06")
    assert ([time.day for time in seen.next_times], seen.needs_approval, seen.warnings) == ([5, 6], True, [])
    assert (ada.jobs(), memory.audit()) == ([], [])
    assert ada.preview({"in": "0s"}).next_times == [clock.now()]
    ada.create_job("remind", DAILY)
    assert "max_jobs" in ada.preview(DAILY).warnings[0]


@pytest.mark.parametrize(("zone", "meant"), [("EST", "America/New_York"), ("gmt", "London"), ("Etc/GMT+5", "behind")])
def test_a_zone_that_is_likely_not_meant_gets_a_warning(memory, hire, zone, meant):
    (warning,) = hire(memory).create_job("remind", {"at": "2027-07-04T09:00", "tz": zone}).warnings
    assert meant in warning


@pytest.mark.parametrize(
    ("schedule", "code", "words"),
    [
        ({"in": "-5m"}, "bad_schedule", "-5m"),
        ({"in": "99999999d"}, "bad_schedule", "99999999d"),
        ({"in": "5m", "times": ["09:00"]}, "bad_schedule", "exactly one"),
        ({"days": [1, 15], "times": ["09:00"]}, "bad_schedule", "ambiguous"),
        ({"days": "mon"}, "bad_schedule", "times"),
        (at("09:00", "09:01"), "too_frequent", "1 minute apart"),
        (at("23:59", "00:01"), "too_frequent", "2 minutes apart"),
        (at(*["09:00"] * 101), "too_large", "at most 100"),
        ({"days": {"business_days": {"country": "FR", "nth": 23}}, "times": "09:00"}, "bad_schedule", "1 to 10"),
        ({"any_of": [DAILY, at("09:02")]}, "too_frequent", "2 minutes apart"),
        ({"any_of": [DAILY, HOURLY]}, "too_frequent", "a job for each part"),
        ({"any_of": [DAILY] * 6}, "bad_schedule", "1 to 5"),
        ({"any_of": [{"any_of": [DAILY]}]}, "bad_schedule", "any_of"),
        ({"any_of": [HOURLY | {"after_finish": True}]}, "bad_schedule", "after_finish"),
        ({"any_of": [{"rrule": "FREQ=DAILY"}] * 2}, "bad_schedule", "one rrule"),
        ({"rrule": "FREQ=WEEKLY;INTERVAL=2"}, "bad_schedule", "start="),
        ({"rrule": "FREQ=DAILY;COUNT=2", "start": "2020-01-01T09:00"}, "in_the_past", "in the past"),
        ({"rrule": "FREQ=SECONDLY;INTERVAL=86399"}, "bad_schedule", "seconds"),
        ({"rrule": "FREQ=DAILY;COUNT=30000"}, "bad_schedule", "ends_at"),
        ({"rrule": "FREQ=DAILY;UNTIL=21990101"}, "bad_schedule", "20 years"),
        ({"rrule": "FREQ=DAILY\nRDATE:21900101"}, "bad_schedule", "RDATE"),
        ({"rrule": "FREQ=MINUTELY;INTERVAL=1441;BYHOUR=3"}, "bad_schedule", "divide a day"),
        ({"rrule": "FREQ=HOURLY;BYMONTHDAY=30;BYMONTH=2"}, "bad_schedule", "FREQ=DAILY"),
        ({"rrule": "FREQ=DAILY;" + " " * 500}, "too_large", "500"),
    ],
)
def test_a_schedule_is_refused_alike_by_each_verb(approved, schedule, code, words):
    ada, job = approved
    for refused in (
        refusal(ada.preview, schedule),
        refusal(ada.create_job, "remind", schedule),
        refusal(ada.update_job, job.name, schedule=schedule),
    ):
        assert (refused.code, words in refused.message) == (code, True), refused.message
    assert ada.jobs() == [job]


def test_skipping_a_day_leaves_the_others(app, hire, clock):
    ada = hire(app, beyond="allow", ttl=None)
    name = ada.create_job("remind", at("00:00", "23:50") | {"tz": "Asia/Tokyo"}).name
    assert [ada.skip_next(name, on="2027-01-06").scheduled_for.day for _ in range(2)] == [5, 6]
    for day in "2027-01-06", "2027-01-01":
        assert refusal(ada.skip_next, name, on=day).code == "not_found"
    for day in "tomorrow", "2027-02-30", "0001-01-01", "2027-01-07T00:00", 7:
        assert refusal(ada.skip_next, name, on=day).code == "bad_args"
    days = [(run.scheduled_for + timedelta(hours=9)).day for run in live(app, clock, 16, "6h")]
    assert sorted(set(days)) == [5, 7, 8]


def test_an_update_that_undoes_a_skip_says_so(approved):
    ada, job = approved
    ada.skip_next(job.name, on="2027-01-05")
    assert ada.update_job(job.name, args={"note": "pill"}).warnings == []
    (warning,) = ada.update_job(job.name, schedule=at("10:00")).warnings
    assert "2027-01-05 was skipped" in warning


def test_the_advice_on_a_quartz_expression_can_be_followed(memory, hire):
    ada, schedule = hire(memory), {"cron": "0 0 12 ? * 2-6"}
    assert 'dialect="quartz"' in ada.preview(schedule).warnings[0]
    assert "Monday to Friday" in ada.preview(schedule | {"dialect": "quartz"}).description
    assert refusal(ada.preview, {"cron": "0 * * ? * 2", "dialect": "quartz"}).code == "too_frequent"


def test_a_model_is_told_the_end_that_comes_first(memory, hire):
    ada = hire(memory)
    for ttl, end in ("30d", "2027-01-08T23:59:59"), ("2d", "2027-01-06T"):
        job = memory.approve(ada.create_job("remind", DAILY, ends_at="2027-01-08").name, ttl=ttl)
        assert f"It ends at {end}" in tools.call(ada, "get_job", {"name": job.name})["summary"]
    assert tools.call(ada, "skip_next", {"name": job.name, "on": "2027-01-05"})["skipped"].startswith("2027-01-05")
