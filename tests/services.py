"""The servers that tests use: on loopback, or wherever a variable says."""

import os
import shutil
import socket
import uuid
from contextlib import contextmanager

import pytest
from sqlalchemy import NullPool, create_engine, make_url

SERVERS = {
    "postgres": ("TEST_POSTGRES_URL", "postgresql://postgres@127.0.0.1:5432/postgres"),
    "mysql": ("TEST_MYSQL_URL", "mysql://root@127.0.0.1:3306/mysql"),
    "rabbitmq": ("TEST_AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/"),
}
DRIVERS = {"postgresql": "postgresql+psycopg", "mysql": "mysql+pymysql", "mariadb": "mysql+pymysql"}
PORTS = {"postgres": 5432, "mysql": 3306, "rabbitmq": 5672}


def absent(what):
    """Skip the test and say why; in CI, where everything must be tested, fail it."""
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(what)
    pytest.skip(what)


def server_url(name):
    variable, default = SERVERS[name]
    url = os.environ.get(variable, default)
    address = make_url(url)
    try:
        socket.create_connection((address.host, address.port or PORTS[name]), timeout=5).close()
    except OSError:
        absent(f"no {name} at {address.host}:{address.port or PORTS[name]}: start it, or set {variable}")
    return url


def program(*names, extra_path=""):
    """The path of the first of these programs that is installed."""
    path = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin", extra_path])
    return next(filter(None, (shutil.which(name, path=path) for name in names)), None) or absent(
        f"{names[0]} is not installed"
    )


def engine_for(url, **options):
    """A plain SQLAlchemy engine on a store's database, as an application would have."""
    address = make_url(url)
    address = address.set(drivername=DRIVERS.get(address.drivername, address.drivername))
    return create_engine(address, poolclass=NullPool, **options)


@contextmanager
def fresh_database(kind, folder, server=None):
    """The URL of a new, empty database, which is dropped afterwards."""
    if kind == "sqlite":
        yield f"sqlite:///{folder}/tocsin-{uuid.uuid4().hex[:8]}.db"
        return
    server, name = server or server_url(kind), f"tocsin_test_{uuid.uuid4().hex}"
    admin = engine_for(server, isolation_level="AUTOCOMMIT")
    with admin.connect() as conn:
        conn.exec_driver_sql(f"CREATE DATABASE {name}")
    try:
        yield make_url(server).set(database=name).render_as_string(hide_password=False)
    finally:
        with admin.connect() as conn:
            can_force = kind == "postgres" and conn.dialect.server_version_info >= (13,)
            if kind == "postgres" and not can_force:
                conn.exec_driver_sql(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'")
            conn.exec_driver_sql(f"DROP DATABASE {name}" + " WITH (FORCE)" * can_force)
