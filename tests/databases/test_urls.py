"""URLs as hosts hand them out, and databases that cannot hold a store."""

import sqlite3
from urllib.parse import quote

import pytest
from sqlalchemy import make_url

from tests.databases.support import changed, on_mysql, on_postgres, on_servers, seen_by, sql
from tests.services import engine_for, fresh_database
from tocsin import BadInput, StoreError, TocsinError

ENCRYPTED = {
    "postgres": "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()",
    "mysql": "SHOW STATUS LIKE 'Ssl_cipher'",
}


@pytest.fixture
def server(database, own_server, tmp_path):
    server = own_server(database)
    with fresh_database(database, tmp_path, server.url) as url:
        server.store = url.partition("?")[0]
        yield server


@pytest.mark.parametrize(
    ("database", "cases"),
    [
        ("postgres", {"ssl=true": True, "ssl=false": False, "sslmode=no-verify&supa=base-pooler.x": True}),
        ("mysql", {"ssl-mode=REQUIRED": True, "ssl=true": True, "ssl-mode=DISABLED&reconnect=true": False}),
        ("mysql", {"ssl-mode=VERIFY_IDENTITY&ssl-ca={}": True, "ssl_ca={}&ssl_verify_identity=true": True}),
    ],
)
def test_tls_is_as_the_url_says(database, server, make_app, cases):
    for query, is_encrypted in cases.items():
        app = make_app(f"{server.store}?{query.format(server.certificate)}")
        assert bool(seen_by(app, ENCRYPTED[database])) == is_encrypted, query


@on_mysql
@pytest.mark.parametrize("query", ["ssl-mode=VERIFY_CA", "sslaccept=strict", 'ssl={"rejectUnauthorized":true}'])
def test_a_certificate_that_nobody_vouches_for_is_refused(server, make_app, query):
    with pytest.raises(StoreError, match="certificate"):
        make_app(f"{server.store}?{query}").jobs()


@on_servers
def test_the_host_may_be_the_path_of_a_socket(database, server, make_app):
    url, path = make_url(server.store), server.folder if database == "postgres" else server.folder / "socket"
    run = make_app(server.store.replace(url.host, quote(str(path), safe=""))).enqueue("work")
    assert make_app(server.store).runs() == [run]


@on_postgres
@pytest.mark.parametrize("query", [{"prepare_threshold": "0"}, {"pgbouncer": "true", "connection_limit": "1"}])
def test_a_url_for_a_pooler_gets_no_prepared_statements(store, make_app, query):
    app = make_app(changed(store, query))
    app.enqueue("work")
    assert app._backend.store.read(lambda db: db.fetch("SELECT statement FROM pg_prepared_statements")) == []


@on_postgres
def test_a_schema_in_the_url_holds_the_tables(empty_database, make_app):
    sql(empty_database, "CREATE SCHEMA shop")
    make_app(changed(empty_database, {"schema": "shop"})).jobs()
    assert sql(empty_database, "SELECT schemaname FROM pg_tables WHERE tablename = 'tocsin_queue'") == ["shop"]


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://me:hunter2@127.0.0.1:1/db?sslmod=require", "'sslmod': did you mean 'sslmode'"),
        ("postgresql://me:hunter2@127.0.0.1:1/db?pgbouncer=perhaps", "pgbouncer"),
        ("postgresql://me:hunter2@127.0.0.1:1,127.0.0.1:x/db", "write it like"),
        ("postgresql://me:hunter2@127.0.0.1:1,127.0.0.1:2/db", "refused"),
        ("mysql://me:hunter2@127.0.0.1:1/db?colour=red", "'colour'"),
        ("mysql://me:hunter2@127.0.0.1:1/db?ssl-mode=REQUIRES", "did you mean 'required'"),
        ("mysql://me:hunter2@127.0.0.1:1/db?ssl-ca=missing.pem", "missing.pem"),
        ("mysql://me:hunter2@127.0.0.1:1/db?connect_timeout=soon", "soon"),
        ("mysql://me:hunter2€@127.0.0.1:1/db", "refused"),
        ("mysql://me:hunter2@127.0.0.1:1,127.0.0.1:2/db", "one host"),
    ],
)
def test_what_is_wrong_with_a_url_is_named(url, cause, make_app):
    with pytest.raises(TocsinError, match=cause) as error:
        make_app(url).jobs()
    assert "hunter2" not in str(error.value)


@on_postgres
@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_only_a_store_that_exists_may_be_in_another_encoding(own_server, database, make_app, encoding, caplog):
    server = own_server(database)
    sql(server.url, f"CREATE DATABASE {encoding} ENCODING '{encoding}' TEMPLATE template0")
    url = changed(server.url, database=encoding.lower())
    with pytest.raises(StoreError, match=f"{encoding}.*UTF8"):
        make_app(url).jobs()
    with engine_for(url, client_encoding="utf8").begin() as conn:
        conn.exec_driver_sql(make_app(url)._backend.store.pending_sql(0).replace("%", "%%"))
    app = make_app(url)
    assert app.get_run(app.enqueue("work", {"text": "é"})).args == {"text": "é"}
    assert encoding in caplog.text


def test_an_unknown_option_of_sqlite_is_named(make_app, caplog):
    assert make_app("sqlite:///store.db?jornal=wal&timeout=5").jobs() == []
    assert "unknown option 'jornal'" in caplog.text and len(caplog.records) == 1


def test_an_old_sqlite_is_refused_before_anything_is_stored(make_app, monkeypatch, tmp_path):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 26, 0))
    with pytest.raises(StoreError, match=r"needs 3\.\d+ or later"):
        make_app("memory").enqueue("work")


def test_memory_works_without_memdb(make_app, monkeypatch):
    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    monkeypatch.setattr(sqlite3, "connect", lambda name, **more: connect(name.replace("memdb", "absent"), **more))
    assert seen_by(make_app("memory"), "SELECT count(*) FROM tocsin_queue") == 1


def test_sqlcipher_is_refused_rather_than_left_unencrypted(make_app):
    with pytest.raises(BadInput, match="unencrypted"):
        make_app("sqlite+pysqlcipher://:hunter2@/store.db")


@pytest.mark.parametrize("before", ['"', "jdbc:", "psql '", "DATABASE_URL="])
def test_what_was_pasted_along_with_a_url_is_named(make_app, before):
    with pytest.raises(BadInput, match="it starts with") as refusal:
        make_app(f"{before}postgresql://shop:hunter2@127.0.0.1/shop").jobs()
    assert repr(before) in str(refusal.value) and "hunter2" not in str(refusal.value)


@on_postgres
def test_a_schema_that_does_not_exist_is_named(make_app, store):
    with pytest.raises(StoreError, match=r"there is no schema \W?absent"):
        make_app(changed(store, {"schema": "absent"})).jobs()
