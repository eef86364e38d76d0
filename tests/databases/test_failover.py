"""Servers that turn read-only, change places or go silent."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import make_url

from tests.databases.support import changed, on_postgres, on_servers, sql
from tests.faults.proxy import Proxy
from tests.faults.servers import pgbouncer
from tests.services import PORTS, engine_for, fresh_database
from tests.support import wait_for
from tocsin import StoreError


def works(app):
    return app.wait(app.enqueue("work"), 20).state == "succeeded"


@on_servers
def test_sessions_that_began_read_only_are_replaced(database, own_server, make_app, tmp_path):
    server = own_server(database)

    def set_read_only(value):
        if database == "postgres":
            sql(server.url, f"ALTER DATABASE {make_url(url).database} SET default_transaction_read_only = {value}")
        else:
            sql(server.url, f"SET GLOBAL TRANSACTION READ {'ONLY' if value else 'WRITE'}")

    with fresh_database(database, tmp_path, server.url) as url, Proxy(url) as link:
        app = make_app(link.url, lease="2s")
        app.task(lambda: None, name="work")
        with app:
            set_read_only(True)
            try:
                with link.cut():
                    pass
                wait_for(lambda: any("heartbeat" in text and "only" in text.lower() for text in app.health().problems))
            finally:
                set_read_only(False)
            assert works(app)
            wait_for(app.health)


@on_postgres
@pytest.mark.parametrize("as_engine", [False, True])
def test_two_hosts_lead_to_the_one_that_takes_writes(empty_database, own_server, make_app, as_engine):
    first, second = make_url(empty_database), own_server("postgres").admin.url
    if (first.username, first.password) != (second.username, None):
        sql(second, f"DO $$ BEGIN CREATE ROLE {first.username} SUPERUSER LOGIN; EXCEPTION WHEN others THEN END $$")
    sql(second, f"CREATE DATABASE {first.database}")
    second = second.set(database=first.database, username=first.username)
    tasks = "SELECT task FROM tocsin_queue"

    def make_primary(primary, standby):
        for url, read_only in (primary, False), (standby, True):
            change = f"ALTER DATABASE {url.database} SET default_transaction_read_only = {read_only}"
            sql(url.set(database="postgres"), change)

    for url in first, second:
        make_app(url).runs()
    with Proxy(first, 5432) as one, Proxy(second) as two:
        ports = [make_url(link.url).port for link in (one, two)]
        both = one.url.replace(f":{ports[0]}/", f":{ports[0]},127.0.0.1:{ports[1]}/")
        in_query = make_url(one.url).update_query_dict({"host": "127.0.0.1,127.0.0.1", "port": "{},{}".format(*ports)})
        app = make_app(engine_for(in_query) if as_engine else both)
        make_primary(second, first)
        app.enqueue("before")
        make_primary(first, second)
        with two.cut():
            wait_for(lambda: "failed" not in str(app.health().problems))
        app.enqueue("after")
    assert (sql(second, tasks), sql(first, tasks)) == (["before"], ["after"])


@pytest.mark.parametrize(("database", "pooled"), [("postgres", False), ("postgres", True), ("mysql", False)])
def test_silent_connections_are_reported_and_replaced(database, pooled, empty_database, make_app, request):
    url = empty_database
    if pooled:
        url = (pooler := pgbouncer(url)).__enter__().url
        request.addfinalizer(lambda: pooler.__exit__(None, None, None))
    with Proxy(url, PORTS[database]) as link:
        app = make_app(link.url, lease="3s")
        app.task(lambda: None, name="work")
        with app:
            assert works(app)  # or its services might still be connecting, which has a limit of its own
            link.go_silent()
            app._backend.close()  # so that it is the instance's own connections that health tells of
            wait_for(lambda: any("has not replied" in problem for problem in app.health().problems), 10)
            assert works(app)
            wait_for(app.health, 10)
            link.go_silent()
            with pytest.raises(StoreError, match="no reply from the server"):
                wait_for(lambda: link.go_silent() or not app.enqueue("other"))
            assert works(app)


@on_servers
def test_a_wait_for_a_lock_is_no_silence_but_has_its_limit(store, engine, make_app, monkeypatch):
    monkeypatch.setattr("tocsin.store.deadlines.LONGEST_WAIT_SECONDS", 1.5)
    app = make_app(lease="1s")
    app.add_job("nightly", "work", "0 2 * * *")
    with engine.connect() as conn, ThreadPoolExecutor() as threads:
        app.remove_job("nightly", connection=conn)
        error = threads.submit(app.pause, "nightly").exception(10)
    assert float(str(error).partition("no reply from the server in ")[2].split()[0]) >= 1.5


@on_servers
def test_a_server_that_accepts_and_says_nothing_is_given_up(store, make_app):
    with socket.create_server(("127.0.0.1", 0)) as mute, ThreadPoolExecutor() as threads:
        app = make_app(changed(store, host="127.0.0.1", port=mute.getsockname()[1]), lease="1s")
        with pytest.raises(StoreError, match="time"):
            threads.submit(app.jobs).result(15)
