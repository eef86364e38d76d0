"""Upgrading a store of release 1.0: what waits for `tocsin migrate --finish`, and what that does."""

import signal
import sqlite3
from contextlib import closing
from contextvars import Context, ContextVar
from pathlib import Path

import psutil
import pytest
from typer.testing import CliRunner

from tests.promises.versions import stop
from tests.services import engine_for
from tests.support import lines, wait_for
from tocsin import Conflict, Retry
from tocsin.cli import cli

PROGRAM = """
from tocsin import Scheduler, StoreError
app = Scheduler()
app.task(name="echo")(lambda text="": text)
"""
TRY_TO_READ = "try: app.jobs()\nexcept StoreError as error: print(error)"
tenant = ContextVar("tenant")
on_sqlite = pytest.mark.parametrize("database", ["sqlite"])


def migrate(store, *flags, code=0):
    result = CliRunner().invoke(cli, ["migrate", "--store", store, *flags], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def enqueue_with_a_variable(app):
    app.propagate(tenant)
    with_tenant = Context()
    with_tenant.run(tenant.set, "acme")
    with_tenant.run(app.enqueue, "echo")


CALLS = {
    "a propagated variable": enqueue_with_a_variable,
    "*args": lambda app: app.enqueue("add", {"*numbers": [1, 2]}),
    "a run's queue": lambda app: app.enqueue("echo", queue="mail"),
    "a run's jitter": lambda app: app.enqueue("echo", retry=Retry(jitter=0.1)),
    "expires": lambda app: app.enqueue("echo", expires="1h"),
    "debounce": lambda app: app.enqueue("echo", key="k", debounce="1s"),
    "a job's queue": lambda app: app.add_job("queued", "echo", "@yearly", queue="mail"),
    "a job's jitter": lambda app: app.add_job("jittery", "echo", "@yearly", retry=Retry(jitter=0.1)),
    "a job's warm children": lambda app: app.add_job("warm", "echo", "@yearly", process="reuse"),
    "a deadline": lambda app: app.add_job("urgent", "echo", "@yearly", succeed_within="1h"),
    "warn_after": lambda app: app.add_job("quick", "echo", "@yearly", warn_after="1h"),
    "notify_on": lambda app: app.add_job("quiet", "echo", "@yearly", notify_on=[]),
    "notify_output": lambda app: app.add_job("chatty", "echo", "@yearly", notify_output=True),
    "mailto": lambda app: app.add_job("mailed", "echo", "@yearly", mailto="ada"),
    "a paused queue": lambda app: app.pause(queue="mail"),
    "a paused task": lambda app: app.pause(task="echo"),
    "a paused host": lambda app: app.pause(host="web-1"),
    "a removed job's runs": lambda app: app.retry(app.runs(job="gone", state="cancelled")[0]),
}
DECLARATIONS = {
    "a task's queue": lambda app: app.task(name="queued", queue="mail")(lambda: None),
    "a task's jitter": lambda app: app.task(name="jittery", retry=Retry(jitter=0.1))(lambda: None),
    "a declared job's queue": lambda app: app.job("@yearly", name="declared", queue="mail")(lambda: None),
    "a pool": lambda app: app.pool("bank", concurrency=1) or app.task(name="pay", pool="bank")(lambda: None),
}


@on_sqlite
def test_what_1_0_does_not_know_is_refused_until_the_finish(old, empty_database, make_app):
    old.run(
        "app.add_job('gone', 'echo', '@yearly'); [app.run_now('gone') for _ in 'ab']; app.remove_job('gone')", PROGRAM
    )
    client = make_app(empty_database)
    client.retry(client.runs(job="gone")[0])
    programs = {name: make_app(empty_database, name=name) for name in DECLARATIONS}
    for name, declare in DECLARATIONS.items():
        declare(programs[name])

    def stored():
        with closing(sqlite3.connect(empty_database.removeprefix("sqlite:///"))) as connection:
            return list(connection.iterdump())

    before = stored()
    for use in [*(lambda call=call: call(client) for call in CALLS.values()), *(a.start for a in programs.values())]:
        with pytest.raises(Conflict, match="tocsin migrate --finish"):
            use()
    assert stored() == before

    assert "The upgrade is finished" in migrate(empty_database, "--finish")
    for call in CALLS.values():  # with no restart
        call(client)
    for app in programs.values():
        app.start()


def test_1_0_runs_what_is_not_refused(old, empty_database, make_app):
    worker = old.start(PROGRAM)
    client = make_app(empty_database)
    tagged = client.enqueue("echo", {"text": "hello"}, tags=["a"], timeout="1m", retry=2)
    assert client.wait(tagged, 30).result == "hello"
    assert [(run.id, run.queue, run.tags) for run in client.runs(tag="a")] == [(tagged.id, "default", ["a"])]
    stop(worker)


def test_finishing_waits_for_1_0_in_every_namespace_and_then_shuts_it_out(old, empty_database, make_app):
    worker = old.start(PROGRAM.replace("Scheduler()", "Scheduler(namespace='other', name='billing')"))
    assert "Tocsin 1.0 can still use it" in migrate(empty_database)
    with make_app(empty_database) as app:  # one of this release is no obstacle
        assert "stop billing on" in (refusal := migrate(empty_database, "--finish", code=1))
        assert "(namespace other)" in refusal
        with pytest.raises(Conflict):
            app.pause(queue="mail")
        stop(worker)
        assert "The upgrade is finished" in migrate(empty_database, "--finish")
        assert "Nothing was left to finish" in migrate(empty_database, "--finish")
        app.task(name="double", queue="mail")(lambda number: 2 * number)
        assert app.wait(app.enqueue("double", {"number": 2}), 30).result == 4
    assert "Upgrade Tocsin" in old.run(TRY_TO_READ, PROGRAM)


@on_sqlite
def test_a_killed_1_0_instance_counts_until_its_lease_is_over(old, empty_database):
    old.start(PROGRAM.replace("Scheduler()", "Scheduler(lease='1s')")).kill()
    wait_for(lambda: CliRunner().invoke(cli, ["migrate", "--store", empty_database, "--finish"]).exit_code == 0)


def test_a_1_0_instance_that_was_frozen_through_the_finish_takes_no_more_runs(old, empty_database, make_app):
    worker = old.start(PROGRAM.replace("Scheduler()", "Scheduler(lease='1s')"))
    with engine_for(empty_database).begin() as conn:  # frozen with SQLite's write lock, it would stop everything
        conn.exec_driver_sql("UPDATE tocsin_version SET version = version")
        worker.send_signal(signal.SIGSTOP)
        wait_for(lambda: psutil.Process(worker.pid).status() == psutil.STATUS_STOPPED)
    wait_for(lambda: CliRunner().invoke(cli, ["migrate", "--store", empty_database, "--finish"]).exit_code == 0)
    app = make_app(empty_database)
    app.pause(task="echo")
    run = app.enqueue("echo")
    worker.send_signal(signal.SIGCONT)
    wait_for(lambda: "tocsin_needs_release_1_1" in worker.log.read_text() or app.get_run(run).finished_at)
    assert app.get_run(run).finished_at is None
    assert not any(instance.live for instance in app.health().instances)


@on_sqlite
def test_status_tells_of_an_upgrade_until_it_is_finished(old, empty_database):
    def status():
        return CliRunner().invoke(cli, ["status", "--store", empty_database], catch_exceptions=False).output

    old.run("app.jobs()", PROGRAM)
    assert "tocsin migrate --finish" in status()
    migrate(empty_database, "--finish")
    assert "tocsin migrate --finish" not in status()


@on_sqlite
def test_a_new_store_starts_finished(old, empty_database, make_app):
    assert "can still use it" not in migrate(empty_database)
    assert make_app(empty_database).enqueue("echo", queue="mail").queue == "mail"
    assert "Upgrade Tocsin" in old.run(TRY_TO_READ, PROGRAM)


RACER = """
import pathlib, sys, time
import alembic.operations, tocsin.store.migrations.m002_queues
from tocsin import Scheduler
app = Scheduler()
print("ready")
while not pathlib.Path("go").exists():
    time.sleep(0.001)
app.enqueue("echo", {"text": sys.argv[1]}, tags=["racer"])
"""


def test_several_processes_upgrade_at_once_beside_a_live_1_0(old, empty_database, processes, make_app):
    worker = old.start(PROGRAM + "app.enqueue('echo', {'text': 'before'}, delay='1h')")
    racers = [processes.python("-c", RACER, name, TOCSIN_STORE=empty_database) for name in "abc"]
    wait_for(lambda: all("ready" in lines(racer.log) for racer in racers), 60)
    Path("go").touch()
    assert [racer.wait(60) for racer in racers] == [0, 0, 0]
    client = make_app(empty_database)
    assert sorted(client.wait(run, 30).result for run in client.runs(tag="racer")) == ["a", "b", "c"]
    assert [run.args for run in client.runs(state="pending")] == [{"text": "before"}]
    stop(worker)
