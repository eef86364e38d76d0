"""`connection=` and `current().transaction()`: our rows and the application's, together or not at all."""

import asyncio
import threading
import uuid
from contextlib import suppress

import pytest
from sqlalchemy import Column, Integer, MetaData, NullPool, Table, create_engine, make_url, select
from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session, async_sessionmaker, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from tests.services import engine_for
from tests.support import wait_for
from tocsin import BadInput, ClaimLost, Retry, StoreError, TocsinError, current


@pytest.fixture
def orders(engine):
    table = Table(f"orders_{uuid.uuid4().hex}", MetaData(), Column("n", Integer))
    table.create(engine)
    yield table
    table.drop(engine)


def stored(engine, orders):
    with engine.connect() as conn:
        return sorted(conn.scalars(select(orders.c.n)))


def test_calls_commit_and_roll_back_with_the_caller(app, engine, orders):
    task, added = app.task(lambda n: n, name="ship"), []
    app.on("job.added")(lambda event: added.append(event.job))
    for n, make in enumerate([engine.connect, sessionmaker(engine), scoped_session(sessionmaker(engine))]):
        joined = make if isinstance(make, scoped_session) else make()
        for end, number in (joined.rollback, -1), (joined.commit, n):
            task.options(connection=joined, key=f"k{number}").enqueue(number)
            joined.execute(orders.insert().values(n=number))
            app.enqueue_many(task, [{"n": number}] * 2, connection=joined)
            app.add_job(f"job{number}", task, "0 2 * * *", {"n": number}, connection=joined)
            end()
        joined.close()
    assert stored(engine, orders) == [0, 1, 2]
    assert sorted(run.result for run in app.tick()) == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    assert [job.name for job in app.jobs()] == added == ["job0", "job1", "job2"]

    with engine.connect() as conn:
        for end, name in (conn.rollback, "job0"), (conn.commit, "job1"):
            app.remove_job(name, connection=conn)
            end()
    assert [job.name for job in app.jobs()] == ["job0", "job2"]


def test_the_first_use_of_a_database_may_be_rolled_back(empty_database, make_app, clock):
    app = make_app(empty_database, clock=clock)
    with engine_for(empty_database).connect() as conn:
        app.enqueue("lost", connection=conn)
        conn.rollback()
        app.enqueue("kept", connection=conn)
        conn.commit()
    assert [run.task for run in app.runs()] == ["kept"]


def test_a_connection_in_autocommit_stores_the_run_once(app, store):
    with engine_for(store, isolation_level="AUTOCOMMIT").connect() as conn:
        run = app.enqueue("work", connection=conn)
    assert app.runs() == [run]


def test_a_listener_sees_what_a_session_committed(app, engine):
    seen = []
    app.on("job.added")(lambda event: seen.append([job.name for job in app.jobs()]))
    app.jobs()
    with Session(engine) as session, session.begin():
        app.add_job("nightly", "work", "0 2 * * *", connection=session)
    assert seen == [["nightly"]]


@pytest.mark.parametrize(
    ("database", "driver"),
    [("sqlite", "sqlite+aiosqlite"), ("postgres", "postgresql+asyncpg"), ("postgres", "postgresql+psycopg")],
)
def test_async_connections_and_sessions_join_through_aio(app, store, driver):
    task = app.task(lambda n: n, name="ship")

    async def main():
        engine = create_async_engine(make_url(store).set(drivername=driver), poolclass=NullPool)
        scoped = async_scoped_session(async_sessionmaker(engine), asyncio.current_task)
        for n, joined in enumerate([await engine.connect(), AsyncSession(engine), scoped]):
            with pytest.raises(BadInput, match="aio"):
                app.enqueue(task, {"n": -1}, connection=joined)
            for end, number in (joined.rollback, -1), (joined.commit, n):
                await task.options(connection=joined, key=f"k{number}").enqueue.aio(number)
                await app.add_job.aio(f"job{number}", task, "0 2 * * *", {"n": number}, connection=joined)
                await end()
            await joined.close()

    asyncio.run(main())
    assert sorted(run.result for run in app.tick()) == [0, 1, 2]
    assert [job.name for job in app.jobs()] == ["job0", "job1", "job2"]


@pytest.mark.parametrize("where", ["sqlite:///store.db", "memory", "postgresql://127.0.0.1:1/db"])
def test_a_connection_to_another_database_is_refused(where, make_app):
    with engine_for("sqlite:///shop.db").begin() as conn, pytest.raises(BadInput, match="but the store is"):
        make_app(where).enqueue("work", connection=conn)


def test_a_handlers_effects_and_checkpoint_commit_together(app, engine, orders):
    added = []
    app.on("job.added")(lambda event: added.append(event.job))

    @app.task(retry=Retry(2, delay=0))
    def book():
        for n in range(current().checkpoint or 0, 3):
            with current().transaction() as conn:
                conn.execute(orders.insert().values(n=n))
                app.add_job(f"job{n}", "remind", "0 2 * * *", connection=conn)
                current().save(n + 1)
                if (n, current().attempt) == (1, 1):
                    raise OSError

    book.enqueue()
    (run,) = app.tick()
    assert (run.state, run.attempt, run.checkpoint) == ("succeeded", 2, 3)
    assert stored(engine, orders) == [0, 1, 2]
    assert added == ["job0", "job1", "job2"]


def test_a_transaction_works_in_memory(memory):
    @memory.task
    def first():
        with current().transaction() as conn:
            memory.enqueue("second", connection=conn)

    first.enqueue()
    assert [run.state for run in memory.tick()] == ["succeeded"]
    assert len(memory.runs(task="second")) == 1


@pytest.mark.parametrize("end", ["commit", "rollback"])
def test_a_handler_cannot_end_the_transaction_and_write_on(app, engine, orders, end):
    @app.task(retry=1)
    def book():
        with current().transaction() as conn:
            conn.execute(orders.insert().values(n=1))
            current().save("booked")
            with suppress(TocsinError):
                getattr(conn, end)()
            conn.execute(orders.insert().values(n=2))

    book.enqueue()
    (run,) = app.tick()
    assert (run.state, run.checkpoint, stored(engine, orders)) == ("failed", None, [])


def test_a_block_longer_than_a_third_of_the_lease_is_rolled_back(app, engine, orders):
    @app.task(retry=1, lease="3s")
    def book():
        with current().transaction() as conn:
            conn.execute(orders.insert().values(n=1))
            threading.Event().wait(1.1)
            conn.execute(orders.insert().values(n=2))

    book.enqueue()
    (run,) = app.tick()
    assert "third of the lease" in run.reason
    assert stored(engine, orders) == []


def test_a_lost_claim_commits_nothing(make_app, clock, engine, orders):
    app = make_app(clock=clock, slots=1)  # so that it cannot take the run again itself
    began, recovered, refusals = threading.Event(), threading.Event(), []

    @app.task
    def book():
        began.set()
        recovered.wait(30)
        with pytest.raises(ClaimLost), current().transaction() as conn:
            conn.execute(orders.insert().values(n=1))
        with pytest.raises(ClaimLost):
            current().save("stale")
        refusals.append(True)

    run, heir = book.enqueue(), make_app(clock=clock)
    heir.task(lambda: "resumed", name="book")
    with app:
        assert began.wait(20)
        wait_for(lambda: clock.advance("1m") or heir.tick())
        recovered.set()
        wait_for(lambda: refusals)
    run = app.get_run(run)
    assert (run.result, run.checkpoint, stored(engine, orders)) == ("resumed", None, [])


@pytest.mark.parametrize("database", ["sqlite"])
def test_each_mistake_with_a_connection_says_what_to_do(app, engine, orders, monkeypatch):
    work = app.task(lambda: None, name="work")
    work.enqueue()
    with Session(binds={orders: engine}) as session, pytest.raises(BadInput, match="bind_arguments"):
        work.options(connection=session).enqueue()
    with create_engine("sqlite://", poolclass=NullPool).begin() as conn, pytest.raises(BadInput, match="use a file"):
        work.options(connection=conn).enqueue()
    monkeypatch.setattr("tocsin.store.database.RETRY_SECONDS", 0)
    with engine.begin() as conn, pytest.raises(StoreError, match="pass it as connection="):
        conn.execute(orders.insert().values(n=1))
        work.enqueue()
