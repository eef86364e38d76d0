"""Whatever the text, a parser gives a value that works or a TocsinError."""

import json
import random
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.support import ROOT
from tocsin import Cron, OnCalendar, Recurrence, TocsinError
from tocsin._util.times import format_duration, parse_duration
from tocsin.config.crontab import parse_crontab
from tocsin.config.job_table import read_job
from tocsin.schedules import from_spec, to_spec

NOW = datetime(2027, 3, 27, 12, tzinfo=UTC)
PIECES = [
    *"0123456789*/,-?#LW~@%\\=\"' \t\n.e+_$(){};&|",
    *"\0\x0c\x1c\x85\xa0²٣ßİ\udce9😀",
    *["31", "59", "60", "LW", "L-", "mon", "SUN", "feb", "ms", "d", "week", " and ", "inf", "CRON_TZ=", " -n ", "cd "],
]
CASES = (ROOT / "tests/schedules/cases/cron_valid.jsonl").read_text(encoding="utf-8").splitlines()
EXPRESSIONS = [json.loads(case)["expr"] for case in CASES]
RULES = ["FREQ=WEEKLY;INTERVAL=2;BYDAY=TU", "RRULE:FREQ=MONTHLY;BYDAY=-1FR;COUNT=12\nEXDATE:20270430T090000"]
EVENTS = ["Mon..Fri *-*-* 09:00", "2027..2030-05~07/1 0/2:30:15 UTC", "quarterly"]
DURATIONS = ["90", "0.5s", "1h30m", "2 days", "1 week, 2 days and 3 hours", "100ms", "365250d"]
CRONTAB_LINES = [
    line for path in sorted(Path(__file__).parent.glob("crontabs/*")) for line in path.read_text("utf-8").splitlines()
]


def damaged(chance, samples):
    text = chance.choice(samples)
    for _ in range(chance.choice([1, 1, 2, 5])):
        start = chance.randrange(len(text) + 1)
        piece = chance.choice([chance.choice(PIECES), chance.choice(samples)[start : start + 4]])
        repeats = chance.choice([1] * 20 + [0, 30, 5000])
        text = text[:start] + piece * repeats + text[start + chance.choice([0, 1, 1, 3]) :]
    return text


def use_cron(text):
    cron = Cron(text, tz="Europe/Paris")
    assert Cron(cron.expression, tz=cron.tz) == cron
    use_schedule(cron)


def use_schedule(schedule):
    assert from_spec(to_spec(schedule)) == schedule
    assert schedule.describe()
    if following := schedule.next_after(NOW):
        assert (schedule.previous_before(following) or NOW) <= NOW < following


def use_duration(text):
    duration = parse_duration(text)
    assert parse_duration(format_duration(duration)) == duration


def use_crontab(text):
    for system in (False, True):
        document = parse_crontab(f"{text}\n@daily root true", "crontab", system=system)
        assert document.entries or document.problems
        for entry in document.entries:
            read_job(entry.table)


PARSERS = {
    "cron": (use_cron, EXPRESSIONS),
    "rule": (lambda text: use_schedule(Recurrence(text, "2027-01-05T09:00")), RULES),
    "event": (lambda text: use_schedule(OnCalendar(text)), EVENTS),
    "duration": (use_duration, DURATIONS),
    "crontab": (use_crontab, CRONTAB_LINES),
}


@pytest.mark.parametrize("parser", PARSERS)
def test_damaged_text_gives_a_value_or_a_refusal(parser):
    use, samples = PARSERS[parser]
    chance, values = random.Random(1), 0
    for _ in range(2000):
        try:
            use(damaged(chance, samples))
            values += 1
        except TocsinError as error:
            assert len(str(error).encode()) < 1000
    assert values > 50
