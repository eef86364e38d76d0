import random
from datetime import UTC, date, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest

from tocsin import BadInput
from tocsin._util.times import (
    duration_in_words,
    format_duration,
    from_micros,
    parse_duration,
    parse_instant,
    parse_zone,
    to_micros,
)

PARIS = ZoneInfo("Europe/Paris")


@pytest.mark.parametrize(
    ("seconds", "spellings"),
    [
        (0, [0, "0", "0s", timedelta()]),
        (0.1, [0.1, "0.1", ".1s", "100ms"]),
        (60, [60, "1M", " 1 Minute\n"]),
        (5400, ["1h30m", "1h 30m", "1.5 hours", "1 hour, and 30 mins", timedelta(minutes=90)]),
        (1_209_600, ["2 weeks", "14d"]),
    ],
)
def test_durations(seconds, spellings):
    assert {parse_duration(value) for value in spellings} == {timedelta(seconds=seconds)}


@pytest.mark.parametrize(
    ("cause", "values"),
    [
        ("give a timedelta", [True, None, b"5m", [5]]),
        ("negative", [-1, "-5m", timedelta(microseconds=-1)]),
        ("finite", [float("nan"), float("inf")]),
        ("vary in length", ["1 month", "2y"]),
        ("1,000 years", [1e300, 10**400, "9" * 150, "400000d", timedelta.max]),
        ("a number and a unit", ["", " ", "m", "1h30", "nan", "٥m", "1 " * 90]),
        ("unknown unit", ["5 parsecs"]),
        ("200 characters", ["1s" * 10**6]),
    ],
)
def test_bad_durations(cause, values):
    for value in values:
        with pytest.raises(BadInput, match=f"^bad timeout .{{1,90}}: .*{cause}"):
            parse_duration(value, "timeout")


@pytest.mark.parametrize(
    ("seconds", "compact", "words"),
    [(0, "0s", "0 seconds"), (0.25, "250ms", "250 milliseconds"), (5400, "1h30m", "1 hour 30 minutes")],
)
def test_durations_are_written(seconds, compact, words):
    assert format_duration(timedelta(seconds=seconds)) == compact
    assert duration_in_words(timedelta(seconds=seconds)) == words


def test_a_written_duration_reads_back_exactly():
    rng = random.Random(3)
    for _ in range(500):
        duration = timedelta(microseconds=rng.randrange(10 ** rng.randint(1, 16)))
        assert parse_duration(format_duration(duration)) == duration


def test_zones_come_back_in_their_canonical_spelling():
    assert {parse_zone(value).key for value in (" europe/PARIS ", PARIS)} == {"Europe/Paris"}
    assert {parse_zone(value).key for value in ("utc", UTC)} == {"UTC"}


@pytest.mark.parametrize("name", ["Europe/Pariss", "paris"])
def test_an_unknown_zone_suggests_the_nearest(name):
    with pytest.raises(BadInput, match="did you mean 'Europe/Paris'"):
        parse_zone(name)


def test_what_is_no_zone_name_is_refused():
    for value in ("", "Europe", "../UTC", "/UTC", "zone.tab", "localtime", "a\0", "x" * 10**6, 1, timezone.max):
        with pytest.raises(BadInput, match="time zone"):
            parse_zone(value)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (" 2025-01-10t12:00z ", "2025-01-10T12:00:00"),
        ("2025-01-10 12:00", "2025-01-10T11:00:00"),
        (date(2025, 7, 10), "2025-07-09T22:00:00"),
        ("2024-03-31T02:59:59.5", "2024-03-31T01:00:00"),
        ("2024-03-31T02:00", "2024-03-31T01:00:00"),
        (datetime(2024, 10, 27, 2, 30, fold=1), "2024-10-27T00:30:00"),
        (datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=PARIS), "2024-10-27T01:30:00"),
    ],
)
def test_instants(value, expected):
    assert parse_instant(value, PARIS).isoformat() == f"{expected}+00:00"


def test_with_no_zone_an_instant_is_utc():
    assert parse_instant("2025-01-10") == datetime(2025, 1, 10, tzinfo=UTC)


@pytest.mark.parametrize(
    "value", ["", "noon", "2025-02-30", 5, None, "1899-12-31", "0001-01-01T00:00+10:00", datetime.max]
)
def test_bad_instants(value):
    with pytest.raises(BadInput, match="bad start"):
        parse_instant(value, PARIS, "start")


def test_microseconds_are_exact():
    assert to_micros(datetime(1970, 1, 1, 1, 0, 0, 1, tzinfo=PARIS)) == 1
    for instant in (datetime(1900, 1, 1, 0, 0, 0, 1, tzinfo=UTC), datetime(9000, 12, 31, 1, 1, 1, 999_999, tzinfo=UTC)):
        assert from_micros(to_micros(instant)) == instant
