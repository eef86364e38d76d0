"""`current().transaction()` under load, with savepoints and in child processes."""

import importlib
import sys
import threading
from contextlib import suppress

import pytest
from sqlalchemy import select
from sqlalchemy.exc import DBAPIError

from tests.databases.support import on_postgres, on_servers, sql
from tests.support import wait_for
from tocsin import ClaimLost, Retry, current

only_on_sqlite = pytest.mark.parametrize("database", ["sqlite"])


def numbers(engine, orders):
    with engine.connect() as conn:
        return sorted(conn.scalars(select(orders.c.n)))


@on_servers
def test_handlers_wait_their_turn_while_the_application_is_served(store, make_app):
    app, inside, go = make_app(), [], threading.Event()

    @app.task(retry=1)
    def book():
        with current().transaction():
            inside.append(app.get_run(current().run_id).state)
            assert go.wait(30)

    app.enqueue_many(book, [{}] * 40)
    with app:
        wait_for(lambda: len(inside) == 20, 10)
        assert app.enqueue("other").state == "pending"
        go.set()
        wait_for(lambda: len(app.runs(state="succeeded")) == 40)
    assert inside == ["running"] * 40


@pytest.mark.parametrize("where", ["memory", "sqlite:///store.db"])
def test_a_handler_reads_inside_its_transaction(where, make_app):
    app = make_app(where)

    @app.task(retry=1)
    def look(n: int):
        with current().transaction() as conn:
            conn.exec_driver_sql(f"CREATE TABLE t{n} (n INTEGER)")
            return app.get_run(current().run_id).state

    app.enqueue_many(look, [{"n": n} for n in range(30)])
    assert [run.result for run in app.tick()] == ["running"] * 30


@only_on_sqlite
def test_transactions_back_to_back_leave_room_for_the_lease_and_the_application(store, make_app):
    app, order = make_app(lease="3s"), []

    @app.task(retry=1, recover=False)
    def hold():
        with current().transaction():
            order.append("handler")
            threading.Event().wait(0.1)  # far below its limit, so that a stall of the machine does not end it

    app.on("heartbeat")(lambda event: order.append("heartbeat"))
    app.enqueue_many(hold, [{}] * 45)
    with app:
        wait_for(lambda: "handler" in order)
        app.enqueue("other")
        assert order.count("handler") < 12
        wait_for(lambda: not app.runs(task=hold, state="running"))
    assert [run.state for run in app.runs(task=hold)] == ["succeeded"] * 45
    assert "handler" * 22 not in "".join(order)  # three quarters of the lease


@only_on_sqlite
def test_a_handler_that_waits_for_its_turn_can_be_stopped(store, engine, make_app):
    app, began, locked, gave_up = make_app(), threading.Event(), threading.Event(), threading.Event()

    @app.task(retry=1, timeout="500ms")
    def book():
        began.set()
        locked.wait(30)
        try:
            with current().transaction():
                pass
        finally:
            gave_up.set()

    run = book.enqueue()
    with app:
        assert began.wait(30)
        with engine.connect() as conn:
            conn.exec_driver_sql("BEGIN IMMEDIATE")
            locked.set()
            assert gave_up.wait(10)
        assert app.wait(run, 30).reason == "timeout"


def test_a_checkpoint_goes_with_its_savepoint(app, engine, orders):
    @app.task
    def credit():
        with current().transaction() as conn:
            for n in 1, 2:
                with suppress(OSError), conn.begin_nested():
                    with conn.begin_nested():
                        conn.execute(orders.insert().values(n=n))
                        current().save(n)
                    if n == 2:
                        raise OSError
            return current().checkpoint

    credit.enqueue()
    [run] = app.tick()
    assert (run.result, run.checkpoint, numbers(engine, orders)) == (1, 1, [1])


@on_servers
def test_a_swallowed_deadlock_commits_nothing_more(app, engine, orders):
    together = threading.Barrier(2, timeout=10)

    @app.task(retry=1)
    def book(first: int, second: int):
        with current().transaction() as conn:
            conn.execute(orders.insert().values(n=first))
            together.wait()
            with suppress(DBAPIError):
                conn.execute(orders.insert().values(n=second))
            current().save("booked")

    book.enqueue(1, 2)
    book.enqueue(2, 1)
    runs = sorted(app.tick(), key=lambda run: run.state)
    assert [(run.state, run.checkpoint) for run in runs] == [("failed", None), ("succeeded", "booked")]
    assert "sqlalchemy" not in runs[0].reason


def test_claim_lost_from_a_run_that_is_still_ours_uses_its_attempts(make_app, clock):
    app, calls = make_app("memory", clock=clock), []

    @app.task(retry=Retry(2, delay=0))
    def confused():
        calls.append(current().attempt)
        if len(calls) < 5:
            raise ClaimLost("of some other run")

    confused.enqueue()
    assert ([run.state for run in app.tick()], calls) == (["failed"], [1, 2])


MODULE = """
from tests.services import engine_for
from tocsin import Scheduler, current

app = Scheduler(engine_for({url!r}, connect_args={{"options": "-c search_path=shop"}}))

@app.task(process=True, retry=1)
def book():
    with current().transaction() as conn:
        app.enqueue("follow_up", connection=conn)
        current().save(conn.exec_driver_sql("SELECT current_schema()").scalar())
"""


@on_postgres
@pytest.mark.timeout(40)
def test_a_child_process_connects_as_the_engine_does(empty_database, tmp_path, monkeypatch):
    sql(empty_database, "CREATE SCHEMA shop")
    (tmp_path / "shop_jobs.py").write_text(MODULE.format(url=empty_database))
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("shop_jobs")
    del sys.modules["shop_jobs"]
    monkeypatch.setitem(sys.modules, "shop_jobs", module)
    module.book.enqueue()
    [run] = module.app.tick()
    assert (run.state, run.checkpoint, len(module.app.runs(task="follow_up"))) == ("succeeded", "shop", 1)
    assert sql(empty_database, "SELECT schemaname FROM pg_tables WHERE tablename = 'tocsin_queue'") == ["shop"]
    module.app._backend.close()
