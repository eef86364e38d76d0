"""A tick that finds nothing to do starts no instance, and misses nothing by that."""

import threading

import pytest

from tocsin import Await, NotFound

on_sqlite = pytest.mark.parametrize("database", ["sqlite"])


@pytest.fixture
def app(app):
    app.job("0 2 * * *", name="nightly")(lambda: "night")
    app.task(name="plain")(lambda: "done")
    assert app.tick() == app.tick() == []
    return app


def results(app):
    return [run.result for run in app.tick()]


def test_it_starts_no_thread_and_sees_what_comes_due(app, clock, make_app, monkeypatch):
    other = make_app(clock=clock)
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", lambda thread: pytest.fail(f"{thread.name} was started"))
        assert app.tick() == []
    other.enqueue("plain")
    assert results(app) == ["done"]
    other.enqueue("plain", delay="1h")
    assert results(app) == []
    clock.advance("1h")
    assert results(app) == ["done"]
    clock.advance("1h")
    assert results(app) == ["night"]


@on_sqlite
def test_it_stores_what_was_declared_since(app, clock, make_app):
    app.job("0 3 * * *", name="later")(lambda: None)
    app.tick()
    assert [job.name for job in make_app(clock=clock).jobs()] == ["later", "nightly"]


@on_sqlite
@pytest.mark.parametrize("declared", [{}, {"nightly": "0 5 * * *"}, {"nightly": "0 2 * * *", "extra": "0 5 * * *"}])
def test_it_undoes_what_another_version_declared(app, clock, make_app, declared):
    def active():
        return [(job.name, job.next_run_at) for job in app.jobs(state="active")]

    before, other = active(), make_app(clock=clock)
    for name, schedule in declared.items():
        other.job(schedule, name=name)(lambda: "night")
    other.tick()
    assert active() != before
    app.tick()
    assert active() == before


@on_sqlite
def test_it_ends_a_wait_that_has_timed_out(app, clock):
    @app.task
    def ask():
        return Await(timeout="1m")

    run = ask.enqueue()
    assert [run.state for run in app.tick()] == ["awaiting_input"]
    clock.advance("2m")
    app.tick()
    assert app.get_run(run.id).state != "awaiting_input"


def test_it_prunes(app, clock):
    run = app.enqueue("plain")
    app.pause("nightly")
    app.tick()
    clock.advance("31d")
    assert app.tick() == []
    with pytest.raises(NotFound):
        app.get_run(run.id)


@on_sqlite
def test_setups_and_heartbeats_still_come_with_each_tick(app, make_app, clock):
    seen = []
    app.on("heartbeat")(lambda event: seen.append(event.name))
    app.tick()
    assert "heartbeat" in seen

    other, entered = make_app(clock=clock, name="other"), []

    @other.setup
    def note():
        yield entered.append(True)

    other.tick()
    other.tick()
    assert len(entered) == 2
