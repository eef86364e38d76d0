"""The record of each start, and instances that died."""

import socket
from datetime import timedelta

import pytest

from tests.jobs.bench import SlowWorker
from tocsin import Continue, Fail, Retry, current
from tocsin.store import queue


def told(run):
    return [(start.host.partition(":")[0], start.outcome, start.reason) for start in run.starts]


@pytest.mark.parametrize("options", [{}, {"concurrency": 1}])
def test_each_start_keeps_its_host_its_times_and_its_end(store, make_app, clock, options):
    def work():
        if current().attempt == 1:
            raise OSError("disk full")

    one, two = make_app(clock=clock, host="one"), make_app(clock=clock, host="two")
    for app in one, two:
        app.task(work, name="work", retry=Retry(attempts=2, delay="1h"), **options)
    run, began = one.enqueue("work"), clock.now()
    assert run.starts == []
    one.tick()
    clock.advance("1h")
    two.tick()
    run = one.get_run(run.id)
    assert told(run) == [("one", "failed", "OSError: disk full"), ("two", "succeeded", None)]
    assert [(each.started_at, each.ended_at) for each in run.starts] == [(began, began), (clock.now(), clock.now())]


def test_hand_backs_and_recoveries_are_starts_and_a_claim_that_began_nothing_is_none(app, clock):
    app.task(lambda: None, name="work")
    run, other = app.enqueue("work"), SlowWorker(app, lease=30)
    for ending in "unstarted", "interrupted":
        assert other.claim() and other.end(ending)
    other.claim()
    assert [(each.outcome, each.ended_at) for each in app.get_run(run.id).starts][1:] == [("running", None)]
    clock.advance("1m")
    app.tick()
    assert [each.outcome for each in app.get_run(run.id).starts] == ["interrupted", "died", "succeeded"]


def test_starts_outlast_a_retry_and_the_last_hundred_are_kept(make_app, clock):
    app = make_app("memory", clock=clock, host="one")

    @app.task
    def refuses():
        raise Fail("no")

    @app.task
    def counts():
        count = current().checkpoint or 0
        return Continue(count + 1) if count < 110 else None

    failing, long = refuses.enqueue(), counts.enqueue()
    app.tick()
    app.retry(failing)
    app.tick()
    assert told(app.get_run(failing.id)) == [("one", "failed", "no")] * 2
    assert [each.outcome for each in app.get_run(long.id).starts] == ["continued"] * 100 + ["succeeded"]


def test_an_instance_that_died_is_told_of_once_and_listed_for_a_day(app, clock):
    heard = []
    app.on("instance.gone")(heard.append)
    SlowWorker(app, lease=30)
    for wait in "1m", timedelta(hours=23):
        clock.advance(wait)
        app.tick()
        assert [(each.host, each.live) for each in app.health().instances] == [("elsewhere", False)]
    assert [event.text for event in heard] == ["slow on elsewhere"]
    clock.advance("1h")
    assert app.health().instances == []


@pytest.mark.parametrize("database", ["postgres"])
def test_a_late_outcome_in_the_midst_of_a_recovery_leaves_no_other_run_waiting(app, clock, monkeypatch):
    runs = app.enqueue_many(app.task(lambda: "recovered", name="work"), [None] * 5)
    other, listing = SlowWorker(app, lease=30), queue.ids_owned_after
    other.run, *_ = [other.claim() for _ in runs]

    def overtaken(*given):
        monkeypatch.setattr(queue, "ids_owned_after", listing)
        ids = listing(*given)
        assert other.end()
        return ids

    monkeypatch.setattr("tocsin.ops.recovery.BATCH", 2)
    monkeypatch.setattr(queue, "ids_owned_after", overtaken)
    clock.advance("1m")
    app.tick()
    ends = [(run.state, run.result) for run in map(app.get_run, runs)]
    assert ends == [("succeeded", None), *[("succeeded", "recovered")] * 4]


def test_the_host_is_the_systems_unless_it_is_set(make_app, clock):
    app = make_app("memory", clock=clock)
    app.task(lambda: None, name="work").enqueue()
    assert told(app.tick()[0]) == [(socket.gethostname(), "succeeded", None)]
