"""A long history and a deep queue cost a claim nothing. Work is counted by the database, not timed."""

from contextlib import contextmanager

import pytest
from sqlalchemy import Engine, Pool, event

from tests.services import engine_for
from tests.support import wait_for
from tocsin.store import queue, tables

ROWS = 10_000
STEPS_PER_UNIT = 10  # of SQLite's virtual machine, which takes at least this many for a row


def multiply(url, table, task):
    """Copy a task's one row, under ids that Tocsin will not come to."""
    columns = ", ".join(column.name for column in table.c if column.name != "id")
    hundred = " UNION ALL ".join(f"SELECT {number} AS n" for number in range(100))
    with engine_for(url).begin() as conn:
        conn.exec_driver_sql(
            f"INSERT INTO {table.name} (id, {columns}) SELECT -(id * {ROWS} + a.n * 100 + b.n), {columns} "
            f"FROM {table.name}, ({hundred}) AS a, ({hundred}) AS b WHERE task = '{task}'"
        )
        if conn.dialect.name != "sqlite":  # as the servers soon would by themselves
            conn.exec_driver_sql(f"ANALYZE {'TABLE' * (conn.dialect.name == 'mysql')} {table.name}")


@contextmanager
def listening(target, name, listener):
    event.listen(target, name, listener)
    try:
        yield
    finally:
        event.remove(target, name, listener)


def rows_read(database, url, action):
    """By the connections that `action` opens and closes."""
    counts = []
    if database == "postgres":
        before = _postgres_reads(url)
        action()
        return int(_postgres_reads(url) - before)

    def count_steps(raw, _):
        raw.set_progress_handler(lambda: counts.append(1), STEPS_PER_UNIT)

    def count_reads(raw, _):
        with raw.cursor() as cursor:
            cursor.execute("SHOW SESSION STATUS LIKE 'Handler_read%'")
            counts.extend(int(value) for _, value in cursor.fetchall())

    with listening(Pool, *(("connect", count_steps) if database == "sqlite" else ("close", count_reads))):
        action()
    return sum(counts)


def _postgres_reads(url):
    with engine_for(url, isolation_level="AUTOCOMMIT").connect() as conn:
        # A backend reports its counts when it ends.
        others = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        wait_for(lambda: conn.exec_driver_sql(others).scalar() == 0)
        return conn.exec_driver_sql(
            "SELECT (SELECT sum(seq_tup_read) FROM pg_stat_user_tables) "
            "+ (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes)"
        ).scalar()


def test_claims_read_no_more_on_a_large_store_than_on_an_empty_one(database, empty_database, make_app, clock):
    app = make_app(empty_database, clock=clock)
    for name in ("done", "future", "urgent"):
        app.task(lambda: None, name=name)
    app.enqueue("done")
    app.tick()
    app.enqueue("future", delay="1d"), app.enqueue("unknown")

    def work_off_some():
        worker = make_app(empty_database, clock=clock, tasks=["done", "future", "urgent"], slots=5)
        for name in ("done", "future", "urgent"):
            worker.task(lambda: None, name=name)
        worker.enqueue_many("urgent", [None] * 10)
        assert len(worker.tick()) == 10
        worker._backend.close()

    app._backend.close()
    on_empty = rows_read(database, empty_database, work_off_some)
    multiply(empty_database, tables.history, "done")
    multiply(empty_database, tables.queue, "future")
    multiply(empty_database, tables.queue, "unknown")
    assert on_empty > 0 and rows_read(database, empty_database, work_off_some) < on_empty + ROWS / 5


@pytest.mark.parametrize("database", ["sqlite"])
def test_pruning_a_long_history_goes_in_small_transactions(empty_database, make_app, clock):
    app, deleted = make_app(empty_database, clock=clock, retention="1d"), [0]
    app.task(lambda: None, name="done").enqueue()
    app.tick()
    multiply(empty_database, tables.history, "done")
    clock.advance("2d")

    def count(conn, cursor, statement, *_):
        deleted[-1] += cursor.rowcount if statement.startswith("DELETE FROM tocsin_history") else 0

    with listening(Engine, "after_cursor_execute", count), listening(Engine, "commit", lambda _: deleted.append(0)):
        app.tick()
    assert app.runs() == []
    assert sum(deleted) == ROWS + 1 and max(deleted) <= 2000


@pytest.mark.parametrize("database", ["postgres", "mysql"])
def test_pruning_does_not_wait_for_a_job_that_an_open_transaction_holds(store, engine, make_app, clock):
    app = make_app(clock=clock, retention="1d")
    app.add_job("held", app.task(lambda: None, name="done"), "@yearly")
    for _ in range(2):
        app.run_now("held"), app.enqueue("done"), app.backfill("held", "2026-01-01", "2026-01-01", rerun=True)
        app.tick()
    clock.advance("2d")
    with engine.begin() as conn:
        app.add_job("held", "done", "@yearly", connection=conn)
        app.tick()
        assert {run.job for run in app.runs()} == {"held"} and len(app.runs(state="succeeded")) == 4
    app.tick()
    assert len(app.runs(state="succeeded")) == 1


def test_a_claim_reads_no_more_behind_many_throttled_runs(database, empty_database, make_app, clock):
    def worker():
        app = make_app(empty_database, clock=clock)
        app.task(lambda: None, name="narrow", rate="3/m")
        return app

    def tick():
        clock.advance("2m")
        app = worker()
        assert len(app.tick()) == 3
        app._backend.close()

    app = worker()
    app.enqueue_many("narrow", [None] * 7)
    app._backend.close()
    tick()
    behind_few = rows_read(database, empty_database, tick)
    multiply(empty_database, tables.queue, "narrow")
    assert behind_few > 0 and rows_read(database, empty_database, tick) < behind_few + ROWS / 5


@pytest.mark.parametrize("database", ["postgres"])
def test_the_planner_learns_of_many_new_jobs_at_once(empty_database, make_app, clock):
    app = make_app(empty_database, clock=clock)
    app.task(lambda: None, name="done")
    app.add_jobs({"name": f"job-{number}", "task": "done", "schedule": "@yearly"} for number in range(5000))
    with engine_for(empty_database).connect() as conn:
        assert conn.exec_driver_sql("SELECT reltuples FROM pg_class WHERE relname = 'tocsin_jobs'").scalar() == 5000


@pytest.mark.parametrize("database", ["postgres"])
def test_plans_made_for_an_empty_store_suit_a_large_one(database, empty_database, make_app, clock):
    """A live instance keeps them until the tables are next analysed."""
    app = make_app(empty_database, clock=clock)
    app.job("* * * * *", name="beat")(lambda: None)
    task = app.task(lambda: None, name="work")

    def work_a_little():
        clock.advance("1m")
        assert app.wait(task.enqueue(), 30).state == "succeeded"
        wait_for(lambda: app.get_job("beat").next_run_at > clock.now())

    def grow_and_work():
        with app:
            work_a_little()
            app.enqueue_many(task, [None] * ROWS, delay="1d")
            work_a_little()
        app._backend.close()

    app.jobs(), app._backend.close()
    assert rows_read(database, empty_database, grow_and_work) < ROWS / 5


@pytest.mark.parametrize("database", ["postgres"])
def test_a_busy_queue_is_vacuumed(empty_database, make_app, monkeypatch):
    monkeypatch.setattr("tocsin.engine.vacuum.EVERY_RUNS", 10)
    app, engine = make_app(empty_database), engine_for(empty_database, isolation_level="AUTOCOMMIT")
    app.enqueue_many(app.task(lambda: None, name="work"), [None] * 10)
    vacuumed = "SELECT relname FROM pg_stat_user_tables WHERE vacuum_count > 0"
    with app, engine.connect() as conn:
        wait_for(lambda: {*conn.exec_driver_sql(vacuumed).scalars()} == {"tocsin_queue", "tocsin_jobs"})


@pytest.mark.parametrize("database", ["sqlite", "mysql"])
def test_locking_many_runs_reads_no_others(database, empty_database, make_app, clock):
    app = make_app(empty_database, clock=clock)
    ids = [run.id for run in app.enqueue_many("wanted", [None] * 2000)]
    app.enqueue("other")

    def lock():
        assert len(app._backend.store.write(lambda db: queue.lock(db, ids))) == len(ids)
        app._backend.close()

    app._backend.close()
    among_few = rows_read(database, empty_database, lock)
    multiply(empty_database, tables.queue, "other")
    assert among_few > 0 and rows_read(database, empty_database, lock) < among_few + ROWS / 5
