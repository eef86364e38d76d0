import asyncio
import logging
import socket
import threading
from datetime import datetime

import pytest
from sqlalchemy import create_engine, inspect, make_url
from sqlalchemy.ext.asyncio import create_async_engine

from tests.services import engine_for
from tests.support import free_port
from tocsin import BadInput, NotFound, Scheduler, StoreError, current

ASYNC_DRIVERS = {"sqlite": "sqlite+aiosqlite", "postgres": "postgres+asyncpg", "mysql": "mariadb+aiomysql"}


def test_constructing_and_decorating_touch_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it connected"))
    before = set(threading.enumerate())
    for app in Scheduler(), Scheduler(f"mysql://127.0.0.1:{free_port()}/db", bus=f"amqp://127.0.0.1:{free_port()}"):
        app.job("@daily", name="nightly")(lambda: None)
        app.on("run.*")(print)
    assert set(threading.enumerate()) <= before
    assert list(tmp_path.iterdir()) == []


def test_the_default_store_is_a_file_of_prefixed_tables(make_app, tmp_path):
    make_app().enqueue("work")
    tables = inspect(engine_for(f"sqlite:///{tmp_path}/tocsin.db")).get_table_names()
    assert tables
    assert all(name.startswith("tocsin_") for name in tables)


def test_an_argument_outranks_a_variable(make_app, monkeypatch, clock):
    for name, value in {"STORE": "memory", "SLOTS": "7", "NAME": "shop", "TZ": "Asia/Tokyo", "PLAN": "False"}.items():
        monkeypatch.setenv(f"TOCSIN_{name}", value)
    with make_app(slots=3, clock=clock) as app:
        (instance,) = app.health().instances
        assert (instance.name, instance.slots, instance.plan, instance.work) == ("shop", 3, False, True)
        assert app.enqueue("work", at="2027-02-01T09:00").due_at == datetime.fromisoformat("2027-02-01T00:00Z")


@pytest.mark.parametrize(
    ("name", "value"),
    [("slots", "0"), ("slots", "many"), ("lease", "soon"), ("tz", "Mars/Base"), ("plan", "maybe"), ("grace", "-1s")],
)
def test_a_bad_setting_is_named_with_its_value(name, value, monkeypatch):
    with pytest.raises(BadInput, match=f"{name}.*{value}"):
        Scheduler(**{name: value})
    monkeypatch.setenv(f"TOCSIN_{name.upper()}", value)
    with pytest.raises(BadInput, match=f"{name}.*{value}"):
        Scheduler()


def test_disabled_starts_nothing(make_app, monkeypatch, tmp_path):
    monkeypatch.setenv("TOCSIN_ENABLED", "false")
    with make_app() as app:
        app.serve()
    assert list(tmp_path.iterdir()) == []


def test_log_false_leaves_only_errors(make_app, monkeypatch, clock, caplog):
    caplog.set_level(logging.INFO)
    monkeypatch.setenv("TOCSIN_LOG", "false")
    app = make_app("memory", clock=clock)
    app.task(lambda n: 1 / n, name="divide", retry=1)
    app.enqueue_many("divide", [{"n": 0}, {"n": 1}])
    app.tick()
    assert [record.levelname for record in caplog.records if record.name == "tocsin"] == ["ERROR"]


def test_memory_warns_unless_it_has_a_clock(make_app, memory, caplog):
    with memory:
        assert "in memory" not in caplog.text
    with make_app("memory"):
        assert "in memory" in caplog.text


def test_an_engine_or_an_async_url_reaches_the_same_store(app, store, database, engine, make_app, clock):
    url = make_url(store).set(drivername=ASYNC_DRIVERS[database])
    if database == "postgres":
        url = url.update_query_dict({"prepared_statement_cache_size": "0", "ssl": "prefer"})
    run = make_app(url.render_as_string(hide_password=False), clock=clock).enqueue("work")
    worker = make_app(engine, clock=clock)
    worker.task(lambda: current().run_id, name="work")
    worker.tick()
    assert app.get_run(run).result == run.id


def test_the_hosts_engine_keeps_its_pool_and_its_transactions(file_store, make_app):
    engine = create_engine(file_store, pool_size=1, max_overflow=0, pool_timeout=1)
    with make_app(engine) as app:
        assert app.wait(app.task(lambda: 1, name="work").enqueue(), 20).result == 1
        with engine.connect() as conn:
            lost = app.enqueue("other", connection=conn)
    with pytest.raises(NotFound):
        app.get_run(lost)
    engine.dispose()


def test_an_async_engine_will_do(file_store, make_app):
    engine = create_async_engine(file_store.replace("sqlite", "sqlite+aiosqlite", 1))
    run = make_app(engine).enqueue("work")
    assert make_app().get_run(run).task == "work"
    asyncio.run(engine.dispose())


def test_namespaces_never_see_each_other(app, make_app, clock):
    other = make_app(clock=clock, namespace=f"{app._runtime.settings.namespace.upper()}x")
    for each, name in (app, "ours"), (other, "theirs"):
        each.task(lambda name=name: name, name="work", concurrency=1)
    ours, theirs = app.enqueue("work", key="k"), other.enqueue("work", key="k")
    app.add_job("nightly", "work", "0 2 * * *")
    assert other.jobs() == []
    for call in other.get_run, other.cancel, other.retry:
        with pytest.raises(NotFound):
            call(ours)
    assert [(run.id, run.result) for run in other.tick()] == [(theirs.id, "theirs")]
    assert app.get_run(ours).state == "pending"


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("redis://me:hunter2@localhost/0", "redis"),
        ("postgresql//me:hunter2@localhost/db", "write it like"),
        ("postgresql:/me:hunter2@localhost/db", "write it like"),
        ("postgresql://me:hunter2@localhost:port/db", "write it like"),
        ("postgresql://me:hunter2/db", "write it like"),
        ("postgresql://me:a@hunter2@localhost/db", "%40"),
        ("postgresql://me:a@b/hunter2@localhost/db", "%40"),
        ("host=localhost password='a hunter2'", "write it like"),
        (b"postgresql://me:hunter2@localhost/db", "bytes"),
        ("mysql://me:hunter2@localhost", "no database"),
        ("sqlite://jobs.db", "three slashes"),
        ("jobs.db", "jobs.db"),
    ],
)
def test_a_bad_store_is_refused_without_its_password(url, cause):
    with pytest.raises(BadInput, match=cause) as refusal:
        Scheduler(url)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("kind", ["postgresql", "mysql"])
def test_an_unreachable_store_is_named_without_its_password(kind, make_app):
    app = make_app(f"{kind}://me:hunter2@127.0.0.1:{free_port()}/db")
    with pytest.raises(StoreError, match=r"127\.0\.0\.1") as failure:
        app.start()
    health = app.health()
    assert not health
    assert "hunter2" not in f"{failure.value} {health} {app!r}"
