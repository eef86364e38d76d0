"""Starting, stopping and `health()`."""

import asyncio
import signal
import threading

import pytest
from fastapi import FastAPI

from tests.support import lines, wait_for
from tocsin import Conflict, Every, current
from tocsin.engine.cancellation import CancellationPoller
from tocsin.engine.recorder import Recorder

PROGRAM = """
import asyncio
from tocsin import Scheduler

app = Scheduler(grace="1h")

@app.task
async def hang():
    print("began")
    await asyncio.Event().wait()

app.serve()
"""


def test_starting_twice_starts_one_instance_and_stopping_leaves_no_thread(file_store, make_app):
    app, before = make_app(), set(threading.enumerate())
    assert app.health().problems == ["no instance is live"]

    @app.task
    async def work(): ...

    for _ in range(2):
        with app, app:
            assert app.wait(work.enqueue(), 30).state == "succeeded"
            health = app.health()
            assert (bool(health), health.problems, len(health.instances)) == (True, [], 1)
            with pytest.raises(Conflict, match="already running"):
                app.tick()
        assert (bool(app.health()), app.health().instances) == (False, [])
    wait_for(lambda: set(threading.enumerate()) <= before)


def test_health_reports_a_store_that_cannot_be_opened(make_app):
    health = make_app("sqlite:///no/such/folder/store.db").health()
    assert not health.ok
    assert "no/such/folder" in health.problems[0]


def test_a_task_that_is_registered_after_the_start_is_taken(memory):
    with memory:
        assert memory.wait(memory.task(lambda: "late", name="work").enqueue(), 30).result == "late"


def test_under_a_lifespan_coroutines_run_on_the_hosts_loop(memory):
    loops, api = [], FastAPI(lifespan=memory.lifespan)

    @memory.job(Every("1h"), run_on_start=True)
    async def work():
        loops.append(asyncio.get_running_loop())

    async def main():
        async with api.router.lifespan_context(api):
            await asyncio.to_thread(wait_for, lambda: loops)
        assert loops == [asyncio.get_running_loop()]

    asyncio.run(main())
    assert memory.health().instances == []


def test_stopping_claims_no_more_and_waits_for_what_is_going(file_store, make_app, caplog):
    app, began, release = make_app(grace="1m"), threading.Event(), threading.Event()
    task = app.task(lambda: began.set() or (release.wait(30) and current().cancelled), name="work")
    caplog.set_level("INFO", "tocsin")
    going, stopping = task.enqueue(), threading.Thread(target=app.stop)
    app.start()
    assert began.wait(30)
    stopping.start()
    wait_for(lambda: "stopping" in caplog.text)
    later = task.enqueue()
    release.set()
    stopping.join()
    assert (app.get_run(going).result, app.get_run(later).state) == (False, "pending")


def test_what_outlasts_its_grace_is_handed_back_at_no_cost(store, make_app, clock):
    app, heir, began = make_app(clock=clock), make_app(clock=clock), threading.Semaphore(0)

    async def coroutine():
        await current().save.aio("half")
        began.release()
        await asyncio.Event().wait()

    def thread():
        current().save("half")
        began.release()
        wait_for(lambda: current().cancelled)

    for name, function, recover in [("coroutine", coroutine, True), ("thread", thread, True), ("once", thread, False)]:
        app.task(function, name=name, grace=0, retry=1, recover=recover).enqueue()
        heir.task(lambda: [current().attempt, current().checkpoint], name=name)
    with app:
        assert all(began.acquire(timeout=30) for _ in range(3))
    wait_for(lambda: not app.health().instances)
    assert {run.task: (run.result, run.errors) for run in heir.tick()} == {
        "coroutine": ([1, "half"], []),
        "thread": ([1, "half"], []),
    }
    assert [(run.state, run.reason) for run in heir.runs(task="once")] == [("failed", "interrupted")]


def test_a_busy_thread_keeps_its_run_after_the_stop(file_store, make_app):
    app, other, began, release = make_app(grace=0), make_app(), threading.Event(), threading.Event()
    run = app.task(lambda: began.set() or (release.wait(30) and "mine"), name="work").enqueue()
    other.task(lambda: "taken over", name="work")
    with app:
        assert began.wait(30)
    assert (other.tick(), other.get_run(run).state) == ([], "running")
    release.set()
    assert other.wait(run, 30).result == "mine"
    wait_for(lambda: not other.health().instances)


def test_a_handler_may_stop_its_own_scheduler(file_store, make_app):
    app = make_app()

    @app.task
    def last():
        app.stop()
        return "cancelled" if current().cancelled else "done"

    run = last.enqueue()
    app.serve()
    assert app.get_run(run).result == "done"


def test_exit_on_failure_records_the_attempt_and_then_serve_exits_75(file_store, make_app):
    app = make_app()
    run = app.task(lambda: 1 / 0, name="work", exit_on_failure=True).enqueue()
    handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(SystemExit) as stopped:
        app.serve()
    run = app.get_run(run)
    assert (stopped.value.code, run.state, len(run.errors)) == (75, "pending", 1)
    assert signal.getsignal(signal.SIGTERM) is handler


def test_a_process_that_ends_without_stopping_finishes_its_runs_and_signs_off(file_store, make_app, processes):
    program = """
import threading, time
from tocsin import Scheduler

app, began = Scheduler(), threading.Event()
app.task(lambda: began.set() or time.sleep(0.2), name="work").enqueue()
app.start()
began.wait()
"""
    process, app = processes.python("-c", program), make_app()
    assert (process.wait(60), process.log.read_text()) == (0, "")
    assert ([run.state for run in app.runs()], app.health().instances) == (["succeeded"], [])


def test_a_second_signal_cuts_the_grace_period_short(file_store, make_app, processes):
    app = make_app()
    run, process = app.enqueue("hang"), processes.python("-c", PROGRAM)
    wait_for(lambda: "began" in lines(process.log))
    process.send_signal(signal.SIGTERM)
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 0
    assert (app.get_run(run).state, app.get_run(run).attempt) == ("pending", 0)


def test_a_ctrl_c_while_the_stopped_process_exits_prints_no_traceback(file_store, processes):
    program = """
import signal, weakref
from tocsin import Scheduler

app = Scheduler()
weakref.finalize(app, signal.raise_signal, signal.SIGINT)
app.task(lambda: signal.raise_signal(signal.SIGTERM), name="work").enqueue()
app.serve()
"""
    process = processes.python("-c", program)
    process.wait(60)
    assert "Traceback" not in process.log.read_text()


@pytest.mark.parametrize("database", ["sqlite"])
def test_a_run_that_is_recorded_before_its_slot_is_free_is_not_taken_for_lost(store, make_app, monkeypatch, caplog):
    app, looks = make_app(), []
    submit, look = Recorder.submit, CancellationPoller.step

    def submit_and_linger(recorder, report):
        submit(recorder, report)
        app.wait(report.run.id)
        looks.clear()
        wait_for(lambda: len(looks) >= 2)

    monkeypatch.setattr(Recorder, "submit", submit_and_linger)
    monkeypatch.setattr(CancellationPoller, "step", lambda inspector: looks.append(look(inspector)) or 0.01)
    with app:
        assert app.wait(app.task(lambda: None, name="quick").enqueue()).state == "succeeded"
    assert "no longer be ours" not in caplog.text
