"""A run is blamed for a death only if nothing else can have caused it (G9)."""

import pytest

from tests.jobs.bench import SlowWorker


@pytest.mark.parametrize("database", ["postgres"])
def test_a_suspect_that_is_recovered_after_its_neighbours_was_not_alone(store, make_app, clock, engine):
    app = make_app(clock=clock, work=False)
    app.task(lambda: None, name="work")
    app.add_job("job", "work", "0 0 1 1 *")
    run = app.run_now("job")
    for _ in range(2):
        assert SlowWorker(app, lease=30).claim_any(["work"]).id == run.id
        clock.advance("1m")
        app.tick()
    worker = SlowWorker(app, lease=30)
    assert worker.claim_any(["work"]).id == run.id
    neighbour = app.enqueue("work")
    assert worker.claim_any(["work"]).id == neighbour.id
    clock.advance("1m")
    with engine.connect() as conn:  # it holds the job's lock, and is rolled back
        app.remove_job("job", connection=conn)
        app.tick()
        assert (app.get_run(run).state, app.get_run(neighbour).state) == ("running", "pending")
    app.tick()
    assert app.get_run(run).state == "pending"
