"""Limits that tasks and jobs share."""

import threading
from collections import Counter

import pytest

from tests.support import wait_for
from tocsin import TocsinError


def noop(tenant: str = ""): ...


def test_a_pool_of_one_is_a_lock_between_jobs_and_tasks_over_all_instances(store, make_app):
    lock, clashes, apps = threading.Lock(), [], [make_app(), make_app()]

    def alone():
        clashes.extend([0] * lock.locked())
        with lock:
            apps[0].runs(limit=1)  # lets other threads run

    for app in apps:
        app.pool("disk", concurrency=1)
        app.task(alone, name="backup", pool="disk")
        app.task(alone, name="vacuum", pool="disk", queue="other")
        app.task(alone, name="plain")
    app.add_job("rotate", "plain", "@yearly", pool="disk")
    runs = [app.run_now("rotate"), *(app.enqueue(name) for name in ["backup", "vacuum"] * 10)]
    with apps[0], apps[1]:
        assert {app.wait(run, 60).state for run in runs} == {"succeeded"}
    assert not clashes


def test_a_rate_is_shared_by_the_tasks_of_a_pool(app, clock):
    app.pool("stripe", rate="3/m")
    for name in ("charge", "refund"):
        app.enqueue_many(app.task(noop, name=name, pool="stripe"), [None] * 4)
    started = [len(app.tick())]
    for _ in range(3):
        clock.advance("61s")
        started.append(len(app.tick()))
    assert (sum(started), max(started)) == (8, 3)


def test_with_limit_by_a_pool_counts_for_each_value(store, make_app):
    app, release, running = make_app(), threading.Event(), []

    def hold(tenant: str):
        running.append(tenant)
        release.wait(60)

    app.pool("api", concurrency=2)
    tasks = [app.task(hold, name=name, pool="api", limit_by="tenant") for name in ("read", "write")]
    runs = [task.enqueue(tenant) for task in tasks for tenant in "aaabbb"]
    with app:
        wait_for(lambda: len(running) == 4)
        app.wait(app.task(noop).enqueue(), 30)
        assert Counter(running) == {"a": 2, "b": 2}
        release.set()
        assert {app.wait(run, 30).state for run in runs} == {"succeeded"}


@pytest.mark.parametrize("database", ["sqlite"])
def test_a_pool_that_nobody_declares_is_refused(app):
    app.pool("stripe", concurrency=1)
    with pytest.raises(TocsinError, match=r"pool.*'strip'"):
        app.add_job("nightly", app.task(noop), "@daily", pool="strip")
    with pytest.raises(TocsinError, match=r"pool.*'strip'"):
        app.task(noop, name="charge", pool="strip")
        app.tick()
