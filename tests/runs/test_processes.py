"""`process=True`. Each attempt starts an interpreter, so one test checks several things."""

import importlib
import os
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support import lines, wait_for
from tocsin import BadInput
from tocsin.testing import sandbox

MODULE = """
import asyncio, contextvars, datetime, os, subprocess, sys, time
from sqlalchemy import text
from tocsin import Retry, Scheduler, current

app = Scheduler(grace=0)
wrapped = contextvars.ContextVar("wrapped")

@app.wrap
def session():
    wrapped.set(os.getpid())
    yield

@app.task(process=True, retry=Retry(2, delay=0))
async def resume(day: datetime.date):
    if current().checkpoint is None:
        await current().save.aio(day.year)
        os._exit(3)
    with current().transaction() as conn:
        app.enqueue("follow_up", connection=conn)
        current().save(current().checkpoint + 1)
    return [os.getpid(), wrapped.get()]

@app.task(process=True, retry=1)
def divide():
    app.enqueue("follow_up")
    return 1 / 0

@app.task(process=True, retry=1)
def spin():
    helper = subprocess.Popen([sys.executable, "-I", "-S", "-c", "import time; time.sleep(600)"])
    with open("pids", "w") as file:
        print(os.getpid(), helper.pid, sep="\\n", file=file)
    time.sleep(600)

if __name__ == "__main__":
    app.serve()
"""


@pytest.fixture
def jobs(file_store, tmp_path, monkeypatch):
    (tmp_path / "process_jobs.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("process_jobs")
    yield module
    module.app.stop()
    module.app._backend.close()
    del sys.modules["process_jobs"]


def spinning():
    wait_for(lambda: len(lines(Path("pids"))) == 2, 90)
    return lines(Path("pids"))


def have_ended(pids):
    """An orphan that nobody has reaped yet has ended too."""
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE:
                return False
    return True


def test_a_child_has_its_arguments_wraps_checkpoint_and_transaction_and_may_die(jobs):
    jobs.resume.enqueue("2027-01-04")
    (run,) = jobs.app.tick()
    assert (run.state, run.checkpoint, run.errors) == ("succeeded", 2028, ["its process exited with code 3"])
    assert run.result[0] == run.result[1] != os.getpid()
    assert len(jobs.app.runs(task="follow_up")) == 1


def test_a_child_of_a_sandbox_leaves_the_real_store_alone_and_its_traceback_is_kept(jobs):
    with sandbox(jobs.app, store="sqlite:///test.db"):
        jobs.divide.enqueue()
        (run, *_) = jobs.app.tick()
        assert len(jobs.app.runs(task="follow_up")) == 1
    assert not Path("store.db").exists()
    assert (run.state, run.reason) == ("failed", "ZeroDivisionError: division by zero")
    assert "in divide" in run.errors[0]


def test_a_child_follows_the_flags_and_does_not_repeat_what_its_module_enqueues(processes, make_app):
    Path("eager.py").write_text(MODULE + "divide.enqueue()")
    assert processes.tocsin("run", "eager.py", "--once", "--store", "sqlite:///flag.db").wait(60) == 0
    assert [run.task for run in make_app("sqlite:///flag.db").runs()] == ["follow_up", "divide"]
    assert not Path("tocsin.db").exists()


def test_a_timeout_kills_the_child(jobs):
    jobs.app.add_job("brief", jobs.spin, "@yearly", timeout="100ms", run_on_start=True)
    assert [(run.state, run.reason) for run in jobs.app.tick()] == [("failed", "timeout")]


def test_cancel_kills_the_child_and_its_own_children(jobs):
    with jobs.app as app:
        run, pids = jobs.spin.enqueue(), spinning()
        assert not have_ended(pids)
        app.cancel(run)
        assert app.wait(run, 30).state == "cancelled"
    wait_for(lambda: have_ended(pids))


def test_the_child_of_a_script_ends_when_the_script_is_killed(jobs, processes):
    jobs.spin.enqueue()
    process, pids = processes.python("process_jobs.py"), spinning()
    process.kill()
    wait_for(lambda: have_ended(pids))


def test_an_import_that_fails_in_the_child_costs_an_attempt(jobs):
    Path("process_jobs.py").write_text("import a_library_that_has_gone")
    jobs.divide.options(retry=1).enqueue()
    (run,) = jobs.app.tick()
    assert (run.state, run.attempt) == ("failed", 1) and "a_library_that_has_gone" in run.reason


def test_a_closure_is_refused(memory):
    def closure(): ...

    with pytest.raises(BadInput, match=r"top level.*closure"):
        memory.task(closure, process=True)
    with pytest.raises(BadInput, match="top level"):
        memory.add_job("nightly", memory.task(closure), "@daily", process=True)
