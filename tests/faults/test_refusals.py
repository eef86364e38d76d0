"""A server that takes small writes, but for a while not those of one table."""

import logging
from functools import partial

import pytest

from tests.services import engine_for
from tests.support import wait_for
from tocsin import step
from tocsin.ops.refusals import MAX_REFUSALS

NO_ROOM = {"postgres": "RAISE disk_full", "mysql": "SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1114"}


def fail_inserts(url, database, table, how, times):
    """Returns a function that tells how many were tried. They are counted in a way that no rollback undoes."""
    engine = engine_for(url, isolation_level="AUTOCOMMIT")
    on = f"CREATE TRIGGER failing BEFORE INSERT ON {table} FOR EACH ROW"
    if table == "tocsin_history":  # a record of failure has no result, so there may be room for that
        how = f"IF NEW.result IS NOT NULL THEN {how}; END IF"
    if database == "postgres":
        count, body = "SELECT last_value FROM tries", f"IF nextval('tries') <= {times} THEN {how}; END IF; RETURN NEW;"
        statements = [
            "CREATE SEQUENCE tries",
            f"CREATE FUNCTION failing() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body} END $$",
            f"{on} EXECUTE FUNCTION failing()",
        ]
    else:
        count = "SELECT count(*) FROM tries"
        body = f"INSERT INTO tries VALUES (1); IF ({count}) <= {times} THEN {how}; END IF;"
        statements = ["CREATE TABLE tries (one int) ENGINE = MEMORY", f"{on} BEGIN {body} END"]
    with engine.connect() as conn:
        for statement in statements:
            conn.exec_driver_sql(statement)

    def tries():
        with engine.connect() as conn:
            return conn.exec_driver_sql(count).scalar()

    return tries


def run_beside(app, fail, transactional=False):
    @step(transactional=transactional)
    def add(conn=None):
        return 2

    @app.task(logs=True)
    def work():
        logging.getLogger("shop").warning("working")
        return add()

    run, tries = work.enqueue(), fail()
    with app:
        ended = app.wait(run, 60)
    assert (ended.state, ended.attempt, ended.result) == ("succeeded", 1, 2)
    assert [each.attempts for each in app.steps(run)] == [1]
    assert "working" in app.logs(run)
    return tries()


@pytest.fixture(autouse=True)
def _quick_retries(monkeypatch):
    monkeypatch.setattr("tocsin.engine.service.Service.max_backoff", 0.02)
    monkeypatch.setattr("tocsin.engine.step_store.RETRY_SECONDS", 0.01)
    monkeypatch.setattr("tocsin.engine.steps.RETRY_SECONDS", 0.01)


@pytest.mark.parametrize("database", ["postgres", "mysql"])
@pytest.mark.parametrize(
    ("table", "joined"), [("tocsin_history", False), ("tocsin_steps", False), ("tocsin_steps", True)]
)
def test_what_finds_no_room_is_stored_when_there_is_some(database, empty_database, make_app, table, joined):
    times = 2 * MAX_REFUSALS
    fail = partial(fail_inserts, empty_database, database, table, NO_ROOM[database], times)
    assert run_beside(make_app(empty_database), fail, transactional=joined) > times


@pytest.mark.parametrize("database", ["postgres"])
@pytest.mark.parametrize("table", ["tocsin_history", "tocsin_steps", "tocsin_logs"])
def test_a_connection_that_breaks_again_and_again_loses_nothing(database, empty_database, make_app, table):
    fail = partial(fail_inserts, empty_database, database, table, "PERFORM pg_terminate_backend(pg_backend_pid())", 6)
    assert run_beside(make_app(empty_database), fail) > 6


@pytest.mark.parametrize("database", ["postgres"])
def test_an_outcome_that_finds_no_room_holds_up_no_other_and_repeats_no_event(database, empty_database, make_app):
    app, heard = make_app(empty_database), []
    app.on("run.succeeded")(lambda event: heard.append(event.run.id))
    large, small = app.task(lambda: "x" * 5000, name="large").enqueue(), app.task(lambda: None, name="small")
    fail_inserts(empty_database, database, "tocsin_history", NO_ROOM[database], 10**6)
    with app:
        wait_for(lambda: "service_failing" in {problem.code for problem in app.health().problems})
        runs = [app.wait(small.enqueue(), 30) for _ in range(3)]
        assert app.get_run(large).state == "running"
        with engine_for(empty_database).begin() as conn:
            conn.exec_driver_sql("DROP TRIGGER failing ON tocsin_history")
        assert app.wait(large, 30).state == "succeeded"
    assert sorted(heard) == [large.id, *(run.id for run in runs)]
