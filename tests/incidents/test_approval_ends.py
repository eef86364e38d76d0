"""No attempt of a guarded job starts after the end of its approval."""

import pytest

from tocsin import Continue, Limits, Retry


@pytest.fixture
def database():
    return "sqlite"


def approved(app, handler):
    app.task(handler, name="work", retry=Retry(delay="15m"))
    job = app.caller("eve", limits=Limits(tasks=["work"])).create_job("work", {"cron": "0 * * * *"})
    return app.approve(job.name, ttl="70m")


def test_not_after_downtime(app, clock):
    job = approved(app, lambda: None)
    clock.advance("71m")
    assert app.tick() == []
    assert [(run.state, run.reason) for run in app.runs(job)] == [("skipped", "expired")]
    assert len([app.run_now(job), *app.tick()]) == 2  # an operator may still ask for one


@pytest.mark.parametrize(
    ("handler", "state"), [(lambda: 1 / 0, "failed"), (lambda: Continue(1, after="15m"), "cancelled")]
)
def test_not_between_attempts(app, clock, handler, state):
    job = approved(app, handler)
    clock.advance("1h")
    assert len(app.tick()) == 1
    clock.advance("15m")
    assert app.tick() == []
    assert [run.state for run in app.runs(job)] == [state]


def test_not_on_a_worker_whose_planner_is_down(app, make_app, clock):
    approved(app, lambda: None)
    worker = make_app(clock=clock, plan=False)
    worker.task(lambda: None, name="work")
    clock.advance("71m")
    assert worker.tick() == []
