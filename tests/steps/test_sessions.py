"""Steps that use the application's own SQLAlchemy sessions and connections."""

import asyncio
from typing import Annotated

import pytest
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from tests.services import engine_for
from tocsin import Depends, current, step

INSERT, COUNT = text("/* why */ INSERT INTO entries VALUES (2, 0)"), text("SELECT count(*) FROM entries")


class Base(DeclarativeBase):
    pass


class Entry(Base):
    __tablename__ = "entries"
    id: Mapped[int] = mapped_column(primary_key=True)
    cents: Mapped[int] = mapped_column(default=0)


@pytest.fixture
def shop(local, tmp_path):
    """An engine on the store's own file, with one entry."""
    engine = engine_for(f"sqlite:///{tmp_path}/local.db")
    Base.metadata.create_all(engine)
    with Session(engine) as db, db.begin():
        db.add(Entry(id=1))
    return engine


def assert_refused(app, run):
    assert (run.state, app.steps(run)) == ("failed", [])
    assert "commit inside the step" in run.reason


def test_a_step_that_leaves_its_writes_uncommitted_is_refused(local, shop):
    def get_session():
        with Session(shop) as db, db.begin():
            yield db

    writes = {
        "add": lambda db: db.add(Entry(id=2)),
        "change": lambda db: setattr(db.get(Entry, 1), "cents", 5),
        "delete": lambda db: db.delete(db.get(Entry, 1)),
        "execute": lambda db: db.execute(INSERT),
        "flush": lambda db: (db.add(Entry(id=2)), db.flush()),
        "enqueue": lambda db: local.enqueue("other", connection=db),
        "raise": lambda db: (db.execute(INSERT), 1 / 0),
    }

    @local.task
    def captures(how: str, db: Annotated[Session, Depends(get_session)]):
        step(lambda: writes[how](db) and None, name="write")()

    @local.task
    def passes(kind: str):
        with Session(shop) if kind == "session" else shop.connect() as db:
            db.scalar(COUNT)
            step(lambda db: db.execute(INSERT).rowcount, name="write")(db)

    for task, argument in [*((captures, how) for how in writes), (passes, "session"), (passes, "connection")]:
        task.enqueue(argument)
        assert_refused(local, *local.tick())
    with shop.connect() as conn:
        assert conn.execute(text("SELECT * FROM entries")).all() == [(1, 0)]


def test_a_step_may_read_commit_or_roll_back(local, shop, clock):
    def get_session():
        with Session(shop) as db:
            yield db

    @local.task
    def flow(db: Annotated[Session, Depends(get_session)]):
        step(lambda: db.get(Entry, 1).cents, name="read")()
        step(lambda: db.execute(INSERT) and db.rollback(), name="undo")()
        step(lambda: db.execute(INSERT) and (db.commit() or db.scalar(COUNT)), name="commit")()
        step(lambda conn: local.enqueue("other", connection=conn).id, name="join", transactional=True)()
        with shop.connect().execution_options(isolation_level="AUTOCOMMIT") as conn:
            step(lambda conn: conn.execute(text("INSERT INTO entries VALUES (3, 0)")).rowcount, name="auto")(conn)
        current().sleep("1s")
        return db.scalar(COUNT)

    flow.enqueue()
    local.tick()
    clock.advance("1s")
    assert [run.result for run in local.tick()] == [3]


@pytest.mark.parametrize("database", ["postgres"])
@pytest.mark.parametrize("opened", [AsyncSession, lambda engine: engine.connect()], ids=["session", "connection"])
def test_of_async_steps_only_the_one_that_does_not_commit_is_refused(app, store, opened):
    async def get_db():
        engine = create_async_engine(store.replace("postgresql:", "postgresql+psycopg:"))
        try:
            async with opened(engine) as db:
                await db.execute(text("CREATE TEMPORARY TABLE entries (id int, cents int)"))
                yield db
        finally:
            await engine.dispose()

    @app.task
    async def flow(commits: bool, db: Annotated[object, Depends(get_db)]):
        written, other_is_stored = asyncio.Event(), asyncio.Event()

        @step
        async def write():
            await db.execute(INSERT)
            written.set()
            await other_is_stored.wait()
            if commits:
                await db.commit()

        writing = asyncio.ensure_future(write())
        await step(written.wait)()
        other_is_stored.set()
        await writing

    good, bad = flow.enqueue(True), flow.enqueue(False)
    app.tick()
    assert app.get_run(good).state == "succeeded"
    assert "step 'write' returned with uncommitted" in app.get_run(bad).reason
    assert [each.name for each in app.steps(bad)] == ["wait"]
