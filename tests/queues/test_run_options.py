"""Defaults, retry by exception, and the options for one run."""

import asyncio
from datetime import timedelta

import pytest

from tocsin import BadInput, Conflict, Retry, TooLarge, current

on_sqlite = pytest.mark.parametrize("database", ["sqlite"])


def echo(text: str = ""):
    return text


def broken():
    raise ValueError("no")


@on_sqlite
def test_defaults_apply_where_a_task_is_silent(store, make_app, clock):
    app = make_app(clock=clock, defaults={"retry": 1, "queue": "work"})
    runs = [app.task(broken).enqueue(), app.task(broken, name="patient", retry=2, queue="own").enqueue()]
    app.tick()
    assert [(run.queue, run.state) for run in map(app.get_run, runs)] == [("work", "failed"), ("own", "pending")]
    with pytest.raises(BadInput, match="retry"):
        make_app(defaults={"retri": 1})


@on_sqlite
def test_only_the_named_exceptions_are_retried(app):
    @app.task(retry=Retry(3, delay=0, on=(OSError,)))
    def call(kind: str):
        raise {"timeout": TimeoutError, "value": ValueError}[kind]()

    call.enqueue("timeout")
    call.enqueue("value")
    assert [(run.state, run.attempt) for run in app.tick()] == [("failed", 3), ("failed", 1)]
    with pytest.raises(BadInput, match="regist"):
        call.options(retry=Retry(on=OSError)).enqueue("value")


@on_sqlite
def test_jitter_spreads_retries_within_its_fraction(app, clock):
    app.enqueue_many(app.task(broken, retry=Retry(2, delay="100s", jitter=0.25)), [None] * 50)
    delays = [(run.due_at - clock.now()).total_seconds() for run in app.tick()]
    assert 75 <= min(delays) < 90 and 110 < max(delays) <= 125


@on_sqlite
def test_one_run_has_its_own_timeout_and_attempts(app):
    @app.task(retry=5)
    async def hang():
        await asyncio.sleep(600)

    hang.options(timeout="10ms", retry=1).enqueue()
    assert [(run.state, run.reason, run.attempt) for run in app.tick()] == [("failed", "timeout", 1)]


@pytest.mark.parametrize("limits", [{}, {"concurrency": 1}])
def test_a_run_that_has_not_started_in_time_expires(app, clock, limits):
    task = app.task(echo, **limits)
    late = [task.options(expires=end).enqueue() for end in ("1m", clock.now() + timedelta(minutes=1))]
    late.append(app.enqueue("served_by_nobody", expires="1m"))
    in_time = task.options(expires="3m").enqueue()
    clock.advance("2m")
    assert [run.id for run in app.tick()] == [in_time.id]
    assert {(run.state, run.reason) for run in map(app.get_run, late)} == {("skipped", "expired")}


def test_a_run_that_has_started_does_not_expire(app, clock):
    app.task(broken, retry=Retry(2, delay="5m")).options(expires="1m").enqueue()
    app.tick()
    clock.advance("6m")
    assert [(run.state, run.attempt) for run in app.tick()] == [("failed", 2)]


def test_tags_find_a_run_before_and_after_it_ends(app):
    task = app.task(echo)
    first = task.options(tags=["customer:7", "été"]).enqueue()
    both = app.enqueue_many(task, [None] * 2, tags=["customer:7"])
    task.options(tags=["customer:70"]).enqueue()
    for _ in range(2):
        assert [run.id for run in app.runs(tag="customer:7")] == [both[1].id, both[0].id, first.id]
        assert [run.tags for run in app.runs(tag="été")] == [["customer:7", "été"]]
        app.tick()
    with pytest.raises(TooLarge, match="10 tags"):
        app.enqueue(task, tags=list("abcdefghijk"))


def test_debounce_puts_a_run_off_with_the_newest_arguments_but_not_past_max_wait(app, clock):
    index, ids = app.task(echo).options(key="index", debounce="30s", max_wait="70s"), set()
    for text in "abcd":
        ids.add(index.enqueue(text).id)
        assert app.tick() == []
        clock.advance("20s")
    assert [({run.id}, run.result) for run in app.tick()] == [(ids, "d")]


@pytest.mark.parametrize("ending", ["succeeded", "failed", "cancelled"])
def test_one_follower_takes_the_key_when_the_started_run_ends(app, clock, ending):
    followers = []

    @app.task(retry=Retry(2, delay="1h"))
    def index(text: str):
        if text == "first" and current().attempt == 1:
            followers.extend(debounced.enqueue(text) for text in ("second", "third"))
        if text == "first" and (current().attempt == 1 or ending == "failed"):
            raise ValueError
        return text

    debounced = index.options(key="index", debounce="30s")
    first = debounced.enqueue("first")
    clock.advance("30s")
    app.tick()
    clock.advance("30m")
    assert app.tick() == [] and followers[0].id == followers[1].id != first.id
    if ending == "cancelled":
        app.cancel(first)
    clock.advance("30m")
    *_, last = app.tick()
    assert (app.get_run(first).state, last.id, last.key, last.result) == (ending, followers[0].id, "index", "third")


def test_a_follower_that_was_cancelled_is_retried_only_with_its_key(app, clock):
    debounced = app.task(lambda: 1 / 0, name="index", retry=Retry(2, delay="1h")).options(key="index", debounce="30s")
    first = debounced.enqueue()
    clock.advance("30s")
    app.tick()
    follower = app.cancel(debounced.enqueue())
    with pytest.raises(Conflict, match=f"run {first.id} now holds its key"):
        app.retry(follower)
    app.cancel(first)
    assert app.retry(follower).id == debounced.enqueue().id


def test_debouncing_the_key_of_another_task_is_a_conflict(app):
    app.enqueue("first", key="index", delay="1h")
    with pytest.raises(Conflict, match="first"):
        app.enqueue("second", key="index", debounce="1s")


@on_sqlite
def test_a_follower_is_found_and_cancelled_by_its_key(app, clock):
    debounced = app.task(lambda: current().sleep("1h"), name="index").options(key="index", debounce="30s")
    first = debounced.enqueue()
    clock.advance("30s")
    app.tick()
    follower = debounced.enqueue()
    assert follower.reason == f"follows run {first.id}, which holds its key"
    assert [run.id for run in app.runs(key="index")] == [follower.id, first.id]
    assert app.cancel_many(key="index") == 2
    assert len(app.runs(key="index", state="cancelled")) == 2


def test_retrying_many_takes_only_the_newest_arguments_of_a_debounce_key(app, clock):
    done = []
    index = app.task(lambda text: done.append(text) if is_mended else 1 / 0, name="index", retry=1)
    is_mended = False
    for text in "abc":
        index.options(key="index", debounce="30s").enqueue(text)
        clock.advance("30s")
        app.tick()
    is_mended = True
    for count in (1, 0):
        assert app.retry_many(state="failed", dry_run=True) == app.retry_many(state="failed") == count
        app.tick()
    assert done == ["c"]
