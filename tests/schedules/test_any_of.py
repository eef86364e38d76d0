import random
from datetime import timedelta
from itertools import islice, pairwise

import pytest

from tocsin import AnyOf, BadSchedule, Cron, Every, OnCalendar, Once, Recurrence, Timetable, days_of_week
from tocsin.schedules import bind, count_between, from_spec, shortest_gap, to_spec


def test_members_keep_their_zones_and_equal_instants_are_one():
    union = AnyOf("0 9 * * *", Cron("0 8,12 * * *", tz="UTC"), AnyOf(Once("2027-01-05T10:30")), tz="Europe/Paris")
    assert [f"{at:%H:%M}" for at in union.between("2027-01-05", "2027-01-06")] == ["08:00", "09:30", "12:00"]
    assert count_between(union, "2027-01-05", "2027-01-06") == 3
    assert from_spec(to_spec(union)) == union == eval(repr(union))
    assert union.describe() == (
        "at 09:00 every day; and at 08:00 and 12:00 every day (UTC); "
        "and once, on 5 January 2027 at 10:30 (Europe/Paris)"
    )


def test_a_count_of_millions_is_never_too_low():
    seconds = 365 * 86_400
    assert count_between(AnyOf("* * * * * *", "0 9 * * *"), "2027-01-01", "2028-01-01") == seconds
    assert seconds <= count_between(AnyOf("* * * * * *", "*/2 * * * * *"), "2027-01-01", "2028-01-01") <= 1.5 * seconds


@pytest.mark.parametrize("members", [[], [Every("1h", after_finish=True)], [["0 9 * * *"]], ["0 9 * * *"] * 21])
def test_refusals(members):
    with pytest.raises(BadSchedule):
        AnyOf(*members)


def test_no_union_comes_closer_than_its_shortest_gap():
    assert shortest_gap(AnyOf("0 9 * * MON-FRI", "30 9 * * SAT")) == timedelta(days=1)
    rng = random.Random(0)

    def member():
        hour, minute, day = rng.choice([0, 9, 23]), rng.choice([0, 5, 59]), rng.randint(1, 6)
        start = f"2027-01-0{day}T{hour:02}:{minute:02}"
        return rng.choice(
            [
                lambda: Cron(f"{minute} {hour} {rng.choice(['*', '4'])} * {day}"),
                lambda: Cron(f"{minute} {hour} * * *", tz="Asia/Kolkata"),
                lambda: Timetable(days_of_week(day), f"{hour}:{minute:02}"),
                lambda: OnCalendar(f"Tue {hour}:{minute}"),
                lambda: Recurrence(f"FREQ={rng.choice(['DAILY', 'WEEKLY', 'HOURLY'])};INTERVAL=5", start),
                lambda: Recurrence("FREQ=WEEKLY\nRDATE:20270108T090100", start),
                lambda: Every("1d", anchor=start),
                lambda: Once(start),
            ]
        )()

    for _ in range(120):
        union = bind(AnyOf(*(member() for _ in range(rng.randint(1, 3)))), "UTC")
        found, gap = list(islice(union.between("2027-01-01", "2028-01-01"), 40)), shortest_gap(union)
        assert all(b - a >= gap for a, b in pairwise(found)), union
