"""Work that would be the same in thousands of tests, done once in each process."""

from contextlib import suppress
from functools import cache

import typer.testing
from sqlalchemy import Engine, create_engine
from sqlalchemy.util import LRUCache

from tocsin.store import migrate

_apply, _get_command = migrate._apply, cache(typer.main.get_command)


@cache
def _new_store():
    """What the migrations leave in an empty SQLite database, as statements."""
    engine = create_engine("sqlite://")
    with engine.begin() as conn:
        _apply(0, connection=conn)
        # Indexes keep their order, which breaks ties between plans.
        schema = conn.exec_driver_sql("SELECT sql FROM sqlite_master WHERE name NOT LIKE 'sqlite_%' ORDER BY rowid")
        statements = [*schema.scalars(), *(sql for sql in conn.connection.iterdump() if sql.startswith("INSERT"))]
    engine.dispose()
    return statements


def copy_new_stores(monkeypatch):
    """A new store on SQLite is copied from one that was migrated, in a tenth of the time."""
    statements = _new_store()

    def apply(current, **target):
        conn = target.get("connection")
        if current or conn is None or conn.dialect.name != "sqlite":
            return _apply(current, **target)
        for sql in statements:
            conn.exec_driver_sql(sql)
        return None

    monkeypatch.setattr(migrate, "_apply", apply)


def build_commands_once(monkeypatch):
    """Typer's runner would read the signatures of all commands for each call."""
    monkeypatch.setattr(typer.testing, "_get_command", _get_command)


def share_default_tls_context():
    """PyMySQL would load every root certificate for each connection, though it checks none by default."""
    with suppress(ImportError):
        from pymysql.connections import Connection

        create = Connection._create_ssl_ctx
        default = cache(lambda: create(None, {}))
        Connection._create_ssl_ctx = lambda conn, options: default() if options == {} else create(conn, options)


class _SharedStatements(LRUCache):
    """SQLAlchemy's keys start with an engine's own dialect. These have what tells one dialect's SQL from another's."""

    @staticmethod
    def _shared(key):
        dialect, *rest = key
        quote = dialect.identifier_preparer.initial_quote
        return type(dialect), dialect.server_version_info, dialect.paramstyle, quote, *rest

    def get(self, key, default=None):
        return super().get(self._shared(key), default)

    def __setitem__(self, key, value):
        super().__setitem__(self._shared(key), value)


def share_compiled_statements():
    """Each test has engines of its own, which would compile the same statements again."""
    statements = _SharedStatements(3000)
    Engine._compiled_cache = property(lambda engine: statements, lambda engine, own: None)
