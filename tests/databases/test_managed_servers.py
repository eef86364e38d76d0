"""Servers as hosts set them up: with a key required on every table, and accounts that may change none."""

import uuid
from contextlib import contextmanager

import pytest
from sqlalchemy.exc import DBAPIError
from typer.testing import CliRunner

from tests.databases.support import changed, on_mysql, on_postgres, on_servers, sql
from tests.promises import test_stored_format
from tests.services import engine_for, fresh_database
from tocsin import StoreError
from tocsin.cli.commands import cli

recorded = test_stored_format.recorded


@pytest.fixture
def empty_database(database, own_server, tmp_path):
    with fresh_database(database, tmp_path, own_server(database).url) as url:
        yield url


@contextmanager
def requiring_keys(url):
    sql(url, "CREATE TABLE keyless (n INTEGER)")
    if url.startswith("postgresql"):
        switches, undo = ["CREATE PUBLICATION everything FOR ALL TABLES"], ["DROP PUBLICATION everything"]
    else:
        [version] = sql(url, "SELECT VERSION()")
        names = "sql_safe_updates", "innodb_force_primary_key" if "MariaDB" in version else "sql_require_primary_key"
        switches, undo = ([f"SET GLOBAL {name} = {value}" for name in names] for value in ("ON", "OFF"))
    sql(url, *switches)
    try:
        with pytest.raises(DBAPIError, match=r"replica identity|safe update"):
            sql(url, "DELETE FROM keyless")
        yield
    finally:
        sql(url, *undo)


def use_every_table(app, url, clock):
    work = app.task(lambda: None, name="work", concurrency=1)
    with engine_for(url).begin() as conn:
        app.add_job("hourly", work, "0 * * * *", connection=conn)
        app.retry(app.cancel(app.enqueue(work, tags=["a"], connection=conn), connection=conn), connection=conn)
    app.pause(queue="default")
    app.resume(queue="default")
    clock.advance("1h")
    assert [run.state for run in app.tick() if run.task == "work"] == ["succeeded"] * 2
    with engine_for(url).begin() as conn:
        app.remove_job("hourly", connection=conn)
    clock.advance("400d")
    app.tick()
    assert app.runs(task=work, tag="a") == []


@on_servers
def test_a_new_store_where_keys_are_required(empty_database, make_app, clock):
    with requiring_keys(empty_database):
        use_every_table(make_app(empty_database, clock=clock), empty_database, clock)


@on_servers
@pytest.mark.parametrize("recorded", ["format_1"], indirect=True)
def test_an_upgraded_store_where_keys_are_required(recorded, empty_database, make_app, clock):
    with requiring_keys(empty_database):
        test_stored_format.test_work_carries_on_from_a_recorded_store(recorded, empty_database, make_app)
        assert "is finished" in CliRunner().invoke(cli, ["migrate", "--finish", "--store", empty_database]).output
        use_every_table(make_app(empty_database, clock=clock, namespace="other"), empty_database, clock)


@on_mysql
def test_a_store_that_release_1_0_failed_to_make(empty_database, make_app):
    sql(empty_database, "CREATE TABLE tocsin_version (version INTEGER NOT NULL, oldest_reader INTEGER NOT NULL)")
    with requiring_keys(empty_database):
        assert make_app(empty_database).jobs() == []


@on_postgres
def test_an_account_that_may_only_change_rows(empty_database, make_app, clock):
    role = f"app_{uuid.uuid4().hex}"
    sql(empty_database, f"CREATE ROLE {role} LOGIN", "REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    url = changed(empty_database, username=role)
    with pytest.raises(StoreError, match="permission denied"):
        make_app(url).jobs()
    make_app(empty_database).jobs()
    sql(
        empty_database,
        f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {role}",
        f"GRANT USAGE ON ALL SEQUENCES IN SCHEMA public TO {role}",
    )
    use_every_table(make_app(url, clock=clock), url, clock)
