import json
import pickle
from datetime import datetime, timedelta

import pytest

import tocsin
from tocsin import BadSchedule, Cron, Every, Once, Timetable, business_days, days_of_month, days_of_week, every_day
from tocsin.schedules import as_schedule, from_spec, shortest_gap, to_spec, traits

SPECS = [
    (Cron(" 30\t2 * *  mon "), {"cron": "30 2 * * MON"}),
    (Cron("@Daily", tz="asia/tokyo"), {"cron": "@daily", "tz": "Asia/Tokyo"}),
    (Cron("@daily"), {"cron": "@daily"}),
    (Every(300), {"every": "5m"}),
    (Every("5m", after_finish=True), {"every": "5m", "after_finish": True}),
    (Every("5m", "2027-01-05T09:00:00.25+01:00"), {"every": "5m", "anchor": "2027-01-05T08:00:00.250000+00:00"}),
    (Once("2027-01-05 09:00"), {"at": "2027-01-05T09:00:00"}),
    (Once("2027-01-05T09:00Z"), {"at": "2027-01-05T09:00:00+00:00"}),
    (Once("2027-01-05", tz="Asia/Tokyo"), {"at": "2027-01-05T00:00:00", "tz": "Asia/Tokyo"}),
    (Timetable(every_day(), ["17:30:05", "9:00"]), {"days": {"every_day": True}, "times": ["09:00", "17:30:05"]}),
    (Timetable(days_of_week("sat-sun"), "9:00"), {"days": {"days_of_week": [0, 6]}, "times": ["09:00"]}),
    (Timetable(days_of_month(1, -1), "9:00"), {"days": {"days_of_month": [-1, 1]}, "times": ["09:00"]}),
    (Timetable(business_days(), "9:00"), {"days": {"business_days": {}}, "times": ["09:00"]}),
    (
        Timetable(business_days("us", -1), "9:00"),
        {"days": {"business_days": {"country": "US", "nth": -1}}, "times": ["09:00"]},
    ),
]


@pytest.mark.parametrize(("schedule", "spec"), SPECS)
def test_a_schedule_is_a_value_that_survives_each_form(schedule, spec):
    assert json.loads(json.dumps(to_spec(schedule))) == spec
    assert traits(schedule).is_storable
    for twin in (from_spec(spec), pickle.loads(pickle.dumps(schedule)), eval(repr(schedule), dict(vars(tocsin)))):
        assert twin == schedule and hash(twin) == hash(schedule)
        assert twin.next_after("2026-01-01") == schedule.next_after("2026-01-01")
    assert sum(schedule == other for other, _ in SPECS) == 1
    with pytest.raises(AttributeError):
        schedule.tz = "UTC"


def test_a_callable_is_stored_by_name_only():
    def payday(day):
        return day.day == 25

    table = Timetable(payday, ["09:00"])
    placeholder = from_spec(to_spec(table))
    assert to_spec(table) == to_spec(placeholder) == {"days": {"callable": "payday"}, "times": ["09:00"]}
    assert table.describe() == placeholder.describe() == "at 09:00 on days chosen by payday"
    assert not traits(table).is_storable and not traits(placeholder).is_storable
    with pytest.raises(BadSchedule, match="payday"):
        placeholder.next_after("2025-01-01")


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("* * * * *", "give an object"),
        ({}, "exactly one"),
        ({"cron": "@daily", "every": "5m"}, "exactly one"),
        ({"corn": "@daily"}, "did you mean 'cron'"),
        ({"cron": "@daily", "anchor": "2025-01-01"}, "unknown schedule key 'anchor'"),
        ({"cron": ["@daily"]}, "give text"),
        ({"cron": "@daily", "tz": ""}, "time zone"),
        ({"every": None}, "bad period"),
        ({"every": "5m", "after_finish": 1}, "true or false"),
        ({"at": 1736510400}, "bad instant"),
        ({"days": {"every_day": True}}, "bad times"),
        ({"days": {"every_day": 1}, "times": ["09:00"]}, "bad days"),
        ({"days": {"every_day": True, "days_of_week": [1]}, "times": ["09:00"]}, "bad days"),
        ({"days": {"days_of_month": [[1]]}, "times": ["09:00"]}, "bad day of month"),
        ({"days": {"business_days": {"land": "FR"}}, "times": ["09:00"]}, "bad days"),
    ],
)
def test_bad_specs(spec, cause):
    with pytest.raises(BadSchedule, match=cause):
        from_spec(spec)


def test_text_is_cron_and_a_schedule_is_itself():
    every = Every("5m")
    assert as_schedule("@hourly") == Cron("@hourly")
    assert as_schedule(every) is every


@pytest.mark.parametrize(
    ("value", "advice"),
    [
        ("5m", 'Every("5m")'),
        ("every 5 minutes", 'Every("5m")'),
        (timedelta(minutes=5), 'Every("5m")'),
        (datetime(2027, 1, 5), 'Once("2027-01-05T00:00:00")'),
        ("61 * * * *", "minute 61"),
        (None, "give a cron expression"),
    ],
)
def test_anything_else_gets_advice(value, advice):
    with pytest.raises(BadSchedule) as refusal:
        as_schedule(value)
    assert advice in str(refusal.value)


@pytest.mark.parametrize(
    ("schedule", "gap"),
    [
        (Once("2027-01-05"), None),
        (Every("5m"), timedelta(minutes=5)),
        (Cron("0,1,30 9 * * *"), timedelta(minutes=1)),
        (Cron("*/25 * * * *"), timedelta(minutes=10)),
        (Cron("*/25 9 * * *"), timedelta(minutes=25)),
        (Cron("0,50 * * * * *"), timedelta(seconds=10)),
        (Cron("0,50 0 * * * *"), timedelta(seconds=50)),
        (Cron("0,59 0,23 * * *"), timedelta(minutes=1)),
        (Cron("0,59 0,23 * * MON"), timedelta(minutes=59)),
        (Cron("0 0,23 1,L * *"), timedelta(hours=1)),
        (Cron("0 0,23 1,31 2,4 *"), timedelta(hours=23)),
        (Cron("30 2 * * *", tz="Europe/Paris"), timedelta(days=1)),
        (Cron("@monthly"), timedelta(days=28)),
        (Cron("0 0 29 2 *"), timedelta(days=1461)),
        (Timetable(days_of_week("mon,wed"), "09:00"), timedelta(days=2)),
        (Timetable(business_days(), ["00:01", "23:59"]), timedelta(minutes=2)),
    ],
)
def test_shortest_gap(schedule, gap):
    assert shortest_gap(schedule) == gap
