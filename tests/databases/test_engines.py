"""An `Engine` as the store: its settings hold, whatever its driver."""

import ssl

import pytest
from sqlalchemy import NullPool, create_engine, event, make_url
from sqlalchemy.ext.asyncio import create_async_engine

from tests.databases.support import installed, on_mysql, on_postgres, seen_by, sql
from tests.services import engine_for, fresh_database
from tocsin import BadInput, StoreError

SCHEMAS = "SELECT schemaname FROM pg_tables WHERE tablename = 'tocsin_queue'"
IN_SHOP = {"psycopg2": {"options": "-c search_path=shop"}, "asyncpg": {"server_settings": {"search_path": "shop"}}}


def engine_with(driver, url, **options):
    installed({"psycopg_async": "psycopg", "mysqldb": "MySQLdb"}.get(driver, driver))
    url = make_url(url).set(drivername=f"{make_url(url).get_backend_name()}+{driver}", query={})
    return (create_async_engine if "async" in driver else create_engine)(url, poolclass=NullPool, **options)


def configured(driver, url, way, arguments):
    """An engine whose driver gets these arguments in one of the three ways."""
    if way == "creator":
        return engine_with(driver, "postgresql://", creator=lambda: installed(driver).connect(url, **arguments))
    engine = engine_with(driver, url, connect_args=arguments if way == "connect_args" else {})
    if way == "hook":
        event.listen(getattr(engine, "sync_engine", engine), "do_connect", lambda *given: given[-1].update(arguments))
    return engine


@pytest.fixture
def with_tls(database, own_server, tmp_path):
    server = own_server(database)
    with fresh_database(database, tmp_path, server.url) as url:
        yield url, str(server.certificate)


@on_postgres
@pytest.mark.parametrize(
    ("driver", "way"),
    [
        *[("psycopg2", way) for way in ("connect_args", "hook", "creator")],
        *[("asyncpg", way) for way in ("connect_args", "hook")],
        ("psycopg_async", "connect_args"),
    ],
)
def test_the_schema_and_the_demand_for_tls_hold(with_tls, make_app, driver, way, monkeypatch):
    url, certificate = with_tls
    sql(url, "CREATE SCHEMA shop")
    monkeypatch.setenv("PGSSLMODE", "disable")
    tls = {"sslmode": "verify-full", "sslrootcert": certificate}
    tls = {"ssl": ssl.create_default_context(cafile=certificate)} if driver == "asyncpg" else tls
    app = make_app(configured(driver, url, way, tls | IN_SHOP.get(driver, IN_SHOP["psycopg2"])))
    assert seen_by(app, "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()") is True
    assert sql(url, SCHEMAS) == ["shop"]


@on_postgres
@pytest.mark.parametrize("driver", ["psycopg2", "asyncpg"])
def test_a_search_path_that_a_listener_sets_holds(empty_database, make_app, driver):
    sql(empty_database, "CREATE SCHEMA shop")
    engine = engine_with(driver, empty_database)

    @event.listens_for(getattr(engine, "sync_engine", engine), "connect", insert=True)
    def set_search_path(raw, record):
        raw.cursor().execute("SET search_path = shop")
        raw.commit()

    make_app(engine).jobs()
    assert sql(empty_database, SCHEMAS) == ["shop"]


@on_postgres
@pytest.mark.parametrize("driver", ["psycopg2", "asyncpg"])
def test_tables_that_are_only_where_the_url_leads_are_used(empty_database, make_app, driver, caplog):
    sql(empty_database, "CREATE SCHEMA shop")
    run = make_app(empty_database).enqueue("work")
    assert make_app(engine_with(driver, empty_database, connect_args=IN_SHOP[driver])).runs() == [run]
    assert sql(empty_database, SCHEMAS) == ["public"]
    assert caplog.text.count("move the tocsin_ tables") == 1


@on_postgres
def test_a_creator_is_refused_only_if_it_hides_tls_settings(with_tls, make_app):
    asyncpg, (url, _) = installed("asyncpg"), with_tls
    plain, hidden = (
        engine_with("asyncpg", url, async_creator=lambda mode=mode: asyncpg.connect(url, ssl=mode))
        for mode in ("disable", "require")
    )
    assert make_app(plain).jobs() == []
    with pytest.raises(BadInput, match="TLS settings"):
        make_app(hidden).jobs()


@on_mysql
@pytest.mark.parametrize("driver", ["pymysql", "mysqldb"])
def test_a_mysql_engine_keeps_its_tls_and_stores_any_text(with_tls, make_app, driver):
    url, certificate = with_tls
    app = make_app(engine_with(driver, url, connect_args={"ssl": {"ca": certificate}, "charset": "utf8"}))
    assert seen_by(app, "SHOW STATUS LIKE 'Ssl_cipher'")
    assert app.get_run(app.enqueue("🔔", {"text": "🔔"})).args == {"text": "🔔"}


@on_postgres
def test_an_error_in_a_hook_is_a_store_error(store, make_app):
    engine = engine_for(store)
    event.listen(engine, "do_connect", lambda *_: open("no-token"))  # noqa: PTH123, SIM115
    with pytest.raises(StoreError, match="no-token"):
        make_app(engine).jobs()


@pytest.mark.parametrize("database", ["sqlite"])
def test_an_engines_text_factory_is_not_applied_to_our_rows(make_app, engine):
    event.listen(engine, "connect", lambda raw, _: setattr(raw, "text_factory", bytes))
    app = make_app(engine)
    assert app.get_run(app.enqueue("ship", key="é")).key == "é"
