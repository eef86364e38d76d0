import asyncio
import functools
import time
from copy import deepcopy
from datetime import timedelta

import pytest

from tests.support import wait_for
from tocsin import BadArguments, BadInput, Conflict, NotFound, Retry, Tasks, TocsinError, WaitTimeout


def add(a: int, b: int = 1) -> int:
    return a + b


def test_every_way_to_register(memory):
    class Doubler:
        async def __call__(self, a: int):
            return 2 * a

    def passing(function):
        return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))

    async def negate(a: int):
        return -a

    tasks = [
        memory.task(add),
        memory.task("positional")(add),
        memory.task(name="keyword", retry=1)(add),
        memory.task(functools.partial(add, b=10), name="partial"),
        memory.task(Doubler(), name="object"),
        memory.task(passing(negate)),
    ]
    assert tasks[0](2, b=3) == 5
    for task in tasks:
        task.enqueue(2)
    assert {run.task: run.result for run in memory.tick()} == {
        "add": 3,
        "positional": 3,
        "keyword": 3,
        "partial": 12,
        "object": 4,
        "negate": -2,
    }


def test_a_group_prefixes_its_tasks_and_needs_a_scheduler(memory):
    billing = Tasks("billing")
    task = billing.task(add)
    with pytest.raises(TocsinError, match="include"):
        task.enqueue(1)
    memory.include(billing)
    task.enqueue(1)
    assert [(run.task, run.result) for run in memory.tick()] == [("billing.add", 2)]


def test_what_cannot_be_a_task_is_refused(memory):
    def steps():
        yield

    memory.task(add)
    for function, name, cause in [
        (add, None, "twice"),
        (lambda: None, None, "no name"),
        (steps, None, "generator"),
        (42, "number", "not callable"),
        (add, "two\nlines", "control characters"),
        (add, "x" * 201, "max_name"),
    ]:
        with pytest.raises(BadInput, match=cause):
            memory.task(function, name=name)


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        ({"retries": 3}, "did you mean 'retry'"),
        ({"misfire": "all"}, "option of jobs"),
        ({"retry": 0}, "attempts 0"),
        ({"retry": True}, "attempts True"),
        ({"timeout": "soon"}, "timeout.*'soon'"),
        ({"concurrency": 0}, "concurrency=0"),
        ({"rate": "100"}, "rate '100'"),
        ({"rate": "0/m"}, "rate '0/m'"),
        ({"concurrency": 1, "limit_by": "c"}, "unknown argument 'c'"),
        ({"keep_args": "sometimes"}, "keep_args='sometimes'"),
        ({"priority": "high"}, "priority='high'"),
    ],
)
def test_a_bad_option_is_refused_where_it_is_given(memory, policy, cause):
    with pytest.raises(BadInput, match=cause):
        memory.task(add, **policy)


def test_a_bad_retry_is_refused():
    with pytest.raises(BadInput, match="factor"):
        Retry(factor=0)


def test_every_way_to_enqueue(app, clock):
    task = app.task(add)
    runs = [
        task.enqueue(1),
        task.enqueue(a=1, b=2),
        app.enqueue(task, {"a": 3}),
        app.enqueue("add", {"a": 4}),
        *app.enqueue_many(task, ({"a": a} for a in (5, 6))),
        asyncio.run(task.enqueue.aio(7)),
        asyncio.run(app.enqueue.aio(task, {"a": 8})),
    ]
    assert {(run.kind, run.state, run.due_at) for run in runs} == {("enqueued", "pending", clock.now())}
    assert app.enqueue_many(task, []) == []
    app.tick()
    assert [app.get_run(run.id).result for run in runs] == list(range(2, 10))
    assert [run.id for run in app.runs(task="add", limit=3, before=runs[-1])] == [run.id for run in runs[-2:-5:-1]]


def test_a_run_for_later_is_never_early(memory, clock):
    task = memory.task(add)
    delayed, timed = task.options(delay="1h").enqueue(1), task.options(at=clock.now() + timedelta(hours=2)).enqueue(2)
    past = task.options(at="2020-01-01T00:00Z").enqueue(3)
    for step, due in [("3599s", [past.id]), ("1s", [delayed.id]), ("3599s", []), ("1s", [timed.id])]:
        clock.advance(step)
        assert [run.id for run in memory.tick()] == due


def test_a_run_that_is_claimed_ahead_neither_starts_nor_shows_early(store, make_app, monkeypatch):
    monkeypatch.setattr("tocsin.engine.poll_timer.LEAD_SECONDS", 0.5)
    app = make_app()
    task = app.task(lambda: time.time(), name="stamp")
    with app:
        run = task.options(delay="500ms").enqueue()
        wait_for(lambda: not app.runs(state="pending"))
        shown_at = time.time()
        assert min(shown_at, app.wait(run).result) >= run.due_at.timestamp()


def test_higher_priority_goes_first_and_then_the_earliest(store, make_app, clock):
    app, order = make_app(clock=clock, slots=1), []
    plain = app.task(lambda name: order.append(name), name="plain")
    urgent = app.task(lambda name: order.append(name), name="urgent", priority=5)
    plain.options(delay="2s").enqueue("late")
    plain.options(priority=-1).enqueue("last")
    plain.options(delay="1s").enqueue("early")
    urgent.enqueue("by task")
    plain.options(priority=9).enqueue("by call")
    clock.advance("2s")
    app.tick()
    assert order == ["by call", "by task", "early", "late", "last"]


def test_a_key_holds_until_its_run_has_finished(app):
    task = app.task(add)
    first = task.options(key="k").enqueue(1)
    assert task.options(key="k").enqueue(2) == first
    assert task.options(key="K").enqueue(2).id != first.id
    app.tick()

    async def together():
        return await asyncio.gather(*(task.options(key="k").enqueue.aio(n) for n in range(6)))

    (second,) = {run.id for run in asyncio.run(together())}
    assert second != first.id


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"at": "2030-01-01", "delay": 1}, "not both"),
        ({"at": "tomorrow"}, "'tomorrow'"),
        ({"delay": "-5s"}, "-5s"),
        ({"priority": 1.5}, "1.5"),
        ({"key": ""}, "key"),
        ({"key": "k" * 201}, "max_name"),
        ({"connection": "db"}, "connection"),
    ],
)
def test_a_bad_enqueue_stores_nothing(memory, options, cause):
    with pytest.raises(BadInput, match=cause):
        memory.enqueue(memory.task(add), {"a": 1}, **options)
    assert memory.runs() == []


def test_enqueue_many_stores_all_or_none(memory):
    with pytest.raises(BadArguments, match=r"item 1 .*'x'"):
        memory.enqueue_many(memory.task(add), [{"a": 1}, {"a": "x"}])
    assert memory.runs() == []


def test_wait_and_cancel_work_from_another_program(file_store, make_app):
    app, other = make_app(), make_app()
    task = app.task(add)
    run, unwanted = task.enqueue(1), task.enqueue(2)
    with pytest.raises(WaitTimeout, match="pending"):
        other.wait(run.id, 0.01)
    assert other.cancel(unwanted.id).state == "cancelled"
    with app:
        assert other.wait(str(run.id), 20).result == 2
    assert other.wait(unwanted.id).started_at is None
    with pytest.raises(Conflict, match="succeeded"):
        other.cancel(run.id)
    for call in other.wait, other.cancel, other.get_run:
        for number in 999, "x", 2**70:
            with pytest.raises(NotFound):
                call(number)


def test_an_option_in_the_wrong_place_or_with_a_bad_value_fails_at_its_own_call(memory):
    task = memory.task(lambda key: key, name="work")
    assert task.enqueue(key=1).args == {"key": 1}
    with pytest.raises(BadInput, match=r"\.options\(delay="):
        task.enqueue(1, delay="1h")
    with pytest.raises(BadInput, match="bad delay 'soon'"):
        task.options(delay="soon")
    with pytest.raises(BadInput, match="not both 'a' and 'b'"):
        memory.task("a", name="b")


def test_a_copy_of_a_task_is_the_task(memory):
    task = memory.task(lambda: None, name="work")
    assert deepcopy({"task": task})["task"] is task


def test_a_batch_is_returned_as_it_is_stored(make_app, clock):
    app = make_app("memory", clock=clock)
    runs = app.enqueue_many("work", [{"n": 1}, None, {"n": 3}], delay="1h", queue="slow", tags=["a"])
    assert runs == [app.get_run(run.id) for run in runs]
    runs[0].tags.clear()
    assert runs[1].tags == ["a"]
