"""The shortcut for routine reviews changes nothing."""

import random
import sqlite3
from collections import Counter
from contextlib import closing, suppress

import pytest

from tests.support import START
from tocsin import Conflict, Cron, Every, Once, Retry
from tocsin.rules import routine
from tocsin.testing import ManualClock

SCHEDULES = [
    "* * * * *",
    "*/10 * * * * *",
    Cron("0 * * * *", tz="Asia/Kolkata"),
    Every("45s"),
    Once("2027-01-04T00:03Z"),
]
OPTIONS = {
    "misfire": ["latest", "all", "skip"],
    "overlap": ["wait", "skip", "allow"],
    "jitter": ["5s", "10m"],
    "metadata": [{"team": "billing"}],
    "concurrency": [1],
    "lookahead": ["2m"],
    "retention": ["1h"],
    "keep_args": ["never"],
}
# New runs get their ids in another order.
BLANKED = {"id": 0}


def history(seed, make_app, path):
    """The stored jobs and runs after each of some random steps."""
    rng, clock, broken = random.Random(seed), ManualClock(START), set()
    app = make_app(f"sqlite:///{path}", clock=clock, slots=1)

    @app.task(retry=Retry(2, delay="7s"))
    def work(name: str):
        assert name not in broken

    names = [f"job-{number}" for number in range(5)]
    for name, schedule in zip(names, SCHEDULES, strict=True):
        options = {option: rng.choice(values) for option, values in OPTIONS.items() if rng.random() < 0.25}
        app.add_job(name, work, schedule, args={"name": name}, **options)
    changes = [app.pause, app.resume, app.resume, app.run_now, lambda name: broken.symmetric_difference_update([name])]
    for _ in range(20):
        clock.advance(rng.choice(["1s", "10s", "10s", "25s", "1m"]))
        if rng.random() < 0.3:
            with suppress(Conflict):
                rng.choice(changes)(rng.choice(names))
        app.tick()
        with closing(sqlite3.connect(path)) as conn:
            conn.row_factory = sqlite3.Row
            yield [
                sorted(repr(dict(row) | BLANKED) for row in conn.execute(f"SELECT * FROM tocsin_{table}"))
                for table in ("jobs", "queue", "history")
            ]


@pytest.mark.parametrize("seed", range(2))
def test_it_stores_what_the_full_review_would(seed, make_app, monkeypatch, tmp_path):
    shortcut, taken = routine.review, Counter()

    def counted(snapshot):
        taken.update([is_routine := shortcut(snapshot)])
        return is_routine

    monkeypatch.setattr(routine, "review", counted)
    quick = list(history(seed, make_app, tmp_path / "quick.db"))
    monkeypatch.setattr(routine, "review", lambda _: False)
    for stored, expected in zip(quick, history(seed, make_app, tmp_path / "full.db"), strict=True):
        assert stored == expected
    assert taken[True] > 5 and taken[False] > 5
