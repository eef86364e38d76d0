from importlib import import_module

import pytest
from sqlalchemy import make_url

from tests.services import absent, engine_for
from tocsin import current

on_servers = pytest.mark.parametrize("database", ["postgres", "mysql"])
on_postgres = pytest.mark.parametrize("database", ["postgres"])
on_mysql = pytest.mark.parametrize("database", ["mysql"])


def installed(driver):
    """mysqlclient is not among the tests' requirements, as it must be compiled."""
    try:
        return import_module(driver)
    except ImportError:
        return absent(f"{driver} is not installed")


def sql(url, *statements):
    """Runs the statements, and returns the first column of the last."""
    with engine_for(url, isolation_level="AUTOCOMMIT").connect() as conn:
        result = [conn.exec_driver_sql(statement) for statement in statements][-1]
        return result.scalars().all() if result.returns_rows else None


def changed(url, query=None, **parts):
    return make_url(url).set(**parts).update_query_dict(query or {}).render_as_string(hide_password=False)


def seen_by(app, statement):
    """The last value of the first row that a handler's transaction gets."""

    def ask():
        with current().transaction() as conn:
            return conn.exec_driver_sql(statement).one()[-1]

    app.task(ask, name="ask", retry=1).enqueue()
    [run] = app.tick()
    assert run.state == "succeeded", run.reason
    return run.result


def plain_connection(driver, url):
    """With rows that are no tuples, as many applications have them."""
    module, address = installed(driver), make_url(url)
    if driver == "sqlite3":
        conn = module.connect(address.database)
        conn.row_factory = lambda cursor, row: dict(enumerate(row))
        return conn
    if driver == "psycopg":
        return module.connect(url, row_factory=import_module("psycopg.rows").dict_row)
    if driver == "psycopg2":
        return module.connect(url, cursor_factory=import_module("psycopg2.extras").RealDictCursor)
    rows = import_module(f"{driver}.cursors").DictCursor
    return module.connect(**address.translate_connect_args(username="user"), cursorclass=rows, charset="utf8mb4")
