"""What a handler does, and what becomes of its run."""

import asyncio
import contextvars
import logging
import sys
import threading
from dataclasses import make_dataclass
from datetime import date, timedelta
from types import SimpleNamespace

import pytest
from pydantic import BaseModel

from tests.support import wait_for
from tocsin import Conflict, Continue, Fail, Retry, RetryAfter, Skip, TocsinError, current


@pytest.fixture(params=["thread", "coroutine"])
def register(request, memory):
    """Registers a function as it is, or inside a coroutine."""

    def make(function, **policy):
        async def coroutine():
            return function()

        return memory.task(function if request.param == "thread" else coroutine, name="work", **policy)

    return make


def raising(error):
    def handler():
        raise error

    return handler


def waits_between_attempts(app, clock):
    waits = []
    while (run := app.tick()[0]).state == "pending":
        waits.append((run.due_at - clock.now()).total_seconds())
        clock.set(run.due_at - timedelta(microseconds=1))
        assert app.tick() == []
        clock.set(run.due_at)
    return waits, run


def test_a_json_value_is_the_result(app):
    class Total(BaseModel):
        cents: int

    values = [None, 0, False, "", "é\0😀", [1.5, {"a": None}], "x" * 5000, Total(cents=3)]
    app.enqueue_many(app.task(lambda n: values[n], name="give"), [{"n": n} for n in range(len(values))])
    runs = sorted(app.tick(), key=lambda run: run.id)
    assert [run.result for run in runs] == [*values[:-1], {"cents": 3}]
    assert {(run.state, run.attempt, run.reason) for run in runs} == {("succeeded", 1, None)}


@pytest.mark.parametrize(
    ("value", "cause"),
    [({1, 2}, "a set"), (float("nan"), "not JSON"), ("x" * 300_000, "max_payload"), (Continue(b""), "checkpoint")],
    ids=["set", "nan", "large", "checkpoint"],
)
def test_a_value_that_cannot_be_stored_fails_without_doing_the_work_again(memory, value, cause):
    memory.task(lambda: value, name="work").enqueue()
    (run,) = memory.tick()
    assert (run.state, run.attempt, run.result) == ("failed", 1, None)
    assert cause in run.reason


def test_an_error_is_retried_and_each_traceback_is_kept(app, clock):
    keys = []

    @app.task
    def work():
        keys.append(current().idempotency_key)
        raise OSError(f"try {current().attempt} \0 \udc80")

    work.enqueue()
    waits, run = waits_between_attempts(app, clock)
    assert (waits, run.state, run.attempt) == ([30, 120], "failed", 3)
    assert run.reason.startswith("OSError: try 3")
    assert [f"OSError: try {n}" in text and "in work" in text for n, text in enumerate(run.errors, 1)] == [True] * 3
    work.enqueue()
    app.tick()
    assert keys[0] == keys[1] == keys[2] != keys[3]


@pytest.mark.parametrize(
    ("handler", "reason"),
    [
        (raising(ExceptionGroup("from a TaskGroup", [OSError("down\nfor now")])), "OSError: down"),
        (lambda: compile("a b", "report.py", "exec"), "SyntaxError: invalid syntax"),
        (lambda: current().save({1}), "BadInput: the checkpoint is not JSON: it holds {1}, a set"),
    ],
)
def test_the_reason_is_one_line_that_names_the_error(memory, handler, reason):
    memory.task(handler, name="work", retry=1).enqueue()
    assert memory.tick()[0].reason == reason


def test_the_wait_grows_up_to_max_delay(memory, clock):
    memory.task(raising(OSError), retry=Retry(5, delay="10s", factor=3, max_delay="1m")).enqueue()
    assert waits_between_attempts(memory, clock)[0] == [10, 30, 60, 60]


def test_the_default_max_delay_does_not_cut_a_longer_delay_short(memory, clock):
    memory.task(raising(OSError), retry=Retry(delay="1h")).enqueue()
    assert waits_between_attempts(memory, clock)[0] == [3600, 3600]


def test_retry_after_sets_the_wait_within_max_delay_and_uses_an_attempt(memory, clock):
    @memory.task
    def work():
        raise RetryAfter("5s" if current().attempt == 1 else "1d", "slow down")

    work.enqueue()
    waits, run = waits_between_attempts(memory, clock)
    assert (waits, run.state, run.reason) == ([5, 900], "failed", "slow down")


@pytest.mark.parametrize(("signal", "state"), [(Fail, "failed"), (Skip, "skipped")])
def test_fail_and_skip_end_the_run_at_once(memory, register, signal, state):
    register(raising(signal("closed: today"))).enqueue()
    assert [(run.state, run.reason, run.attempt) for run in memory.tick()] == [(state, "closed: today", 1)]


def test_nothing_that_a_handler_raises_stops_the_scheduler(memory, register):
    class Unprintable(Exception):
        def __str__(self):
            raise TypeError

    errors = [SystemExit(3), KeyboardInterrupt(), asyncio.CancelledError(), GeneratorExit(), Unprintable()]
    left = errors.copy()
    task = register(lambda: raising(left.pop(0))() if left else "done", retry=Retry(6, delay=0))
    with memory:
        run = memory.wait(task.enqueue(), 30)
    assert (run.state, run.result) == ("succeeded", "done")
    assert all(type(error).__name__ in text for error, text in zip(errors, run.errors, strict=True))


def test_a_task_that_a_coroutine_leaves_behind_cannot_stop_the_loop(make_app):
    app, exited = make_app("sqlite:///store.db"), threading.Event()

    @app.task
    async def careless():
        asyncio.get_running_loop().call_soon(lambda: exited.set() or sys.exit(1))

    with app:
        careless.enqueue()
        assert exited.wait(30)
        assert app.wait(careless.enqueue(), 30).state == "succeeded"


def test_a_retry_resumes_from_the_last_checkpoint(app):
    seen = []

    @app.task(retry=Retry(3, delay=0))
    async def export():
        run = current()
        seen.append(run.checkpoint)
        await run.save.aio({"page": run.attempt})
        assert run.checkpoint == app.get_run(run.run_id).checkpoint == {"page": run.attempt}
        raise OSError

    export.enqueue()
    assert app.tick()[0].checkpoint == {"page": 3}
    assert seen == [None, {"page": 1}, {"page": 2}]


def test_a_context_that_outlives_its_attempt_saves_nothing(memory):
    kept = []
    run = memory.task(lambda: kept.append(current()), name="work").enqueue()
    memory.tick()
    with pytest.raises(TocsinError, match="no longer ours"):
        kept[0].save("late")
    assert memory.get_run(run).checkpoint is None
    with pytest.raises(TocsinError, match="only inside a run"):
        current()


def test_each_continuation_gets_fresh_attempts_within_one_tick(make_app):
    app, calls = make_app("sqlite:///store.db"), []

    @app.task(retry=Retry(2, delay=0))
    def pages():
        page = current().checkpoint or 0
        calls.append((page, current().attempt))
        if current().attempt == 1:
            raise OSError
        return Continue(page + 1) if page < 2 else "done"

    pages.enqueue()
    assert [run.result for run in app.tick()] == ["done"]
    assert calls == [(0, 1), (0, 2), (1, 1), (1, 2), (2, 1), (2, 2)]


def test_a_run_that_continues_later_waits_and_fails_past_max_calls(memory, clock):
    memory.task(lambda: Continue((current().checkpoint or 0) + 1, after="1h"), name="poll", max_calls=3).enqueue()
    waits, run = waits_between_attempts(memory, clock)
    assert (waits, run.state, run.checkpoint) == ([3600, 3600], "failed", 3)
    assert "max_calls" in run.reason


def test_an_enqueued_run_knows_itself_and_nothing_of_its_predecessor(make_app, clock):
    app, leftover = make_app("memory", clock=clock, tz="Asia/Tokyo", slots=1), contextvars.ContextVar("leftover")

    @app.task
    def work():
        run, found = current(), leftover.get(None)
        leftover.set("mine")
        unset = [run.job, run.previous, run.checkpoint, run.input, run.principal, run.context, found]
        return [run.run_id, run.task, run.scheduled_for.isoformat(), run.metadata, run.cancelled, unset]

    runs = [work.options(delay="1h").enqueue() for _ in range(3)]
    clock.advance("2h")
    expected = [[run.id, "work", "2027-01-04T10:00:00+09:00", {}, False, [None] * 7] for run in runs]
    assert [run.result for run in app.tick()] == expected


def test_a_timeout_cancels_a_coroutine_for_each_attempt(memory):
    cleaned = []

    @memory.task(timeout="200ms", retry=Retry(2, delay=0))
    async def hang():
        try:
            await asyncio.Event().wait()
        finally:
            cleaned.append(current().cancelled)

    hang.enqueue()
    (run,) = memory.tick()
    assert (run.state, run.reason, cleaned) == ("failed", "timeout", [True, True])
    assert "in hang" in run.errors[-1]


@pytest.mark.parametrize(("ending", "expected"), [(lambda: 7, ("succeeded", None, 7)), (raising(OSError), None)])
def test_a_thread_is_told_of_its_timeout_and_waited_for(memory, caplog, ending, expected):
    memory.task(lambda: wait_for(lambda: current().cancelled) and ending(), name="slow", timeout=0.2, retry=1).enqueue()
    (run,) = memory.tick()
    assert (run.state, run.reason, run.result) == (expected or ("failed", "timeout", None))
    assert "slow (run 1) has run past its timeout" in caplog.text


def test_a_timeout_that_passes_before_the_handler_is_called_uses_an_attempt(make_app, clock):
    app = make_app("memory", clock=clock, authorize_run=lambda job, run: threading.Event().wait(0.1) or None)
    run = app.task(lambda: None, name="work", timeout="1ms", retry=1).enqueue()
    with app:
        assert app.wait(run, 10).reason == "timeout"


def test_cancel_stops_a_running_coroutine_and_tells_a_thread(app, make_app, clock):
    began, release = threading.Semaphore(0), threading.Event()

    @app.task
    async def coroutine():
        began.release()
        await asyncio.Event().wait()

    @app.task
    def thread():
        began.release()
        wait_for(lambda: current().cancelled)
        release.wait(30)
        raise OSError

    first, second, other = coroutine.enqueue(), thread.enqueue(), make_app(clock=clock)
    with app:
        assert began.acquire(timeout=30) and began.acquire(timeout=30)
        assert [other.cancel(run).state for run in (second, first)] == ["running", "running"]
        assert other.wait(first, 30).state == "cancelled"
        assert other.get_run(second).state == "running"
        release.set()
        assert other.wait(second, 30).state == "cancelled"


def test_keep_args_says_when_arguments_are_erased(app, caplog):
    def work(secret: str, fails: bool):
        if fails:
            raise OSError

    caplog.set_level("DEBUG", "tocsin")
    for keep in "always", "on_error", "never":
        task = app.task(work, name=keep, keep_args=keep, retry=Retry(2, delay=0))
        app.enqueue_many(task, [{"secret": "hunter2", "fails": fails} for fails in (False, True)])
    runs = {(run.task, run.state): run for run in app.tick()}
    kept = {key for key, run in runs.items() if run.args is not None}
    assert kept == {("always", "succeeded"), ("always", "failed"), ("on_error", "failed")}
    assert [text.splitlines()[-1] for text in runs["never", "failed"].errors] == ["OSError", "OSError"]
    assert "hunter2" not in caplog.text
    with pytest.raises(Conflict, match="erased"):
        app.retry(runs["never", "failed"])


def test_a_job_overrides_the_policy_of_its_task(memory, clock):
    task = memory.task(lambda note: 1 / 0, name="work", retry=5)
    memory.add_job("once", task, "@hourly", {"note": "x"}, retry=1, keep_args="never")
    clock.advance("1h")
    task.enqueue("x")
    assert {(run.job, run.state, run.args is None) for run in memory.tick()} == {
        ("once", "failed", True),
        (None, "pending", False),
    }


def test_a_dataclass_result_may_hold_what_an_argument_may(memory):
    memory.task(lambda: make_dataclass("Report", ["day"])(date(2027, 1, 4)), name="work").enqueue()
    assert memory.tick()[0].result == {"day": "2027-01-04"}


def test_a_run_ends_though_its_traceback_cannot_be_shown(make_app, clock):
    def get_source(_name):
        raise RuntimeError("no source")

    app, module = (
        make_app("memory", clock=clock),
        {"__name__": "odd", "__loader__": SimpleNamespace(get_source=get_source)},
    )
    exec(compile("def work(): raise KeyError('sku')", "odd.py", "exec"), module)
    app.task(module["work"], name="work", retry=1).enqueue()
    logging.getLogger("tocsin").setLevel(logging.CRITICAL)  # pytest would fail to show it too
    [run] = app.tick()
    assert run.state == "failed" and "sku" in run.errors[0] and "no source" in run.errors[0]
