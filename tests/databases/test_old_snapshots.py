"""`cancel` and `retry` in a caller's transaction on MySQL that has already read something."""

from contextlib import contextmanager

import pytest

from tests.databases.support import on_mysql
from tocsin import Conflict, Fail, current, step

pytestmark = on_mysql


@pytest.fixture
def having_read(app, engine):
    @contextmanager
    def begin():
        app.jobs()
        with engine.connect().execution_options(isolation_level="REPEATABLE READ") as conn, conn.begin():
            conn.exec_driver_sql("SELECT count(*) FROM tocsin_queue").all()
            yield conn

    return begin


def test_cancel_finds_what_has_happened_since(app, having_read):
    ship = app.task(lambda: None, name="ship")
    parent = app.task(lambda: current().gather([ship.call()]), name="order").enqueue()
    done = app.task(lambda: None, name="note").enqueue()
    app.pause(task="ship")
    with having_read() as conn:
        app.tick()
        later = ship.enqueue()
        with pytest.raises(Conflict, match=r"finished \(succeeded\)"):
            app.cancel(done, connection=conn)
        for run in (parent, later, later):
            assert app.cancel(run, connection=conn).state == "cancelled"
    assert [run.state for run in app.runs(task="ship")] == ["cancelled"] * 2


def test_cancelling_the_last_child_wakes_its_parent(app, having_read):
    ship = app.task(lambda: None, name="ship")
    parent = app.task(lambda: len(current().gather([ship.call()] * 2, return_errors=True)), name="order").enqueue()
    app.pause(task="ship")
    app.tick()
    first, second = app.runs(parent=parent.id)
    with having_read() as conn:
        app.cancel(first)
        app.cancel(second, connection=conn)
    assert [run.result for run in app.tick()] == [2]


def test_retry_finds_what_has_happened_since(app, clock, having_read):
    is_mended = False

    @step
    def charge():
        if not is_mended:
            raise Fail("declined")

    app.job("@daily", name="pay")(lambda: charge())
    app.job("@daily", name="ship", needs="pay")(lambda: None)
    app.tick()
    retried = app.cancel(app.enqueue("other"))
    with having_read() as conn:
        clock.advance("1d")
        app.tick()
        app.retry(retried)
        with pytest.raises(Conflict, match="has not finished"):
            app.retry(retried, connection=conn)
        app.retry(app.runs("pay", state="failed")[0], connection=conn)
    is_mended = True
    assert [(run.job, run.state) for run in app.tick()] == [("pay", "succeeded"), ("ship", "succeeded")]
