"""A transactional step whose connection to the store breaks."""

import pytest
from sqlalchemy import select

from tests.databases.conftest import orders  # noqa: F401 - a fixture
from tests.databases.support import on_postgres, on_servers, sql
from tocsin import step

ENDING = {
    "postgres": ("SELECT pg_backend_pid()", "SELECT pg_terminate_backend({}, 5000)"),
    "mysql": ("SELECT connection_id()", "KILL {}"),
}


@on_servers
@pytest.mark.parametrize("cut_before", ["statement", "commit"])
def test_a_lost_transaction_costs_no_attempt(app, database, store, engine, orders, cut_before):  # noqa: F811
    ask, end = ENDING[database]
    sessions = []

    def reach(place):
        if place == cut_before and len(sessions) == 1:
            sql(store, end.format(*sessions))

    @step(transactional=True, retry=1)
    def book(conn):
        sessions.append(conn.exec_driver_sql(ask).scalar())
        reach("statement")
        conn.execute(orders.insert().values(n=len(sessions)))
        reach("commit")

    run = app.task(lambda: book(), name="flow", retry=1).enqueue()
    app.tick()
    assert [(each.state, each.attempts) for each in app.steps(run)] == [("succeeded", 1)]
    with engine.connect() as conn:
        assert conn.scalars(select(orders.c.n)).all() == [2]


@on_postgres
def test_a_commit_that_a_constraint_refuses_costs_an_attempt(app):
    calls = []

    @step(transactional=True, retry=1)
    def book(conn):
        calls.append(None)
        conn.exec_driver_sql(
            "CREATE TEMPORARY TABLE t (n int UNIQUE INITIALLY DEFERRED); INSERT INTO t VALUES (1), (1)"
        )

    app.task(lambda: book(), name="flow").enqueue()
    assert ("duplicate key" in app.tick()[0].reason, len(calls)) == (True, 1)
