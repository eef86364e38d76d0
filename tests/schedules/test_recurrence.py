"""Recurrence against the meanings that RFC 5545 documents, and against dateutil's walk from the start."""

import random
from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise
from zoneinfo import ZoneInfo

import pytest
from dateutil.rrule import rrulestr

from tocsin import BadSchedule, Recurrence
from tocsin.schedules import count_between, from_spec, rrule_pattern, shortest_gap, to_spec

PARIS = "Europe/Paris"


def local(schedule, count=20, form="%Y-%m-%d %H:%M"):
    found = islice(schedule.between("1990-01-01", "2100-01-01"), count)
    return [at.astimezone(ZoneInfo(schedule.tz or "UTC")).strftime(form) for at in found]


@pytest.mark.parametrize(
    ("rule", "start", "days"),
    [
        ("FREQ=DAILY;INTERVAL=10;COUNT=3", "2027-01-25", "01-25 02-04 02-14"),
        ("FREQ=MONTHLY;COUNT=3", "2027-01-31", "01-31 03-31 05-31"),  # a date that does not exist is not counted
        ("FREQ=MONTHLY;BYDAY=-2MO;COUNT=2", "2027-01-01", "01-18 02-15"),
        ("FREQ=MONTHLY;BYDAY=MO,TU,WE,TH,FR;BYSETPOS=-1;COUNT=3", "2027-01-01", "01-29 02-26 03-31"),
        ("FREQ=MONTHLY;BYDAY=1MO,FR;COUNT=4", "2027-01-01", "01-01 01-04 01-08 01-15"),
        ("FREQ=MONTHLY;BYDAY=FR;BYMONTHDAY=13;COUNT=2", "2026-01-01", "02-13 03-13"),
        ("FREQ=WEEKLY;INTERVAL=2;COUNT=4;BYDAY=TU,SU;WKST=MO", "2027-01-05", "01-05 01-10 01-19 01-24"),
        ("FREQ=WEEKLY;INTERVAL=2;COUNT=4;BYDAY=TU,SU;WKST=SU", "2027-01-05", "01-05 01-17 01-19 01-31"),
        ("FREQ=YEARLY;BYWEEKNO=1;BYDAY=MO;COUNT=2", "2029-01-01", "01-01 12-31"),
        ("FREQ=YEARLY;BYWEEKNO=2;COUNT=1", "2027-01-06", "01-13"),  # the weekday is the start's
        ("FREQ=YEARLY;BYYEARDAY=60,-1;COUNT=3", "2027-01-01", "03-01 12-31 02-29"),
        ("FREQ=DAILY;UNTIL=20270103", "2027-01-01T09:00", "01-01 01-02 01-03"),
        ("FREQ=DAILY;UNTIL=20270103T080000Z", "2027-01-01T09:00", "01-01 01-02 01-03"),
        ("FREQ=DAILY;UNTIL=20270103T075959Z", "2027-01-01T09:00", "01-01 01-02"),
        ("FREQ=DAILY;COUNT=3\nEXDATE:20270102T080000Z", "2027-01-01T09:00", "01-01 01-03"),
        ("FREQ=DAILY;COUNT=3\nEXDATE;VALUE=DATE:20270101\nRDATE:20261224,20270103", "2027-01-01", "12-24 01-02 01-03"),
    ],
)
def test_documented_meanings(rule, start, days):
    schedule = Recurrence(rule, start, tz=PARIS)
    assert local(schedule, form="%m-%d") == days.split()
    assert count_between(schedule, "2020-01-01", "2040-01-01") == len(days.split())
    assert from_spec(to_spec(schedule)) == schedule == eval(repr(schedule))


def test_every_other_tuesday_keeps_its_time_when_the_clocks_change():
    schedule = Recurrence("FREQ=WEEKLY;INTERVAL=2;BYDAY=TU", start="2027-03-16T16:00", tz=PARIS)
    assert local(schedule, 3) == ["2027-03-16 16:00", "2027-03-30 16:00", "2027-04-13 16:00"]
    assert schedule.describe() == "every 2 weeks on Tuesday at 16:00, from 16 March 2027 (Europe/Paris)"
    assert shortest_gap(schedule) == timedelta(weeks=2)


LINES = ["DTSTART;TZID=Europe/Paris:20270105T090000", "RRULE:FREQ=WEEKLY;BYDAY=TU", "EXDATE:20270112T090000"]
EVENT = [
    *("BEGIN:VCALENDAR", "BEGIN:VTIMEZONE", "DTSTART:19700329T020000", "RRULE:FREQ=YEARLY", "END:VTIMEZONE"),
    *("BEGIN:VEVENT", "SUMMARY:Café", " RRULE:is part of the summary", *LINES, "END:VEVENT", "END:VCALENDAR"),
]


@pytest.mark.parametrize(
    "text",
    [
        "\r\n".join(LINES) + "\r\n",
        "\ufeff" + "\n\n".join(reversed(LINES)).lower(),
        "\n    " + "\n    ".join(LINES) + "\n",
        " ".join(LINES),
        "\n".join(LINES).replace("BYDAY", "BY\r\n DAY").replace("EXDATE", "EXDATE;TZID=Europe/Paris"),
        "\r\n".join(EVENT),
    ],
)
def test_a_rule_is_read_as_it_is_pasted(text):
    assert Recurrence(text) == Recurrence("FREQ=WEEKLY;BYDAY=TU\nEXDATE:20270112T090000", "2027-01-05T09:00", tz=PARIS)


def test_a_start_brings_its_zone():
    start = datetime(2027, 1, 5, 9, tzinfo=ZoneInfo(PARIS))
    assert Recurrence("FREQ=DAILY", start) == Recurrence("FREQ=DAILY", "2027-01-05T08:00Z", tz=PARIS)
    assert Recurrence("DTSTART:20270105T090000Z\nRRULE:FREQ=DAILY").tz == "UTC"
    assert Recurrence("FREQ=WEEKLY;BYDAY=TU;BYHOUR=9").next_after("2027-01-01") == datetime(2027, 1, 5, 9, tzinfo=UTC)


@pytest.mark.parametrize(
    ("rule", "start", "cause"),
    [
        ("FREQ=SECONDLY;BYMONTH=2;BYMONTHDAY=30", "2027-01-01", "never fires"),
        ("FREQ=SECONDLY;INTERVAL=2;BYSECOND=1", "2027-01-01", "never fires"),
        ("FREQ=DAILY;INTERVAL=7;BYDAY=MO;COUNT=5", "2027-01-01", "never fires"),
        ("FREQ=MINUTELY;BYSETPOS=2", "2027-01-01", "never fires"),
        ("FREQ=DAILY;UNTIL=20260101", "2027-01-01", "never fires"),
        ("FREQ=YEARLY;COUNT=500", "2027-01-01", "not reached within 100 years"),
        ("FREQ=WEEKLY;INTERVAL=2;BYDAY=TU", None, "counts from its start"),
        ("FREQ=MONTHLY", None, "counts from its start"),
        ("FREQ=DAILY", "2027-01-05T09:00+01:00", "give tz"),
        ("FREQ=DAILY;INTERVAL=0", "2027-01-01", "bad INTERVAL '0'"),
        ("FREQ=DAILY;BYHOURS=9", None, "did you mean 'byhour'"),
        ("FREQ=WEEKLY;BYDAY=2TU", None, "needs FREQ=MONTHLY"),
        ("FREQ=DAILY;COUNT=2;UNTIL=20280101", "2027-01-01", "not both"),
        ("RRULE:FREQ=DAILY\nRRULE:FREQ=HOURLY", None, "AnyOf"),
        ("RRULE:FREQ=DAILY\nEXRULE:FREQ=WEEKLY", None, "'EXRULE' is not supported"),
        ("DTSTART:20270101T000000\nRRULE:FREQ=DAILY", "2027-01-01", "not both"),
        ("FREQ=DAILY;" * 1000, None, "longer than 10,000"),
    ],
)
def test_refusals(rule, start, cause):
    with pytest.raises(BadSchedule, match=cause):
        Recurrence(rule, start)


def test_an_answer_looks_at_no_day_between_the_start_and_the_question(monkeypatch):
    schedule, asked, passing = Recurrence("FREQ=MINUTELY;INTERVAL=7", "1950-01-01"), [], rrule_pattern._passing
    monkeypatch.setattr(rrule_pattern, "_passing", lambda rule, days: asked.append(min(days)) or passing(rule, days))
    found = schedule.next_after("2027-01-05T12:00")
    assert (found - datetime(1950, 1, 1, tzinfo=UTC)) % timedelta(minutes=7) == timedelta()
    assert asked == [found.toordinal()]


def random_rule(rng):
    def some(values, most=3):
        return ",".join(map(str, rng.sample(list(values), rng.randint(1, most))))

    freq = rng.choice(["YEARLY", "MONTHLY", "WEEKLY", "DAILY", "HOURLY", "MINUTELY", "SECONDLY"])
    is_short = freq in ("HOURLY", "MINUTELY", "SECONDLY")
    days = some(["MO", "TU", "WE", "TH", "FR", "SA", "SU"], 4)
    choices = [f"BYDAY={days}", f"BYMONTH={some(range(1, 13), 6)}", f"BYMONTHDAY={some([1, 2, 13, 28, -1, -3])}"]
    if freq in ("YEARLY", "MONTHLY"):
        choices += [f"BYDAY={some(['1MO', '-1FR', '2TU', '4SU'])}"]
    if freq == "YEARLY":
        choices += [f"BYYEARDAY={some([1, 60, 200, -1])}", f"BYWEEKNO={some([1, 2, 52, -1])};BYDAY={days}"]
    parts = [f"FREQ={freq}", f"INTERVAL={rng.choice([1, 7, 11, 49, 1441] if is_short else [1, 1, 5])}"]
    parts += rng.sample(choices, rng.randint(0, 1))
    extras = [f"BYHOUR={some(range(24))}", f"BYMINUTE={some(range(60))}", f"BYSECOND={some(range(60))}"]
    # dateutil counts the places of the first week from the start, where the standard counts from the week's own.
    extras += [f"COUNT={rng.randint(1, 8)}", "WKST=SU", "BYSETPOS=-1" if freq == "WEEKLY" else "BYSETPOS=1,-2"]
    return ";".join(parts + rng.sample(extras, rng.randint(0, 1 if is_short else 3)))


def check_against_dateutil(seed):
    rng = random.Random(seed)
    rule, start = random_rule(rng), datetime(2020, 1, 1) + timedelta(seconds=rng.randrange(10**8))
    if "WEEKLY" in rule and "BYMONTHDAY" in rule:
        return
    schedule = Recurrence(rule, start)
    expected = [at.replace(tzinfo=UTC) for at in islice(rrulestr(rule, dtstart=start), 25)]
    assert list(schedule.between("2000-01-01", expected[-1])) == expected, schedule
    assert [schedule.previous_before(at) for at in expected] == [None, *expected[:-1]], schedule
    assert count_between(schedule, expected[0], expected[-1]) == len(expected) - 1, schedule
    assert "COUNT" not in rule or schedule.next_after(expected[-1]) is None, schedule
    gap = shortest_gap(schedule)
    assert all(b - a >= gap for a, b in pairwise(expected)), schedule
    assert schedule.describe().startswith("every ")


@pytest.mark.parametrize("batch", range(3))
def test_rules_agree_with_dateutil(batch):
    for seed in range(batch * 40, batch * 40 + 40):
        check_against_dateutil(seed)
