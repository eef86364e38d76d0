"""`@app.on` and `@app.wrap`."""

import asyncio
import contextvars
import sys
import threading
from contextlib import contextmanager, nullcontext

import pytest

from tests.support import wait_for
from tocsin import Await, BadInput, Retry, Skip, current


def test_each_step_of_a_run_is_announced_once_and_in_order(app, clock):
    def work(how):
        if how == "skip":
            raise Skip("not today")
        if how == "fail":
            raise OSError("down")
        return Await(fields=["ok"]) if how == "wait" else how

    task, heard = app.task(work, retry=Retry(2, delay=0)), {}
    app.on("run.*")(lambda event: heard.setdefault(event.run.args["how"], []).append(event))
    for how in "pass", "skip", "fail", "wait":
        task.enqueue(how)
    app.cancel(task.enqueue("cancel"))
    app.tick()
    assert {how: " ".join(event.name[4:] for event in events) for how, events in heard.items()} == {
        "pass": "started succeeded",
        "skip": "started skipped",
        "fail": "started retrying started failed",
        "wait": "started awaiting_input",
        "cancel": "cancelled",
    }
    assert [event.run.state for event in heard["fail"]] == ["running", "pending", "running", "failed"]
    assert [len(event.run.errors) for event in heard["fail"]] == [0, 1, 1, 2]
    assert [heard[how][-1].text for how in ("skip", "fail")] == ["not today", "OSError: down"]
    last = heard["pass"][-1]
    assert (last.at, last.job, last.run) == (clock.now(), None, app.get_run(last.run))


def test_the_log_has_a_line_for_each_attempt(memory, clock, caplog):
    caplog.set_level("INFO", "tocsin")
    memory.task(lambda: 1 / 0, name="work").enqueue()
    for _ in range(3):
        memory.tick()
        clock.advance("2m")
    assert [message.partition(": ZeroDivisionError")[0] for message in caplog.messages] == [
        "work (run 1, attempt 1) will retry in 30.0 s",
        "work (run 1, attempt 2) will retry in 2m",
        "work (run 1, attempt 3) failed in 4m",
    ]
    assert caplog.records[-1].exc_info[0] is ZeroDivisionError


def test_the_instance_that_recovers_a_run_announces_it(file_store, make_app, clock):
    lost, heir, heard = make_app(clock=clock, slots=1), make_app(clock=clock), []
    run = lost.task(lambda: wait_for(lambda: "run.succeeded" in heard), name="work").enqueue()
    heir.task(lambda: None, name="work")
    heir.on("run.*")(lambda event: heard.append(event.name))
    with lost:
        wait_for(lambda: heir.get_run(run).state == "running")
        wait_for(lambda: clock.advance("1m") or heir.tick())
    assert heard == ["run.recovered", "run.started", "run.succeeded"]


def test_a_listener_hears_its_own_process_only(file_store, make_app, clock):
    worker, bystander, heard = make_app(clock=clock), make_app(clock=clock), []
    worker.task(lambda: None, name="work")
    bystander.on("*")(heard.append)
    bystander.enqueue("work")
    with bystander:
        assert len(worker.tick()) == 1
        wait_for(lambda: heard)
    assert {event.name for event in heard} == {"heartbeat"}


def test_a_listener_that_fails_harms_neither_runs_nor_other_listeners(memory, caplog):
    heard = []

    async def fails_later(event):
        raise ValueError("in a coroutine")

    async def hears_later(event):
        heard.append(event.name)

    for listener in lambda event: 1 / 0, lambda event: sys.exit(), fails_later, hears_later:
        memory.on("run.succeeded")(listener)
        memory.on("job.added")(listener)
    memory.add_job("nightly", memory.task(lambda: 1, name="work"), "@daily", run_on_start=True)
    assert [run.state for run in memory.tick()] == ["succeeded"]
    assert heard == ["job.added", "run.succeeded"]
    assert sum("a listener of" in record.message for record in caplog.records) == 6


def test_a_listener_that_hangs_holds_up_no_run_and_misses_nothing(memory):
    task, release, heard = memory.task(lambda: None, name="work"), threading.Event(), []
    memory.on("run.succeeded")(lambda event: release.wait(30) and heard.append(event.run.id))
    with memory:
        ids = [memory.wait(task.enqueue(), 30).id for _ in range(3)]
        assert heard == []
        release.set()
    assert heard == ids


def test_coroutines_listen_on_the_hosts_loop_and_are_heard_out_before_it_stops(memory):
    task, loops = memory.task(lambda: None, name="work"), []

    @memory.on("run.succeeded")
    async def listen(event):
        await asyncio.to_thread(wait_for, lambda: not memory.health().instances)
        await asyncio.to_thread(threading.Event().wait, 0.2)
        loops.append(asyncio.get_running_loop())

    async def main():
        async with memory:
            await memory.wait.aio(await task.enqueue.aio(), 30)
        assert loops == [asyncio.get_running_loop()]

    asyncio.run(main())


@pytest.mark.parametrize(
    ("pattern", "cause"), [("run.suceeded", "run.succeeded"), ("task.*", "task"), (print, "print")]
)
def test_an_unknown_event_is_refused(memory, pattern, cause):
    with pytest.raises(BadInput, match=cause):
        memory.on(pattern)


def test_a_listener_must_take_the_event(memory):
    for listener in 42, lambda: None:
        with pytest.raises(BadInput, match="bad listener"):
            memory.on("run.*")(listener)


def test_wraps_nest_around_every_attempt_in_the_handlers_own_context(memory):
    session, trail = contextvars.ContextVar("session"), {"thread": [], "coroutine": []}

    @memory.wrap
    def outer(run):
        session.set((run.run_id, run.attempt, threading.get_ident()))
        trail[run.task].append("open")
        try:
            yield
        except OSError:
            trail[run.task].append("rollback")
            raise
        trail[run.task].append("commit")

    @memory.wrap
    @contextmanager
    def inner():
        trail[current().task].append("inner")
        yield

    def handler():
        assert session.get() == (current().run_id, current().attempt, threading.get_ident())
        if current().attempt == 1:
            raise OSError

    async def coroutine():
        handler()

    memory.task(handler, name="thread", retry=Retry(2, delay=0)).enqueue()
    memory.task(coroutine, retry=Retry(2, delay=0)).enqueue()
    assert [run.state for run in memory.tick()] == ["succeeded"] * 2
    assert trail["thread"] == trail["coroutine"] == ["open", "inner", "rollback", "open", "inner", "commit"]


@pytest.mark.parametrize(("where", "calls"), [("before", 0), ("after", 1)])
def test_a_wrap_that_raises_fails_the_attempt(memory, where, calls):
    called = []

    @memory.wrap
    def session():
        if where == "after":
            yield
        raise OSError(where)

    memory.task(lambda: called.append(1), name="work", retry=1).enqueue()
    assert [(run.state, run.reason, len(called)) for run in memory.tick()] == [("failed", f"OSError: {where}", calls)]


def test_what_cannot_wrap_is_refused(memory):
    async def coroutine(): ...

    for wrap, cause in [
        (nullcontext(), "generator function"),
        (coroutine, "generator"),
        (lambda a, b: None, "at most"),
    ]:
        with pytest.raises(BadInput, match=cause):
            memory.wrap(wrap)


def test_after_downtime_listeners_hear_of_every_overdue_job_and_the_log_of_a_few(memory, clock, caplog):
    heard, task = [], memory.task(lambda: None, name="work")
    memory.on("job.overdue")(heard.append)
    memory.add_jobs({"name": f"job {n}", "task": task, "schedule": "@daily"} for n in range(25))
    clock.advance("47h")
    memory.tick()
    lines = [record.getMessage() for record in caplog.records if "overdue" in record.getMessage()]
    assert (len(heard), len(lines)) == (25, 21)
    assert "tocsin status" in lines[-1]
