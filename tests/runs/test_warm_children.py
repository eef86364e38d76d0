"""`process="reuse"`. Each child is an interpreter to start, so one test checks several things."""

import importlib
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from tests.support import lines, wait_for
from tocsin import Progress

MODULE = """
import atexit, contextvars, logging, os, threading, time
from tocsin import ClaimLost, Scheduler, current

app = Scheduler(grace=0)
left_over = contextvars.ContextVar("left_over", default=None)
contexts = []

def note(what):
    with open(os.path.join(os.path.dirname(__file__), f"life-{os.getpid()}"), "a") as file:
        print(what, file=file)

@app.setup
def pool():
    note("set up")
    atexit.register(note, "exited")
    yield
    note("torn down")

@app.task(process="reuse", recycle_after=3, retry=1, logs=True)
def work(how: str = "plain"):
    assert left_over.get() is None
    left_over.set(how)
    logging.getLogger("shop").info("doing %s", how)
    for earlier in contexts:
        earlier.progress(99)
        try:
            earlier.save("from an earlier attempt")
        except ClaimLost:
            pass
    contexts.append(current())
    if how == "crash":
        os._exit(3)
    if how == "hang":
        for done in range(1001):
            current().progress(done, 1000, str(os.getpid()))
        time.sleep(600)
    return os.getpid()

@app.task(process="reuse")
async def other():
    current().progress(1)
    current().progress(2)
    return os.getpid()
"""


@pytest.fixture
def jobs(file_store, tmp_path, monkeypatch):
    (tmp_path / "warm_jobs.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("warm_jobs")
    with module.app:
        yield module
    module.app._backend.close()
    del sys.modules["warm_jobs"]


def test_a_child_is_set_up_once_serves_attempts_apart_and_exits_in_order(jobs):
    app = jobs.app
    runs = [app.wait(task.enqueue(), 90) for task in (jobs.work, jobs.other, jobs.work, jobs.work)]
    first, second = runs[0].result, runs[3].result
    assert [run.result for run in runs] == [first, first, first, second]
    assert len({first, second, os.getpid()}) == 3
    assert [(run.checkpoint, run.progress) for run in runs[1:3]] == [(None, Progress(2)), (None, None)]
    assert app.logs(runs[2]).count("doing plain") == 1
    app.stop()
    for pid in (first, second):
        assert lines(Path(f"life-{pid}")) == ["set up", "torn down", "exited"]
        assert not psutil.pid_exists(pid)


def test_a_child_is_replaced_after_a_crash_a_cancel_and_a_death_between_attempts(jobs):
    app = jobs.app
    crashed = app.wait(jobs.work.enqueue("crash"), 90)
    assert crashed.reason == "its process exited with code 3"
    assert "doing crash" in app.logs(crashed)

    hung = jobs.work.enqueue("hang")
    wait_for(lambda: (progress := app.get_run(hung).progress) and progress.done == 1000, 90)
    app.cancel(hung)
    assert not psutil.pid_exists(int(app.wait(hung, 30).progress.note))

    idle = app.wait(jobs.work.enqueue(), 90).result
    os.kill(idle, signal.SIGKILL)
    wait_for(lambda: os.waitid(os.P_PID, idle, os.WEXITED | os.WNOHANG | os.WNOWAIT))
    assert app.wait(jobs.work.enqueue(), 90).state == "succeeded"
