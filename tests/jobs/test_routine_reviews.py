"""The shortcuts for routine reviews change nothing."""

import random
import re
import sqlite3
from collections import Counter
from contextlib import closing, suppress

import pytest

from tests.support import START
from tocsin import AnyOf, Conflict, Cron, Every, Once, Retry
from tocsin.ops import reviews
from tocsin.rules import routine
from tocsin.testing import ManualClock

SCHEDULES = [
    "* * * * *",
    "*/10 * * * * *",
    "* * * * * *",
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


def stored(path):
    """New runs get their ids in another order, so a run is known by its job and its time."""
    with closing(sqlite3.connect(path)) as conn:
        conn.row_factory = sqlite3.Row
        tables = [[*map(dict, conn.execute(f"SELECT * FROM tocsin_{name}"))] for name in ("jobs", "queue", "history")]
    runs = {run.pop("id"): (run["job"], run["scheduled_for"]) for run in tables[1] + tables[2]}
    for job in tables[0]:
        job.update(last_run=runs.get(job["last_run"]), stats=re.sub(r'"last_failed":\d+', "", job["stats"] or ""))
    return [sorted(map(repr, rows)) for rows in tables]


def history(seed, make_app, path, monkeypatch):
    """The stored jobs and runs after each of some random steps. Each job has a twin, and a younger one."""
    rng, clock, broken, names = random.Random(seed), ManualClock(START), set(), []
    app = make_app(f"sqlite:///{path}", clock=clock)

    @app.task(retry=Retry(2, delay="7s"))
    def work(name: str):
        assert name not in broken

    def some_options(schedule):
        chance = 0 if schedule == "* * * * * *" else 0.15  # or it would have too many runs
        return {option: rng.choice(values) for option, values in OPTIONS.items() if rng.random() < chance}

    kinds = [(schedule, some_options(schedule)) for schedule in SCHEDULES]
    kinds += [("*/10 * * * * *", {"jitter": "1s"}), (AnyOf(Every("47s"), "*/10 * * * * *"), {})]
    for wait in "0s", "0s", "1m":
        clock.advance(wait)
        for schedule, options in kinds:
            names.append(name := f"job-{len(names)}")
            app.add_job(name, work, schedule, args={"name": name}, **options)
    changes = [app.pause, app.resume, app.resume, app.run_now, lambda name: broken.symmetric_difference_update([name])]
    clock.advance("1s")  # most ticks come just after an occurrence, before its job is due for a review
    for _ in range(25):
        clock.advance(rng.choice(["10s"] * 6 + ["30s", "1m"]))
        if rng.random() < 0.3:
            with suppress(Conflict):
                rng.choice(changes)(rng.choice(names))
        with monkeypatch.context() as patch:
            if rng.random() < 0.4:  # as in an overload, the successes are counted when more is due
                patch.setattr(reviews, "review_succeeded", lambda *_, **__: 0)
            app.tick()
        yield stored(path)


@pytest.mark.parametrize("seed", range(2))
def test_they_store_what_the_full_review_would(seed, make_app, monkeypatch, tmp_path):
    shortcut, follow, taken = routine.review, routine.follow, Counter()

    def counted(snapshot):
        taken.update([is_routine := shortcut(snapshot)])
        return is_routine

    def followed(job, reviewed):
        taken.update(["followed", "followed a skip" if job.trouble else None])
        follow(job, reviewed)

    monkeypatch.setattr(routine, "review", counted)
    monkeypatch.setattr(routine, "follow", followed)
    quick = list(history(seed, make_app, tmp_path / "quick.db", monkeypatch))
    monkeypatch.setattr(routine, "is_plain", lambda *_: False)
    for found, expected in zip(quick, history(seed, make_app, tmp_path / "full.db", monkeypatch), strict=True):
        assert found == expected
    assert min(taken[True], taken[False], taken["followed"], taken["followed a skip"]) > 5


def test_a_younger_job_does_not_follow_an_older_one_after_manual_runs(make_app, clock, monkeypatch, tmp_path):
    worker, planner = (
        make_app(f"sqlite:///{tmp_path}/a.db", clock=clock, **{role: False}) for role in ("plan", "work")
    )
    worker.task(lambda: None, name="work")
    for name in "older", "younger":
        worker.add_job(name, "work", "* * * * *")
        clock.advance("2m")
    worker.run_now("older"), worker.run_now("younger")
    with monkeypatch.context() as patch:
        patch.setattr(reviews, "review_succeeded", lambda *_, **__: 0)
        worker.tick()
    planner.tick()
    assert [planner.stats(name).skips for name in ("older", "younger")] == [3, 1]
