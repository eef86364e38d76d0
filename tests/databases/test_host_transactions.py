"""`connection=` at each isolation level, with savepoints, and with the drivers' own connections."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import pytest
from sqlalchemy import make_url, select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from tests.databases.support import changed, installed, on_mysql, on_postgres, on_servers, plain_connection, sql
from tests.services import engine_for, fresh_database
from tests.support import wait_for
from tocsin import Await, BadInput, StoreError, current

NIGHTLY = "0 2 * * *"
drivers = pytest.mark.parametrize(
    ("database", "driver"),
    [
        ("sqlite", "sqlite3"),
        ("postgres", "psycopg"),
        ("postgres", "psycopg2"),
        ("mysql", "pymysql"),
        ("mysql", "MySQLdb"),
    ],
)


@on_servers
@pytest.mark.parametrize("options", [{}, {"concurrency": 1}])
def test_transactions_that_add_different_jobs_all_commit(app, store, orders, options):
    engine = engine_for(store, isolation_level="REPEATABLE READ")
    together = threading.Barrier(4, timeout=10)
    app.jobs()

    def sign_up(n):
        with engine.begin() as conn:
            conn.execute(orders.insert().values(n=n))
            app.add_job(f"digest-{n}", f"digest-{n}", NIGHTLY, connection=conn, **options)
            together.wait()  # so none may wait for another's lock

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(sign_up, range(12)))
    assert len(app.jobs()) == 12


@on_servers
def test_a_real_deadlock_is_told_as_one(app, engine):
    together = threading.Barrier(2, timeout=10)
    for name in "ab":
        app.add_job(name, "work", NIGHTLY)

    def replace(names):
        with engine.begin() as conn:
            app.add_job(names[0], "work", "0 3 * * *", connection=conn)
            together.wait()
            app.add_job(names[1], "work", "0 4 * * *", connection=conn)

    with ThreadPoolExecutor(2) as threads:
        [error] = filter(None, [each.exception() for each in [threads.submit(replace, n) for n in ("ab", "ba")]])
    assert isinstance(error, StoreError)
    assert "deadlock" in str(error).lower() and "deadlock" in str(error.__cause__).lower()


@on_servers
def test_a_key_is_judged_by_the_present_not_by_the_callers_snapshot(app, store):
    work = app.task(lambda: None, name="work")
    ended = work.options(key="ended").enqueue()
    with engine_for(store, isolation_level="REPEATABLE READ").begin() as conn:
        conn.exec_driver_sql("SELECT count(*) FROM tocsin_queue")
        app.tick()
        taken = work.options(key="taken").enqueue()
        assert work.options(key="taken", connection=conn).enqueue().id == taken.id
        again = work.options(key="ended", connection=conn).enqueue()
        assert work.options(key="ended", connection=conn).enqueue().id == again.id != ended.id
    assert {run.id for run in app.tick()} == {taken.id, again.id}


@on_postgres
def test_a_job_that_the_snapshot_cannot_see_is_a_serialization_failure(app, store):
    app.jobs()
    with engine_for(store, isolation_level="REPEATABLE READ").connect() as conn:
        conn.exec_driver_sql("SELECT 1")
        app.add_job("nightly", "work", NIGHTLY)
        with pytest.raises(StoreError, match="run it again") as failure:
            app.add_job("nightly", "work", "0 3 * * *", connection=conn)
    assert failure.value.__cause__.sqlstate == "40001"


@on_servers
def test_another_database_with_our_tables_is_refused(app, database, empty_database, make_app):
    other = make_app(empty_database)
    other.jobs()
    with engine_for(empty_database).begin() as conn, pytest.raises(BadInput, match="but the store is"):
        app.enqueue("work", connection=conn)
    assert other.runs() == []


@on_servers
def test_a_database_of_the_same_name_on_another_server_is_refused(database, empty_database, own_server, make_app):
    name, server = empty_database.rpartition("/")[2], own_server(database)
    sql(server.url, f"CREATE DATABASE {name}")
    twin = server.admin.url.set(database=name)
    make_app(twin).jobs()
    with engine_for(twin).begin() as conn, pytest.raises(BadInput, match="but the store is"):
        make_app(empty_database).enqueue("work", connection=conn)


def test_a_schema_translate_map_is_for_the_callers_tables_only(app, engine):
    with engine.execution_options(schema_translate_map={None: "tenant"}).begin() as conn:
        app.add_job("nightly", "work", NIGHTLY, connection=conn)
        app.enqueue("work", key="k", connection=conn)
        assert conn.get_execution_options()["schema_translate_map"] == {None: "tenant"}
    assert len(app.runs(task="work")) == 2


@pytest.mark.parametrize("in_session", [False, True])
def test_listeners_hear_after_the_commit_and_only_of_what_was_committed(app, engine, orders, in_session):
    heard = []
    app.on("job.added")(lambda event: heard.append((event.job, app.run_now(event.job).job)))
    app.jobs()
    with Session(engine) if in_session else engine.connect() as conn:
        conn.execute(orders.insert().values(n=1))
        with conn.begin_nested() as older:
            app.add_job("in an older savepoint", "work", NIGHTLY, connection=conn)
            older.rollback()
        app.add_job("kept", "work", NIGHTLY, connection=conn)
        with conn.begin_nested() as outer:
            with conn.begin_nested():
                app.add_job("released, then undone", "work", NIGHTLY, connection=conn)
            outer.rollback()
        with conn.begin_nested():
            app.add_job("released", "work", NIGHTLY, connection=conn)
        assert heard == []
        conn.commit()
    assert heard == [("kept", "kept"), ("released", "released")]


@on_postgres
def test_listeners_hear_nothing_of_a_commit_that_fails(app, engine):
    heard = []
    app.on("job.added")(heard.append)
    with pytest.raises(IntegrityError), engine.begin() as conn:
        conn.exec_driver_sql("CREATE TEMP TABLE t (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
        conn.exec_driver_sql("INSERT INTO t VALUES (1), (1)")
        app.add_job("nightly", "work", NIGHTLY, connection=conn)
    assert heard == []


@drivers
def test_calls_commit_and_roll_back_with_a_plain_connection(app, store, engine, orders, driver):
    task, added = app.task(lambda text: text, name="ship"), []
    app.on("job.added")(lambda event: added.append(event.job))
    with closing(plain_connection(driver, store)) as conn:
        for end, n in (conn.rollback, 1), (conn.commit, 2):
            keyed = task.options(connection=conn, key=f"k{n}")
            assert keyed.enqueue(f"{n} 🔔 100%").id == keyed.enqueue("twice").id
            conn.cursor().execute(f"INSERT INTO {orders.name} VALUES ({n})")
            app.enqueue_many(task, [{"text": f"{n}a"}, {"text": f"{n}b"}], connection=conn)
            app.add_job(f"job{n}", task, NIGHTLY, {"text": ""}, connection=conn)
            assert added == []
            end()
        assert wait_for(lambda: added) == [job.name for job in app.jobs()] == ["job2"]
        app.remove_job("job2", connection=conn)
        conn.commit()
    assert sorted(run.result for run in app.tick()) == ["2 🔔 100%", "2a", "2b"]
    with engine.connect() as conn:
        assert (conn.scalars(select(orders.c.n)).all(), app.jobs()) == ([2], [])


@drivers
def test_changes_to_runs_commit_and_roll_back_with_a_plain_connection(app, store, driver):
    asking = app.task(lambda: current().input or Await(None, fields=["ok"]), name="ask").enqueue()
    app.tick()
    waiting, cancelled = app.enqueue("other"), app.cancel(app.enqueue("other"))
    with closing(plain_connection(driver, store)) as conn:
        for end, states in (
            (conn.rollback, ["pending", "cancelled", "awaiting_input"]),
            (conn.commit, ["cancelled", "pending", "pending"]),
        ):
            app.cancel(waiting, connection=conn)
            app.retry(cancelled, connection=conn)
            app.provide(asking, {"ok": True}, connection=conn)
            end()
            assert [app.get_run(run).state for run in (waiting, cancelled, asking)] == states
    assert [run.result for run in app.tick()] == [{"ok": True}]


@drivers
def test_a_plain_connection_in_autocommit_is_joined_only_after_begin(app, store, database, driver):
    app.jobs()
    with closing(plain_connection(driver, store)) as conn:
        if database == "mysql":
            conn.autocommit(True)
        else:
            setattr(conn, *(("isolation_level", None) if database == "sqlite" else ("autocommit", True)))
        kept = app.enqueue("kept", connection=conn)
        conn.cursor().execute("BEGIN")
        app.enqueue("undone", connection=conn)
        conn.cursor().execute("ROLLBACK")
    assert app.runs() == [kept]


@drivers
def test_a_plain_connection_that_is_closed_or_leads_elsewhere_gets_our_errors(app, store, database, driver, tmp_path):
    with (
        fresh_database(database, tmp_path) as elsewhere,
        closing(plain_connection(driver, elsewhere)) as conn,
        pytest.raises(BadInput, match="but the store is"),
    ):
        app.enqueue("work", connection=conn)
    with pytest.raises(StoreError):
        app.enqueue("work", connection=conn)


@on_servers
def test_a_closed_connection_and_a_session_that_cannot_connect_get_our_errors(app, store, engine):
    with engine.connect() as closed:
        pass
    with pytest.raises(StoreError, match="closed"):
        app.enqueue("work", connection=closed)
    with Session(engine_for(changed(store, database="absent"))) as session, pytest.raises(StoreError, match="absent"):
        app.enqueue("work", connection=session)


@on_mysql
def test_a_connection_with_three_byte_utf8_stores_any_text(app, store):
    with engine_for(store, connect_args={"charset": "utf8", "sql_mode": ""}).begin() as conn:
        names = partial(conn.exec_driver_sql, "SELECT @@character_set_client, @@collation_connection")
        before = names().one()
        run = app.enqueue("🔔", {"text": "é🔔"}, connection=conn)
        assert names().one() == before
    assert (app.get_run(run).task, app.get_run(run).args) == ("🔔", {"text": "é🔔"})


@pytest.mark.parametrize("database", ["sqlite"])
@pytest.mark.parametrize("factory", [bytes, lambda raw: raw.decode("latin-1")])
@pytest.mark.parametrize("is_plain", [True, False])
def test_a_text_factory_of_the_callers_is_not_applied_to_our_rows(app, store, engine, factory, is_plain):
    first = app.enqueue("ship", {"to": "Zürich"}, key="é")
    with closing(sqlite3.connect(make_url(store).database) if is_plain else engine.connect()) as conn:
        native = conn if is_plain else conn.connection.driver_connection
        native.text_factory = factory
        assert app.enqueue("ship", key="é", connection=conn) == first
        assert native.text_factory is factory


@on_servers
def test_a_connection_that_reads_text_as_bytes_is_refused(app, store, database):
    if database == "postgres":
        conn = installed("psycopg").connect(store, client_encoding="SQL_ASCII")
    else:
        conn = installed("pymysql").connect(
            **make_url(store).translate_connect_args(username="user"), use_unicode=False
        )
    with closing(conn), pytest.raises(BadInput, match="reads text as bytes"):
        app.enqueue("ship", connection=conn)


def test_what_is_no_connection_is_named_with_its_package(make_app):
    with closing(sqlite3.connect(":memory:")) as conn, pytest.raises(BadInput, match=r"'sqlite3\.Cursor'"):
        make_app("memory").enqueue("ship", connection=conn.cursor())


@on_mysql
def test_a_connection_without_the_drivers_converters_is_refused(app, store):
    pymysql, given = installed("pymysql"), make_url(store).translate_connect_args(username="user")
    for conv in ({}, pymysql.converters.encoders):
        conn = pymysql.connect(**given, conv=conv, autocommit=None)  # setting that would need a converter
        with closing(conn), pytest.raises(BadInput, match="conv="):
            conn.begin()
            app.enqueue("ship", connection=conn)
    with closing(pymysql.connect(**given, conv=pymysql.converters.conversions, autocommit=True)) as conn:
        assert [app.enqueue("ship", connection=conn)] == app.runs()
