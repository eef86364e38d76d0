"""A store that goes away, restarts, fills up, hides behind a pooler or loses a reply."""

import gc

import pytest
from psycopg import Notify
from sqlalchemy import make_url

from tests.faults import programs
from tests.faults.proxy import COMMIT, Proxy
from tests.faults.servers import pgbouncer, private_server
from tests.services import PORTS, engine_for
from tests.support import wait_for
from tocsin import Every, NotFound, Retry, StoreError, current
from tocsin.model.rows import NEVER
from tocsin.store import queue
from tocsin.store.claiming.base import Claim

on_servers = pytest.mark.parametrize("database", ["postgres", "mysql"])


@on_servers
def test_with_the_store_away_for_a_minute_the_scheduler_says_so_and_catches_up(database, store, make_app, clock):
    ran = []
    with Proxy(store, PORTS[database]) as link, make_app(link.url, clock=clock, lease="5m") as app:
        app.job(Every("10s"), name="often", misfire="all")(lambda: ran.append(current().scheduled_for))
        wait_for(lambda: app.runs(task="often"))
        with link.cut():
            clock.advance("1m")
            wait_for(lambda: any("is failing" in problem for problem in app.health().problems))
            with pytest.raises(StoreError):
                app.run_now("often")
        wait_for(lambda: len(ran) == 6)
        wait_for(app.health)
    assert ran == sorted(set(ran))


def test_after_postgres_restarts_notifications_are_heard_again(make_app, monkeypatch):
    # So that nothing but a notification wakes the worker.
    monkeypatch.setattr("tocsin.store.dialects.base.Dialect.poll_seconds", 1000)
    with private_server("postgres") as server:
        worker, client = make_app(server.url, lease=1000), make_app(server.url)
        worker.task(lambda: "done", name="quick")
        with worker:
            server.crash()
            assert not worker.health()
            server.start()
            wait_for(client.health)
            for _ in range(5):
                assert client.wait(client.enqueue("quick"), 30).result == "done"


@on_servers
def test_a_transaction_whose_commit_loses_its_reply_has_its_effect_once(database, store, make_app):
    effects = []
    with Proxy(store, PORTS[database]) as link:
        app = make_app(link.url)

        @app.task(retry=Retry(attempts=2, delay=0))
        def pays():
            if not current().checkpoint:
                with current().transaction():
                    current().save("paid")
                    effects.append(link.drop_after(COMMIT))

        run = app.enqueue("pays")
        wait_for(lambda: app.tick() is not None and app.get_run(run).state == "succeeded")
        assert [delivered.is_set() for delivered in effects] == [True]
        assert app.get_run(run).attempt == 2


@pytest.mark.parametrize("database", ["postgres"])
def test_everything_works_behind_pgbouncer_in_transaction_mode(empty_database, make_app):
    with pgbouncer(empty_database) as pooler:
        apps, seen = [make_app(pooler.url), make_app(pooler.url)], []

        def double(number: int):
            with current().transaction() as conn:
                seen.append(conn.exec_driver_sql("SELECT current_database()").scalar())
                current().save(number)
            return 2 * number

        for app in apps:
            app.job(Every("100ms"), name="often")(lambda: None)
            numbers = app.task(lambda: list(range(20)), name="numbers")
            app.pipe(numbers, map=app.task(double, concurrency=2), then=app.task(lambda all: sum(all), name="add"))
            app.start()
        app.enqueue("numbers")
        assert wait_for(lambda: app.runs(task="add", state="succeeded"))[0].result == 380
        wait_for(lambda: app.stats("often").runs > 6)  # psycopg would prepare a statement on its sixth use
        assert seen == [make_url(empty_database).database] * 20
        # The pooler hands the listeners' notices to any connection, which must not hoard them.
        assert sum(type(thing) is Notify for thing in gc.get_objects()) <= len(apps)
        for app in apps:
            assert app.health().problems == []
            app.stop()


@pytest.mark.parametrize("database", ["postgres"])
@pytest.mark.parametrize(("threshold", "prepares"), [(5, True), (None, False)])
def test_an_engine_that_forbids_prepared_statements_gets_none(empty_database, make_app, threshold, prepares):
    app = make_app(engine_for(empty_database, connect_args={"prepare_threshold": threshold}))
    app.enqueue("work")
    prepared = app._backend.store.read(lambda db: db.fetch("SELECT statement FROM pg_prepared_statements"))
    assert bool(prepared) == prepares


@pytest.mark.parametrize("database", ["postgres"])
def test_a_statement_that_the_driver_has_dropped_is_prepared_again(app):
    store = app._backend.store
    store.write(lambda db: queue.promote(db, 0))
    run = app.enqueue("work", delay="1s")
    with pytest.raises(NotFound):  # it rolls back, and the driver then drops all that the connection has prepared
        app.remove_job("absent")
    wanted = Claim(store.namespace, 1, 1, "host:1", "host", "default", ("other",), 1, 0, False, NEVER, NEVER)
    store.write(lambda db: (queue.heads(db, wanted), queue.promote(db, NEVER)))  # a new statement, and a dropped one
    assert store.read(lambda db: queue.get(db, [run.id]))[0].state == "ready"


@pytest.mark.parametrize("database", ["sqlite"])
def test_a_full_disk_is_reported_and_loses_nothing(store, fork, journal, make_app):
    process = fork(programs.fill_the_disk, journal)
    process.join(90)
    assert process.exitcode == 0
    (refusal,) = journal.read("refused")
    assert "store.db" in refusal.text and "disk" in refusal.text
    acknowledged = {entry.run: "succeeded" for entry in journal.read("enqueued")}
    assert acknowledged and {run.id: run.state for run in make_app().runs()} == acknowledged
