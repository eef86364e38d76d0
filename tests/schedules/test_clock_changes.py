"""Every kind of schedule against a scan of every minute, which shares no code with them."""

import random
from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest

from tocsin import AnyOf, Cron, Every, OnCalendar, Once, Recurrence, Timetable, days_of_week
from tocsin.schedules import clock_change_note, count_between

MINUTE = timedelta(minutes=1)
CHANGES = {
    "Europe/Paris": ["2024-03-31", "2024-10-27", "2055-10-31"],
    "Europe/Dublin": ["2024-03-31", "2024-10-27"],
    "Europe/Chisinau": ["2020-10-25"],  # exactly where one cached block of the time line meets the next
    "America/New_York": ["1967-04-30", "2024-03-10", "2024-11-03"],
    "America/Sao_Paulo": ["2018-02-18", "2018-11-04"],
    "America/Santiago": ["2024-04-07", "2024-09-08"],
    "America/Havana": ["2024-03-10", "2024-11-03"],
    "America/St_Johns": ["2006-04-02", "2006-10-29"],
    "America/Nuuk": ["2024-03-31", "2024-10-27"],
    "Africa/Cairo": ["2024-04-26", "2024-11-01"],
    "Africa/Casablanca": ["2024-03-10", "2024-04-14"],
    "Antarctica/Troll": ["2024-03-31", "2024-10-27"],
    "Asia/Kathmandu": ["1986-01-01"],
    "Australia/Lord_Howe": ["2024-04-07", "2024-10-06"],
    "Pacific/Chatham": ["2024-04-07", "2024-09-29"],
    "Pacific/Apia": ["2011-12-30"],
    "Pacific/Kwajalein": ["1969-10-01", "1993-08-21"],
}


def every_minute(zone, day):
    """For four days around `day`: each instant, what the clocks show, and the readings reached for the first time."""
    start = datetime.fromisoformat(day).replace(tzinfo=UTC) - timedelta(days=2)
    highest = (start - MINUTE).astimezone(zone).replace(tzinfo=None)
    for instant in (start + n * MINUTE for n in range(4 * 1440)):
        showing, reached = instant.astimezone(zone).replace(tzinfo=None), []
        while highest < showing:
            highest += MINUTE
            reached.append(highest)
        yield instant, showing, reached


def random_case(rng, name, scan):
    kind = rng.choices([times_of_day, stepping_rule, real_time, union], [6, 2, 1, 2])[0]
    return kind(rng, name, scan)


def union(rng, name, scan):
    cases = [rng.choice([times_of_day, stepping_rule, real_time])(rng, name, scan) for _ in range(2)]
    return AnyOf(*(schedule for schedule, _ in cases)), sorted({at for _, expected in cases for at in expected})


def real_time(rng, name, scan):
    anchor, period = rng.choice(scan)[0], rng.randint(30, 600) * MINUTE
    if rng.random() < 0.3:
        return Once(anchor, tz=name), [anchor]
    return Every(period, anchor, tz=name), [at for at, _, _ in scan if not (at - anchor) % period]


def stepping_rule(rng, name, scan):
    minutes, start = rng.choice([45, 60, 90, 300, 2880]), scan[0][1] - rng.randint(0, 10**5) * 15 * MINUTE
    rule = {60: "FREQ=HOURLY", 300: "FREQ=HOURLY;INTERVAL=5", 2880: "FREQ=DAILY;INTERVAL=2"}
    schedule = Recurrence(rule.get(minutes, f"FREQ=MINUTELY;INTERVAL={minutes}"), start, tz=name)
    return schedule, scanned(scan, lambda wall: not (wall - start) % (minutes * MINUTE), every_hour=minutes <= 60)


def scanned(scan, matches, *, every_hour):
    if every_hour:
        return [instant for instant, showing, _ in scan if matches(showing)]
    return [instant for instant, _, reached in scan if any(map(matches, reached))]


def times_of_day(rng, name, scan):
    minutes = rng.sample([0, 1, 15, 30, 45, 59], rng.randint(1, 3))
    hours = rng.choice([range(24), range(1, 24), rng.sample([0, 1, 2, 3, 4, 12, 22, 23], rng.randint(1, 3))])
    weekdays = rng.choice([range(7), rng.sample(range(7), 5)])
    times = [time(hour, minute) for hour in hours for minute in minutes]
    minute_field, hour_field, weekday_field = (",".join(map(str, field)) for field in (minutes, hours, weekdays))
    names = [["Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat"][day] for day in weekdays]
    rule = f"FREQ=WEEKLY;BYDAY={','.join(day[:2] for day in names)};BYHOUR={hour_field};BYMINUTE={minute_field}"
    schedule = rng.choice(
        [
            Cron(f"{minute_field} {hour_field} * * {weekday_field}", tz=name),
            Cron(f"0 {minute_field} {hour_field} ? * {weekday_field}", tz=name),
            Cron(f"cron({minute_field} {hour_field} ? * {','.join(str(day + 1) for day in weekdays)} *)", tz=name),
            OnCalendar(f"{','.join(names)} {hour_field}:{minute_field}", tz=name),
            Recurrence(rule, "1960-01-01", tz=name),
            Timetable(days_of_week(weekdays), times, tz=name),
            Timetable(lambda day: day.isoweekday() % 7 in weekdays, times, tz=name),
        ]
    )

    def matches(wall):
        return wall.minute in minutes and wall.hour in hours and wall.isoweekday() % 7 in weekdays

    return schedule, scanned(scan, matches, every_hour=len(hours) == 24 and not isinstance(schedule, Timetable))


@pytest.mark.parametrize(("name", "day"), [(name, day) for name, days in CHANGES.items() for day in days])
def test_schedules_agree_with_the_scan(name, day):
    rng, scan = random.Random(name + day), list(every_minute(ZoneInfo(name), day))
    change = next(instant for instant, _, reached in scan if len(reached) != 1)
    start, end = scan[0][0] - MINUTE, scan[-1][0]
    for _ in range(10):
        schedule, expected = random_case(rng, name, scan)
        assert list(schedule.between(start, end)) == expected, schedule
        assert [schedule.previous_before(t) for t in expected[1:]] == expected[:-1], schedule
        probes = [change + timedelta(seconds=n) for n in (-1, -0.5, 0, 0.5, 1, *rng.sample(range(-9000, 9000), 8))]
        for t in probes:
            before, after = [x for x in expected if x < t], [x for x in expected if x > t]
            assert not after or schedule.next_after(t) == after[0], (schedule, t)
            assert not before or schedule.previous_before(t) == before[-1], (schedule, t)
            for a, b in ((start, t), (t, end), (t, rng.choice(probes))):
                assert count_between(schedule, a, b) == sum(a < x <= b for x in expected), (schedule, a, b)


def test_a_daily_time_runs_once_a_day_for_decades():
    cron = Cron("30 2 * * *", tz="Europe/Paris")
    assert count_between(cron, "1990-01-01", "2090-01-01") == (datetime(2090, 1, 1) - datetime(1990, 1, 1)).days


def test_the_two_passes_of_a_local_datetime_differ():
    first = datetime(2024, 10, 27, 2, 10, tzinfo=ZoneInfo("Europe/Paris"))
    found = Cron("30 * * * *", tz="Europe/Paris").between(first, first.replace(fold=1))
    assert list(found) == [datetime(2024, 10, 27, 0, 30, tzinfo=UTC)]


@pytest.mark.parametrize(
    ("kind", "rule", "instant", "note"),
    [
        (Cron, "30 2 * * *", "2024-03-31T01:00Z", "stands for 02:30, which the clocks skip"),
        (Once, "2024-03-31T02:30", "2024-03-31T01:00Z", "stands for 02:30, which the clocks skip"),
        (Cron, "30 2 * * *", "2024-04-01T00:30Z", None),
        (Cron, "30 2 * * *", "2024-10-27T00:30Z", "first pass of a repeated time"),
        (Cron, "30 * * * *", "2024-10-27T01:30Z", "second pass of a repeated time"),
        (Cron, "0 * * * *", "2024-03-31T01:00Z", "first after the clocks go forward"),
        (Cron, "0 9 * * MON", "2024-10-28T08:00Z", "first after the clocks go back"),
        (Every, "1d", "2024-03-31T12:00Z", "first after the clocks go forward"),
        (Once, "2024-03-31T12:00", "2024-03-31T10:00Z", None),
    ],
)
def test_notes(kind, rule, instant, note):
    assert clock_change_note(kind(rule, tz="Europe/Paris"), instant) == note


def test_the_note_names_a_skipped_day():
    note = clock_change_note(Cron("0 12 * * *", tz="Pacific/Apia"), "2011-12-30T10:00Z")
    assert note == "stands for 12:00 on 2011-12-30, which the clocks skip"
