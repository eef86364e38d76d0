"""Processes that are killed, frozen or told to stop in mid-run."""

import os
import signal
import socket

import pytest

from tests.faults.forks import end
from tests.faults.journal import true_time
from tests.support import wait_for
from tocsin import Every

on_sqlite = pytest.mark.parametrize("database", ["sqlite"])
on_servers = pytest.mark.parametrize("database", ["postgres", "mysql"])
pytestmark = pytest.mark.usefixtures("store")


def test_after_a_kill_a_restart_resumes_the_same_run_from_its_checkpoint(program, serve, journal):
    app = program()
    run, first = app.enqueue("waits"), serve()
    wait_for(lambda: journal.read("saved"))
    end(first)
    journal.write("go")
    second = serve()
    finished = app.wait(run, 30)
    assert (finished.state, finished.result, finished.errors) == ("succeeded", second.pid, [])
    assert [(start.run, start.checkpoint) for start in journal.read("start")] == [(run.id, None), (run.id, "half")]


@on_sqlite
def test_a_run_that_may_not_be_recovered_fails_as_interrupted(program, serve, journal):
    app = program()
    run, first = app.enqueue("at_most_once"), serve()
    wait_for(lambda: journal.read("saved"))
    end(first)
    app.start()
    finished = app.wait(run, 30)
    assert (finished.state, finished.reason, len(journal.read("start"))) == ("failed", "interrupted", 1)


@on_sqlite
def test_a_run_that_kills_three_processes_fails_as_crashed(program, serve, journal):
    app = program()
    run = app.enqueue("dies")
    for _ in range(3):
        serve(lease=0.5).join(30)
    survivor = serve()
    finished = app.wait(run, 30)
    assert (finished.state, finished.reason, len(journal.read("start"))) == ("failed", "crashed", 3)
    assert survivor.is_alive()


@on_sqlite
def test_each_run_of_a_dead_process_is_recovered_after_its_own_lease(program, serve, journal):
    app = program(own_lease=1)
    short, usual, first = app.enqueue("own_lease"), app.enqueue("waits"), serve(lease=100, own_lease=1)
    wait_for(lambda: len(journal.read("saved")) == 2)
    end(first)
    journal.write("go")
    app.start()
    assert app.wait(short, 30).result == os.getpid()
    assert (app.get_run(usual).state, len(journal.read("start", run=usual.id))) == ("running", 1)


@on_servers
def test_a_process_that_wakes_to_find_its_run_taken_is_rejected_and_carries_on(program, serve, journal):
    app = program(tasks=["overwrites"], lease=10)
    run, frozen = app.enqueue("overwrites"), serve()
    wait_for(lambda: journal.read("start"))
    os.kill(frozen.pid, signal.SIGSTOP)
    other = serve(tasks=["overwrites"], lease=10)
    wait_for(lambda: journal.read("start", pid=other.pid))
    # With the new owner held still, the old one is the first to write.
    os.kill(other.pid, signal.SIGSTOP)
    journal.write("go")
    os.kill(frozen.pid, signal.SIGCONT)
    wait_for(lambda: journal.read("overwrote", pid=frozen.pid))
    assert app.get_run(run).checkpoint is None
    assert app.wait(app.enqueue("quick"), 30).host.endswith(f":{frozen.pid}")
    os.kill(other.pid, signal.SIGCONT)
    finished = app.wait(run, 30)
    assert (finished.result, finished.checkpoint) == (other.pid, other.pid)


@on_sqlite
def test_a_job_runs_again_soon_after_the_holder_of_its_turn_is_killed(program, serve, journal):
    app = program()
    app.add_job("exclusive", "waits", Every("200ms"))
    first = serve()
    wait_for(lambda: journal.read("saved"))
    app.start()
    end(first)
    killed_at = true_time()
    journal.write("go")
    wait_for(lambda: len({start.run for start in journal.read("start")}) > 1)
    assert 0 < journal.read("start")[1].at - killed_at < 1 + 5


@on_servers
def test_a_locked_job_and_a_locked_roster_hold_up_no_other_recovery(program, serve, journal, engine):
    app = program(lease=1)
    app.add_job("held", "waits", "@yearly")
    of_job, other, first = app.run_now("held"), app.enqueue("waits"), serve()
    wait_for(lambda: len(journal.read("saved")) == 2)
    app.start()
    with engine.begin() as conn:
        for table, name in [("marks", "roster"), ("jobs", "held")]:
            row = f"namespace = '{os.environ['TOCSIN_NAMESPACE']}' AND name = '{name}'"
            assert conn.exec_driver_sql(f"SELECT 1 FROM tocsin_{table} WHERE {row} FOR UPDATE").all()
        end(first)
        journal.write("go")
        assert app.wait(other, 30).state == "succeeded"
    wait_for(lambda: sorted(each.live for each in app.health().instances) == [False, True])
    assert app.wait(of_job, 30).state == "succeeded"


@on_sqlite
def test_a_handler_that_hangs_on_the_network_at_shutdown_is_resumed_elsewhere(program, serve, journal):
    app = program()
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(30)
        run, first = app.enqueue("listens", {"port": server.getsockname()[1]}), serve(lease=100, grace=0.2)
        with server.accept()[0]:
            wait_for(lambda: journal.read("start"))
            first.terminate()
            first.join(30)
            assert first.exitcode == 0
        app.start()
        with server.accept()[0] as second:
            second.sendall(b"answer")
            finished = app.wait(run, 30)
    assert (finished.result, finished.attempt) == ("answer", 1)
