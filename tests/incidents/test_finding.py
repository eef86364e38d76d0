"""Searching runs, and retrying or cancelling all that match."""

import pytest

from tocsin import BadInput, Fail, NotFound
from tocsin.ops import bulk
from tocsin.store import search

on_sqlite = pytest.mark.parametrize("database", ["sqlite"])


def ids(runs):
    return [run.id for run in runs]


@pytest.fixture
def broken():
    return {"charge"}


@pytest.fixture
def app(store, make_app, clock, broken):
    app = make_app(clock=clock, host="web-1")
    app.task(name="noop")(lambda: None)

    @app.task
    def charge(why: str = "declined") -> None:
        if "charge" in broken:
            raise Fail(why)

    return app


@pytest.mark.parametrize("recent", [2, 1000])
def test_filters_find_old_runs_as_they_do_recent_ones(app, make_app, clock, monkeypatch, recent):
    monkeypatch.setattr(search, "RECENT", recent)
    other = make_app(clock=clock, host="web-10")
    other.task(name="Export")(lambda: None)
    app.add_job("Clôture Été", "noop", "@yearly")
    app.add_job("nightly-gone", "noop", "@yearly")
    planned = app.runs("Clôture Été")[0]
    closing, gone = app.run_now("Clôture Été"), app.run_now("nightly-gone")
    declined = app.enqueue("charge", {"why": "Card 100% [DÉCLINÉE]"}, key="order:7")
    export = other.enqueue("Export")
    app.tick(), other.tick()
    app.remove_job("nightly-gone")
    clock.advance("1h")
    later = app.enqueue_many("noop", [{}] * 5)
    again = app.enqueue("noop", key="order:7")
    app.tick()
    assert (declined.enqueued_at, again.enqueued_at) == (declined.due_at, clock.now())

    for filters, expected in [
        ({"key": "order:7"}, [again, declined]),
        ({"key": "order:7", "task": "charge"}, [declined]),
        ({"host": "web-10"}, [export]),
        ({"host": "web"}, []),
        ({"host": "web-1", "until": "30m"}, [declined, gone, closing]),
        ({"since": "30m", "until": clock.now()}, [again, *reversed(later)]),
        ({"search": " été "}, [planned, closing]),
        ({"search": "NIGHTLY", "state": "succeeded"}, [gone]),
        ({"search": "xpor"}, [export]),
        ({"search": "xpor", "task": "noop"}, []),
        ({"search": "% [déclinée]"}, [declined]),
        ({"search": "card", "host": "web-10"}, []),
        ({"search": "c_rd"}, []),
        ({"search": "é*"}, []),
    ]:
        assert ids(app.runs(**filters)) == ids(expected), filters
    pages, before = [], None
    while page := app.runs(search="o", limit=2, before=before):
        pages, before = pages + page, page[-1]
    assert ids(pages) == [run.id for run in app.runs() if run.id != declined.id]


def test_retrying_many_passes_over_what_cannot_be_retried(app, broken, monkeypatch):
    monkeypatch.setattr(bulk, "BATCH", 3)
    app.task(name="erased", keep_args="never", retry=1)(lambda: 1 / 0)
    app.add_job("nightly", "charge", "@yearly")
    failed = [*app.enqueue_many("charge", [{}] * 5), app.run_now("nightly"), app.enqueue("charge", key="free")]
    taken = app.enqueue("charge", key="taken")
    app.enqueue("erased"), app.enqueue("noop")
    app.tick()
    app.enqueue("noop", key="taken", delay="1h")
    assert app.retry_many(state="failed", dry_run=True) == 8
    assert app.retry_many(task="noop") == app.retry_many(state="pending") == 0
    assert app.retry_many(state="failed", actor="ada") == 7
    assert app.retry_many(task="charge", key="free") == 0
    broken.clear()
    assert sorted(ids(app.tick())) == ids(failed)
    assert app.get_run(taken).state == "failed"
    [entry] = [entry for entry in app.audit() if entry.action.startswith("retry")]
    assert (entry.actor, entry.action, entry.detail) == ("ada", "retry_many", "8 runs with state=failed")


@on_sqlite
def test_retrying_many_mends_a_group(app, broken):
    source = app.task(name="source")(lambda: ["a", "b"])
    total = app.task(name="total")(lambda results: len(results))
    app.pipe(source, map="charge", then=total)
    run = source.enqueue()
    app.tick()
    assert app.retry_many(task="total") == 0
    broken.clear()
    assert app.retry_many(parent=run) == 2
    assert app.tick()[-1].result == 2


def test_cancelling_many_takes_only_what_matched(app, clock, monkeypatch):
    monkeypatch.setattr(bulk, "BATCH", 2)
    done = app.enqueue("noop", tags=["a"])
    app.tick()
    app.enqueue_many("noop", [{}] * 5, tags=["a"])
    kept = app.enqueue("noop")
    assert (app.cancel_many(tag="a", dry_run=True), app.cancel_many(tag="a"), app.cancel_many(tag="a")) == (5, 5, 0)
    assert (ids(app.tick()), app.get_run(done).state) == ([kept.id], "succeeded")
    app.add_job("hourly", "noop", "@hourly")
    assert app.cancel_many(job="hourly", until=clock.now()) == 0
    assert app.cancel_many(job="hourly") == 1  # and not the one that is planned in its place
    assert app.get_job("hourly").next_run_at.hour == 2
    assert app.audit("hourly")[0].action == "cancel_many"


@on_sqlite
def test_a_run_that_starts_meanwhile_is_not_cancelled_as_pending(app, monkeypatch):
    app.enqueue("noop")
    batches = bulk.batches
    monkeypatch.setattr(bulk, "batches", lambda found: app.tick() and batches(found))
    assert app.cancel_many(state="pending") == 0


@on_sqlite
@pytest.mark.parametrize("call", ["retry_many", "cancel_many"])
def test_a_change_of_many_needs_a_filter(app, call):
    for filters in ({}, {"task": None}, {"search": "  "}):
        with pytest.raises(BadInput, match="at least one filter"):
            getattr(app, call)(**filters)
    with pytest.raises(BadInput, match="did you mean 'task'"):
        getattr(app, call)(taks="noop", state="failed")
    with pytest.raises(NotFound):
        getattr(app, call)(job="nothing")
