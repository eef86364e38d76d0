"""Other schedulers' schedules mean here what they mean to their owners."""

import os
import random
import re
import shutil
import subprocess
from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise

import pytest
from celery import Celery
from celery.schedules import crontab, schedule

from tocsin import BadSchedule, Cron, Every, OnCalendar, Once, Timetable, business_days
from tocsin.schedules import clock_change_note, for_job, from_celery, from_spec, shortest_gap, to_spec, warnings_of

START = datetime(2027, 1, 1, tzinfo=UTC)


def upcoming(schedule, count=100):
    return list(islice(schedule.between(START, "2199-01-01"), count))


@pytest.mark.parametrize(
    ("text", "dialect", "plain"),
    [
        ("0 0 12 ? * 2-6", "quartz", "0 12 * * MON-FRI"),
        ("0 15 10 ? * 6L", "Quartz", "15 10 * * FRIL"),
        ("0 15 10 ? * 6#3 2027-2028", "quartz", "0 15 10 * * FRI#3 2027,2028"),
        ("0 0 0 ? * L", "quartz", "0 0 * * SAT"),
        ("0 0 0 ? * 2/2", "quartz", "0 0 * * MON,WED,FRI"),
        ("0 0 0 ? * 7-2", "quartz", "0 0 * * SAT,SUN,MON"),
        ("0 0 0 ? * 1,wed", "quartz", "0 0 * * SUN,WED"),
        ("0 /20 14 L-2 * ? *", "quartz", "0,20,40 14 L-2 * *"),
        ("0/15 * * * ? *", "aws", "*/15 * * * *"),
        ("cron(0 18 ? * 2-6 *)", None, "0 18 * * MON-FRI"),
        ("cron(0 8 1W * ? 2028)", None, "0 0 8 1W * * 2028"),
    ],
)
def test_quartz_and_aws(text, dialect, plain):
    cron = Cron(text, dialect=dialect)
    assert upcoming(cron) == upcoming(Cron(plain)) != []
    assert cron.describe() == Cron(plain).describe()
    assert from_spec(to_spec(cron)) == cron == eval(repr(cron))
    assert warnings_of(cron) == []


def test_the_other_forms_of_aws():
    assert Cron("rate(5 minutes)") == from_spec({"cron": "rate(5 minutes)"}) == Every("5m")
    assert Cron("at(2027-01-05T09:00:00)", tz="Asia/Tokyo") == Once("2027-01-05T09:00", tz="Asia/Tokyo")


def test_a_quartz_weekday_keeps_its_meaning_and_gets_a_warning():
    [warning] = warnings_of(Cron("0 0 12 ? * 2-6"))
    assert "Tuesday to Saturday" in warning and 'dialect="quartz"' in warning
    for clear in ("0 0 12 ? * MON#2", "0 12 * * 2-6", "0 0 12 ? * 0-4", "0 0 12 1 * ?", "0 0 12 ? * */2"):
        assert warnings_of(Cron(clear)) == []


@pytest.mark.parametrize(
    ("text", "dialect", "cause"),
    [
        ("0 12 * * ? *", None, 'AWS\'s: give dialect="aws"'),
        ("0 0 12 ? * L", None, 'Quartz\'s: give dialect="quartz"'),
        ("Mon..Fri 09:00", None, "systemd's"),
        ("FREQ=DAILY", None, "RFC 5545"),
        ("0 0 12 ? * 0", "quartz", "outside 1-7"),
        ("0 0 12 1 * 2", "quartz", "'\\?' for the other"),
        ("0 12 * * *", "aws", "six fields"),
        ("0 12 * * *", "quarts", "did you mean 'quartz'"),
        ("0 0 0 29 2 * 2027", None, "never fires"),
        ("0 0 0 * * * 2030-2027", None, "end before they start"),
        ("H/61 * * * *", None, "a step that fits"),
    ],
)
def test_refusals(text, dialect, cause):
    with pytest.raises(BadSchedule, match=cause):
        Cron(text, dialect=dialect)


def test_years_may_be_far_apart():
    cron = Cron("0 0 0 1 1 * 2028,2150")
    assert [at.year for at in upcoming(cron)] == [2028, 2150]
    assert cron.next_after("2028-06-01").year == 2150 and cron.previous_before("2149-01-01").year == 2028
    assert cron.next_after("2150-06-01") is None


def test_a_zone_before_the_fields():
    assert (
        Cron("CRON_TZ=asia/tokyo 0 9 * * *") == Cron("TZ=Asia/Tokyo\t0 9 * * *") == Cron("0 9 * * *", tz="Asia/Tokyo")
    )
    with pytest.raises(BadSchedule, match="keep one"):
        Cron("TZ=Asia/Tokyo 0 9 * * *", tz="UTC")


def test_h_is_drawn_from_the_name():
    drawn = [for_job(Cron("H/20 H(1-3) H * THU"), f"job {n}").expression.split() for n in range(300)]
    assert {fields[0] for fields in drawn} == {f"{minute}-59/20" for minute in range(20)}
    assert {fields[1] for fields in drawn} == {"1", "2", "3"}
    assert {int(fields[2]) for fields in drawn} == set(range(1, 29))
    assert for_job(Cron("H H * * *"), "backup") == Cron("19 18 * * *")  # a change would move every such job


@pytest.mark.parametrize(
    "text", ["H * * * *", "0,H * * * *", "H/25 * * * *", "0 0 H 2,3 *", "0 H/7 * * H", "0 0 H/9 * *"]
)
def test_no_draw_comes_closer_than_the_shortest_gap(text):
    assert shortest_gap(Cron(text)) <= min(shortest_gap(for_job(Cron(text), str(n))) for n in range(40))
    assert shortest_gap(Cron("H H * * *")) == timedelta(days=1)


def random_event(rng):
    def field(low, high, star=0.3):
        a, b = sorted(rng.choices(range(low, high + 1), k=2))
        forms = [f"{a}", f"{a:02},{b}", f"{a}..{b}", f"{a}/{rng.randint(1, 9)}", f"{a}..{b}/{rng.randint(1, 4)}"]
        return "*" if rng.random() < star else rng.choice(forms)

    weekdays = rng.choice(["", "", "Mon", "sat,Sunday", "Tue..Thu", "Mon-Wed,Fri"])
    day = rng.choice([f"-{field(1, 31)}", f"~{field(1, 28, 0)}"])
    date = rng.choice(["", f"{field(1, 12)}{day}", f"{field(2027, 2040, 0.6)}-{field(1, 12)}{day}"])
    clock = f"{field(0, 23)}:{field(0, 59, 0.1)}" + rng.choice(["", f":{field(0, 59, 0.1)}"])
    return f"{weekdays} {date} {clock}".strip()


def by_systemd(event):
    """Its next times, or None if it refuses the event."""
    command = ["systemd-analyze", "calendar", "--iterations=100", "--base-time=2027-01-01 00:00:00 UTC", event]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"TZ": "UTC", "LC_ALL": "C"})
    found = re.findall(r"(?:elapse|#\d+): \w+ (\S+ \S+) UTC", done.stdout)
    return None if done.returncode else [datetime.fromisoformat(f"{text}Z") for text in found]


EVENTS = [
    *("minutely", "hourly", "Daily", "weekly", "monthly", "quarterly", "semiannually", "yearly", "Mon", "12-24"),
    *("Mon *-05~07/1", "*-02~03", "*-*~1..7/4", "*:5..5/2", "27-03-05 05:40:23.000", "09:00 Asia/Tokyo", "daily UTC"),
]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd-analyze is not installed")
def test_calendar_events_agree_with_systemd():
    rng = random.Random(1)
    answers = {event: by_systemd(event) for event in EVENTS + [random_event(rng) for _ in range(40)]}
    assert sum(map(bool, answers.values())) > 40
    for event, expected in answers.items():
        if expected:
            assert upcoming(OnCalendar(event)) == expected, event


def test_a_calendar_event_as_it_is_pasted():
    event = OnCalendar(" OnCalendar=Mon..Fri  *-*-* 09:00 europe/paris\r\n")
    assert to_spec(event) == {"calendar": "Mon..Fri *-*-* 09:00", "tz": "Europe/Paris"}
    assert event.describe() == "at 09:00 on Monday to Friday (Europe/Paris)"
    for text, cause in [
        ("*-02-30", "never fires"),
        ("25:00", "bad hour"),
        ("daily\nweekly", "AnyOf"),
        ("1:1:1.5", "fract"),
    ]:
        with pytest.raises(BadSchedule, match=cause):
            OnCalendar(text)


def by_celery(fields, zone):
    app, now = Celery(set_as_current=False), START
    app.conf.timezone = zone
    entry = crontab(**fields, app=app, nowfun=lambda: now.astimezone(app.timezone))  # as beat gives it
    return [now := now + entry.remaining_estimate(entry.now()) for _ in range(100)]


@pytest.mark.parametrize(
    "fields",
    [
        {"hour": 7},
        {"minute": "*/25", "hour": "22-2"},
        {"minute": 0, "hour": 7, "day_of_week": "fri-mon"},
        {"minute": 0, "hour": 7, "day_of_month": "1-7", "day_of_week": "mon"},
        {"minute": [5, 6], "hour": "*/9", "day_of_month": "*/2", "day_of_week": "*/3", "month_of_year": "2,11"},
        {"minute": 0, "hour": 0, "day_of_month": 31},
    ],
    ids=str,
)
@pytest.mark.parametrize("zone", ["UTC", "Asia/Kolkata"])
def test_crontabs_agree_with_celery(fields, zone):
    assert upcoming(from_celery(crontab(**fields), zone)) == by_celery(fields, zone)


def test_celerys_intervals():
    assert from_celery(30.0) == from_celery(timedelta(seconds=30)) == from_celery(schedule(30)) == Every("30s")
    rounded = upcoming(from_celery(schedule(timedelta(hours=1), relative=True), "Asia/Kolkata"), 3)
    assert {at.minute for at in rounded} == {30} and {b - a for a, b in pairwise(rounded)} == {timedelta(hours=1)}

    class Moody(crontab):
        def is_due(self, last_run_at):
            return False, 60

    with pytest.raises(BadSchedule, match="no counterpart"):
        from_celery(Moody())


@pytest.mark.parametrize(("country", "part"), [("GB", "SCT"), ("AU", "NSW"), ("CA", "QC"), ("DE", "BY")])
def test_a_country_whose_parts_differ_gets_a_warning(country, part):
    [warning] = warnings_of(Timetable(business_days(country), "09:00"))
    assert part in warning
    assert warnings_of(Timetable(business_days(f"{country}-{part}"), "09:00")) == []
    assert warnings_of(Timetable(business_days("NL"), "09:00")) == []


@pytest.mark.parametrize("country", ["US", "FR", "IT"])
def test_a_holiday_of_a_few_parts_gets_no_warning(country):
    assert warnings_of(Timetable(business_days(country), "09:00")) == []


def test_subdivisions_by_name():
    assert repr(business_days("de-augsburg")) == "business_days(country='DE-Augsburg')"
    peace_festival = datetime(2028, 8, 8).date()
    assert business_days("DE-BY")(peace_festival) and not business_days("DE-Augsburg")(peace_festival)
    assert not business_days("ES-Barcelona")(datetime(2026, 9, 24).date())
    assert business_days("US-New York") == business_days("US-NY")
    with pytest.raises(BadSchedule, match="GB has ENG"):
        business_days("GB-London")


def test_an_old_clock_change_is_not_marked():
    cron = Cron("30 2 13-15 3 *", tz="America/New_York")
    notes = [clock_change_note(cron, at) for at in upcoming(cron, 3)]
    assert notes == [None, "stands for 02:30, which the clocks skip", None]
