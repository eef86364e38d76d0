"""A function that works when it is called works as a task."""
# ruff: noqa: B008

import asyncio
import functools
import logging
from datetime import date
from typing import ParamSpec, Protocol, TypedDict

import pytest
from pydantic import BaseModel, validate_call

from tocsin import BadArguments, Depends, Fail, Retry, RetryAfter, Skip, current

DAY = date(2027, 1, 4)


class Session:
    name = "db"


@pytest.fixture
def memory(make_app, clock):
    return make_app("memory", clock=clock, grace="2s")


def decorator(make_wrapper):
    return lambda function: functools.wraps(function)(make_wrapper(function))


by_name = decorator(lambda f: lambda *args, **kwargs: f(*args, session=Session(), **kwargs))
first = decorator(lambda f: lambda *args, **kwargs: f(Session(), *args, **kwargs))
unchanged = decorator(lambda f: lambda *args, **kwargs: f(*args, **kwargs))


def last(day: date, session: Session, note="-"):
    return [day.year, session.name, note]


def leading(session: Session, day: date, note="-"):
    return last(day, session, note)


def untyped_leading(session, day: date, note="-"):
    return last(day, session, note)


def untyped(session, year, note="-"):
    return [year, session.name, note]


def plain(day: date, note="-"):
    return [day.year, note]


async def coroutine(day: date, session: Session):
    return last(day, session)


def with_dry_run(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return "dry" if kwargs.pop("dry", False) else function(*args, **kwargs)

    return wrapper


def awaiting(function):
    @functools.wraps(function)
    async def wrapper(*args, **kwargs):
        return await function(*args, **kwargs, session=Session())

    return wrapper


class Counted:
    def __init__(self, function):
        functools.update_wrapper(self, function)

    def __call__(self, *args, **kwargs):
        return self.__wrapped__(*args, session=Session(), **kwargs)


class Service:
    @by_name
    def method(self, day: date, session: Session):
        return last(day, session)


def with_days(label: str, *days: date, note="-"):
    return [label, [day.year for day in days], note]


P = ParamSpec("P")


def passing_on(*args: P.args, **kwargs: P.kwargs):
    return [*args, kwargs]


CALLS = {
    "typed for any call": (passing_on, [1], {"a": 2}),
    "supplies by name": (by_name(last), [DAY], {"note": "n"}),
    "supplies by name, called by name": (by_name(leading), [], {"day": DAY}),
    "supplies first": (first(leading), [DAY, "n"], {}),
    "supplies first, with no type": (first(untyped_leading), [DAY], {"note": "n"}),
    "supplies first, with no types at all": (first(untyped), [2027, "n"], {}),
    "stacked": (unchanged(first(unchanged(leading))), [DAY], {}),
    "fewer parameters": (decorator(lambda f: lambda day: f(day, Session()))(last), [DAY], {}),
    "other parameters": (decorator(lambda f: lambda year: f(date(year, 1, 1)))(plain), [2027], {}),
    "an option": (decorator(lambda f: lambda *a, n=1, **k: f(*a, **k) * n)(plain), [DAY], {"n": 2}),
    "a leading one": (decorator(lambda f: lambda n, *a, **k: f(*a, **k) * n)(plain), [2, DAY], {}),
    "a popped option": (with_dry_run(plain), [DAY], {"dry": True}),
    "reads args": (decorator(lambda f: lambda *a, **k: [a[0].day, f(*a, **k)])(plain), [DAY], {"note": "n"}),
    "takes only args": (decorator(lambda f: lambda *a: f(*a))(plain), [DAY, "n"], {}),
    "takes only kwargs": (decorator(lambda f: lambda **k: f(**k))(plain), [], {"day": DAY}),
    "sync around async": (by_name(coroutine), [DAY], {}),
    "async around async": (awaiting(coroutine), [DAY], {}),
    "runs a loop of its own": (decorator(lambda f: lambda day: asyncio.run(f(day, Session())))(coroutine), [DAY], {}),
    "a class": (Counted(last), [DAY], {}),
    "a method": (Service().method, [DAY], {}),
    "a partial": (functools.partial(first(leading), note="n"), [DAY], {}),
    "cached": (functools.cache(plain), [DAY], {}),
    "validated": (validate_call(plain), [DAY], {}),
    "no wraps": (lambda *args, **kwargs: [*args, kwargs], [1, 2], {"args": 3}),
    "*days": (with_days, ["a", DAY, DAY], {"note": "n"}),
    "no *days": (with_days, ["a"], {}),
    "decorated *days": (with_dry_run(with_days), ["a", DAY], {}),
}


@pytest.mark.parametrize("case", CALLS)
def test_a_task_gives_what_a_call_gives(memory, case):
    function, args, kwargs = CALLS[case]
    expected = function(*args, **kwargs)
    memory.task(function, name="it").enqueue(*args, **kwargs)
    (run,) = memory.tick()
    assert (run.errors, run.result) == ([], asyncio.run(expected) if asyncio.iscoroutine(expected) else expected)


def test_a_decorated_task_still_has_its_arguments_checked_and_named(memory):
    passing, supplying = memory.task(unchanged(plain)), memory.task(first(leading))
    with pytest.raises(BadArguments, match="day is missing"):
        passing.enqueue()
    with pytest.raises(BadArguments, match="'nte' is not expected"):
        supplying.enqueue(DAY, nte="n")
    with pytest.raises(BadArguments, match="day='soon'"):
        supplying.enqueue(day="soon")
    assert supplying.enqueue(DAY).args == passing.enqueue(DAY).args == {"day": "2027-01-04"}


def test_a_provider_supplies_through_a_decorator(memory):
    @memory.task
    @with_dry_run
    def work(session=Depends(Session), day: date = DAY, *more: int):
        return [session.name, day.year, *more]

    work.enqueue(DAY)
    work.enqueue(DAY, 1)
    assert [run.result for run in memory.tick()] == [["db", 2027], ["db", 2027, 1]]


def test_star_arguments_are_checked_stored_by_name_and_piped_to(memory):
    total = memory.task(lambda *numbers: sum(numbers), name="total")
    memory.pipe(total, memory.task(lambda *values: list(values), name="collect"))
    assert total.enqueue(1, 2).args == {"*numbers": [1, 2]}
    assert [run.result for run in memory.tick()] == [3, [3]]
    with pytest.raises(BadArguments, match="valid date"):
        memory.task(with_days).enqueue("a", "soon")


class Options(TypedDict):  # which pydantic cannot read before Python 3.12
    size: int


class Sized(Protocol):
    def __len__(self) -> int: ...


def test_a_type_that_cannot_be_evaluated_means_plain_json_and_one_warning(memory, caplog):
    @memory.task
    def total(amounts: "Sequence[int]", day: date, rows: list["db.Row | None"], options: Options, text: Sized):  # noqa: F821
        return [sum(amounts), day.year, rows, options["size"], len(text)]

    for _ in range(2):
        total.enqueue([1, 2], DAY, [{"a": 1}], {"size": 3}, "ab")
        assert memory.tick()[0].result == [3, 2027, [{"a": 1}], 3, 2]
    assert [caplog.text.count(f"{name!r} is passed as plain JSON") for name in ("amounts", "rows", "day")] == [1, 1, 0]


def test_a_type_may_be_defined_further_down(memory, monkeypatch, caplog):
    @memory.job("@daily", args={"day": "2027-01-04"})
    def year(day: "Later"):  # noqa: F821
        return day.year

    monkeypatch.setitem(globals(), "Later", date)
    year.enqueue(DAY)
    assert [run.result for run in memory.tick() if run.job is None] == [2027]
    assert "plain JSON" not in caplog.text


@pytest.mark.parametrize(
    ("errors", "state", "reason", "wait"),
    [
        ([Fail("no")], "failed", "no", 0),
        ([Skip("done"), Skip("done")], "skipped", "done", 0),
        ([ExceptionGroup("inner", [Skip("done")])], "skipped", "done", 0),
        ([RetryAfter("1m"), RetryAfter("5m", "busy")], "pending", "busy", 300),
        ([OSError(), Fail("no")], "failed", "no", 0),
        ([Skip("done"), OSError()], "pending", "ExceptionGroup", 7),
    ],
)
def test_a_signal_inside_a_task_group_counts_as_outside_one(memory, clock, errors, state, reason, wait):
    async def throw(error):
        raise error

    @memory.task(retry=Retry(2, delay=7))
    async def work():
        async with asyncio.TaskGroup() as group:
            for error in errors:
                group.create_task(throw(error))

    work.enqueue()
    (run,) = memory.tick()
    assert (run.state, run.reason.partition(":")[0]) == (state, reason)
    assert round((run.due_at - clock.now()).total_seconds()) == wait


def test_a_scheduler_has_one_loop_and_a_tick_spares_its_background_tasks(memory):
    loops, background = set(), []

    async def note():
        loops.add(asyncio.get_running_loop())
        background[:] = background or [asyncio.create_task(asyncio.Event().wait())]

    tasks = [memory.task(note), memory.task(unchanged(note), name="decorated")]
    for task in tasks * 2:
        task.enqueue()
        memory.tick()
    assert not background[0].done()
    with memory:
        memory.wait(tasks[0].enqueue(), 30)
    assert (len(loops), background[0].cancelled()) == (1, True)


def test_a_state_cannot_overwrite_its_machines_data(memory):
    class Order(BaseModel):
        cents: int

    machine = memory.machine("order", Order)

    @machine.state
    def start(order):
        return charge

    @machine.state
    def charge(order):
        current().save("half way")

    machine.enqueue(cents=5)
    (run,) = memory.tick()
    assert (run.state, run.checkpoint) == ("failed", {"state": "charge", "data": {"cents": 5}})
    assert "must not call current().save" in run.reason


@pytest.mark.parametrize("debounce", [None, "1h"])
def test_a_run_that_enqueues_its_own_key_is_told_of_continue(memory, clock, caplog, debounce):
    @memory.task
    def poll():
        poll.options(key="feed", debounce=debounce).enqueue()

    poll.options(key="feed").enqueue()
    with caplog.at_level(logging.WARNING):
        memory.tick()
    assert ("return Continue" in caplog.text) == (debounce is None) == (memory.runs(state="pending") == [])
