import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from typing import Annotated

import pytest
from pydantic import BaseModel
from sqlalchemy import text

from tests.support import wait_for
from tocsin import (
    BadInput,
    Continue,
    Depends,
    Fail,
    Retry,
    RetryAfter,
    Skip,
    StepFailed,
    current,
    step,
)
from tocsin.model import steps as step_model
from tocsin.testing import context, simulate


class Receipt(BaseModel):
    order: int
    day: date


def shown(app, run):
    return [(each.name, each.state) for each in app.steps(run)]


def test_a_stored_step_is_replayed_as_its_annotation(app, clock):
    calls, seen = [], []

    @step
    def charge(order: int) -> Receipt:
        calls.append(order)
        return Receipt(order=order, day=date(2027, 1, 4))

    @app.task(max_calls=1, retry=1)
    def checkout(order: int):
        seen.append([charge(order), charge(order + 1)])
        current().sleep("3d")
        return current().attempt

    run = checkout.enqueue(7)
    app.tick()
    waiting = app.get_run(run)
    assert (waiting.state, waiting.reason) == ("pending", "waits for the end of a sleep, at 2027-01-07 00:00:00 UTC")
    assert [each.waits_for for each in app.steps(run)] == [None, None, waiting.reason.removeprefix("waits for ")]
    clock.advance("71h")
    assert app.tick() == []
    clock.advance("1h")
    assert [(each.state, each.result) for each in app.tick()] == [("succeeded", 1)]
    assert calls == [7, 8]
    assert seen[0] == seen[1] == [Receipt(order=order, day=date(2027, 1, 4)) for order in (7, 8)]
    assert [(each.position, each.name, each.number, each.attempts) for each in app.steps(run)] == [
        (1, "charge", 1, 1),
        (2, "charge", 2, 1),
        (3, "sleep", 1, 0),
    ]


def test_outside_a_run_it_is_a_plain_function():
    class Shop:
        rate = 2

        @step
        def price(self, amount):
            return {amount * self.rate}

    assert Shop().price(2) == Shop().price.options(key="a")(2) == asyncio.run(Shop().price.aio(2)) == {4}
    with context():
        assert Shop().price(3) == {6}


def test_a_deploy_may_add_a_step(local, clock):
    calls, has_new_code = [], False
    old, new = (step(name=name)(lambda name=name: calls.append(name)) for name in ("old", "new"))

    @local.task
    def flow():
        if has_new_code:
            new()
        old()
        current().sleep("1h")

    flow.enqueue()
    local.tick()
    has_new_code = True
    clock.advance("1h")
    assert local.tick()[0].state == "succeeded"
    assert calls == ["old", "new"]


def test_a_deploy_may_add_a_sleep_before_one_that_has_a_name(local, clock):
    has_new_code = False

    @local.task
    def flow():
        if has_new_code:
            current().sleep("1h")
        current().sleep("1m", name="settle")

    flow.enqueue()
    local.tick()
    has_new_code = True
    clock.advance("1m")
    assert local.tick()[0].reason.endswith("01:01:00 UTC")
    clock.advance("1h")
    assert local.tick()[0].state == "succeeded"


def test_sleep_until_reads_an_instant_in_the_zone_of_the_run(local, clock):
    local.job("@yearly", name="flow", tz="Asia/Tokyo")(lambda: current().sleep_until("2027-01-04T11:00"))
    local.run_now("flow")
    local.tick()
    clock.set("2027-01-04T01:59:59Z")
    assert local.tick() == []
    clock.advance("1s")
    assert [run.state for run in local.tick()] == ["succeeded"]


@pytest.mark.parametrize(("has_a_step", "state"), [(False, "failed"), (True, "pending")])
def test_a_stored_step_keeps_a_retry_from_being_replaced_by_the_next_occurrence(local, clock, has_a_step, state):
    @local.job("@hourly", retry=Retry(2, delay="3h"))
    def flow():
        if has_a_step:
            step(name="work")(lambda: None)()
        raise ValueError

    local.tick()
    clock.advance("1h")
    [run] = local.tick()
    clock.advance("1h")
    local.tick()
    assert local.get_run(run).state == state


def test_other_arguments_on_a_replay_fail_the_run_and_start_no_undo(local, clock):
    amounts, undone = iter([1, 1, 2]), []

    @step
    def charge(client, amount): ...

    @step
    def undo():
        undone.append(True)

    @local.task
    def flow():
        amount = next(amounts)
        try:
            charge(object(), amount=amount) if local.steps(current().run_id) else charge(object(), amount)
        except Exception:
            undo()
        current().sleep("1h")
        current().sleep("1h")

    run = flow.enqueue()
    states = []
    for _ in range(3):
        states.append(local.tick()[0].state)
        clock.advance("1h")
    assert (states, undone) == (["pending", "pending", "failed"], [])
    assert "step 'charge' was replayed with other arguments" in local.get_run(run).reason


def test_a_step_is_retried_with_one_key_and_then_fails_for_good(app, clock):
    keys, caught = [], []

    @step(retry=Retry(3, "1m", factor=2))
    def charge():
        keys.append(current().idempotency_key)
        raise ValueError("declined \0")

    @app.task(retry=2)
    def flow():
        try:
            charge()
        except StepFailed as error:
            caught.append((error.step, error.reason, "raise ValueError" in error.error, current().idempotency_key))
            current().sleep("1m")
            raise

    run = flow.enqueue()
    for minutes, attempts in [(0, 1), (1, 2), (1, 2), (1, 3), (1, 3)]:
        clock.advance(timedelta(minutes=minutes))
        app.tick()
        assert len(keys) == attempts
    assert len(set(keys)) == 1
    assert caught[0] == caught[1]
    assert caught[0][:3] == ("charge", "ValueError: declined  ", True)
    assert caught[0][3] != keys[0]
    failed = app.get_run(run)
    assert (failed.state, failed.attempt, len(failed.errors)) == ("failed", 1, 1)
    assert "raise ValueError" in failed.errors[0]


@pytest.mark.parametrize(
    ("error", "own", "attempts"),
    [
        (ValueError(), None, 2),
        (KeyError(), None, 1),
        (KeyError(), 4, 4),
        (ValueError(), Retry(4, on=KeyError), 1),
        (Fail("no"), 4, 1),
        (RetryAfter("1s"), None, 2),
    ],
)
def test_which_retry_applies(error, own, attempts, make_app):
    app, calls = make_app(), []

    @step(retry=own)
    def flaky():
        calls.append(1)
        raise error

    @app.job("0 0 1 1 *", retry=Retry(2, on=ValueError))
    def flow():
        flaky()

    [run] = simulate(app, "1d", start="2026-12-31T23:59:00Z")
    assert (run.state, len(calls)) == ("failed", attempts)


@pytest.mark.parametrize(("value", "why"), [(object(), "not JSON"), ("many", "does not fit its type")])
def test_a_result_that_cannot_be_stored_is_not_worked_for_again(local, value, why):
    @step
    def count() -> int:
        return value

    run = local.task(lambda: count(), name="flow").enqueue()
    assert local.tick()[0].state == "failed"
    assert why in local.steps(run)[0].reason


def test_skip_in_a_step_skips_the_run(local):
    @step
    def look():
        raise Skip("nothing to do")

    local.task(lambda: look(), name="flow").enqueue()
    assert [(run.state, run.reason) for run in local.tick()] == [("skipped", "nothing to do")]


def test_a_step_inside_another_is_a_plain_call_and_cannot_wait(local):
    @step
    def inner():
        return current().idempotency_key

    @step
    def outer():
        return inner() == current().idempotency_key

    @step
    def napping():
        current().sleep("1s")

    @local.task
    def flow():
        assert outer()
        napping()

    run = flow.enqueue()
    assert "step 'napping' cannot call current().sleep" in local.tick()[0].reason
    assert shown(local, run) == [("outer", "succeeded"), ("napping", "failed")]


@pytest.mark.parametrize("inside", [lambda: current().sleep("1s"), step(name="any")(lambda: None)])
def test_neither_is_allowed_inside_a_transaction(local, inside):
    @local.task
    def flow():
        with current().transaction():
            inside()

    flow.enqueue()
    assert "cannot be called inside a transaction" in local.tick()[0].reason


def test_a_wait_that_is_swallowed_still_parks_and_runs_no_step_on_its_way_out(local, clock):
    calls = []

    @step
    def release():
        calls.append("release")

    def session():
        try:
            yield
        finally:
            calls.append("closed")

    @local.task
    def flow(_: Annotated[None, Depends(session)]):
        try:
            try:
                current().sleep("1h")
            finally:
                release()
        except BaseException:
            return "swallowed"
        return "done"

    flow.enqueue()
    assert (local.tick()[0].state, calls) == ("pending", ["closed"])
    clock.advance("1h")
    assert (local.tick()[0].result, calls) == ("done", ["closed", "release", "closed"])


def test_numbering_restarts_after_continue(local):
    keys = []

    @step
    def page(number):
        keys.append(current().idempotency_key)
        return number + 1

    @local.task
    def flow():
        number = page(current().checkpoint or 0)
        return Continue(number) if number < 3 else number

    run = flow.enqueue()
    assert local.tick()[0].result == len(set(keys)) == 3
    assert [(each.position, each.number) for each in local.steps(run)] == [(1, 1), (2, 1), (3, 1)]


def test_a_run_has_a_limit_of_steps(local, monkeypatch):
    assert step_model.MAX_STEPS == 10_000
    monkeypatch.setattr("tocsin.engine.journal.MAX_STEPS", 5)
    tick = step(name="tick")(lambda: None)
    run = local.task(lambda: [tick() for _ in range(6)], name="flow").enqueue()
    assert "a run has at most 5 steps" in local.tick()[0].reason
    assert len(local.steps(run)) == 5


def test_a_transactional_step_commits_with_its_result_or_not_at_all(app, engine, clock):
    table, tries = f"ledger_{app._runtime.settings.namespace}", []
    with engine.begin() as conn:
        conn.execute(text(f"CREATE TABLE {table} (amount INTEGER)"))

    @step(transactional=True)
    def book(conn, amount: int) -> int:
        conn.execute(text(f"INSERT INTO {table} VALUES (:amount)"), {"amount": amount})
        tries.append(amount)
        if len(tries) == 1:
            raise ValueError
        return amount

    @step
    def nested():
        return book(3)

    @app.task
    async def flow():
        booked = await asyncio.gather(book.aio(1), book.aio(2))
        await current().sleep.aio("1m")
        return [*booked, await nested.aio()]

    run = flow.enqueue()
    for _ in range(3):
        app.tick()
        clock.advance("1m")
    assert (app.get_run(run).result, len(tries)) == ([1, 2, 3], 4)
    with engine.connect() as conn:
        assert sorted(conn.scalars(text(f"SELECT amount FROM {table}"))) == [1, 2, 3]


def test_steps_under_gather_are_numbered_at_the_call(local, clock):
    calls = []

    @step
    async def fetch(number: int) -> int:
        calls.append(number)
        return number * 10

    @local.task
    async def flow():
        pending = [fetch(number) for number in range(3)]
        results = await asyncio.gather(*(pending if calls else pending[::-1]))
        await current().sleep.aio("1m")
        return results

    flow.enqueue()
    local.tick()
    clock.advance("1m")
    assert (local.tick()[0].result, sorted(calls)) == ([0, 10, 20], [0, 1, 2])


@pytest.mark.parametrize("kind", ["gather", "group", "threads"])
def test_other_branches_go_as_far_as_they_can_before_the_run_parks(local, clock, kind):
    calls = []

    @step
    def work(number):
        wait_for(lambda: any(each.kind == "sleep" for each in local.steps(current().run_id)))
        calls.append(number)

    async def branch():
        for number in range(3):
            await work.aio(number)

    async def on_loop():
        if kind == "gather":
            await asyncio.gather(current().sleep.aio("1h"), branch())
            return
        async with asyncio.TaskGroup() as group:
            group.create_task(current().sleep.aio("1h"))
            group.create_task(branch())

    def in_threads():
        branches = [lambda: [work(number) for number in range(3)], lambda: current().sleep("1h")]
        with ThreadPoolExecutor() as pool:
            for future in [pool.submit(contextvars.copy_context().run, each) for each in branches]:
                future.result()

    local.task(in_threads if kind == "threads" else on_loop, name="flow").enqueue()
    assert (local.tick()[0].state, calls) == ("pending", [0, 1, 2])
    clock.advance("1h")
    assert (local.tick()[0].state, calls) == ("succeeded", [0, 1, 2])


@pytest.mark.parametrize("keyed", [False, True])
def test_calls_of_one_name_from_several_tasks_need_keys(local, keyed):
    @step
    async def ship(item):
        return item

    async def branch(item):
        return await (ship.options(key=item) if keyed else ship)(item)

    @local.task
    async def flow():
        return await asyncio.gather(branch(1), branch(2))

    flow.enqueue()
    [run] = local.tick()
    assert run.result == [1, 2] if keyed else ".options(key=…)" in run.reason


def test_a_step_that_is_under_way_when_its_neighbour_fails_is_stored(local):
    @step
    async def slow():
        while not await local.steps.aio(current().run_id):
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.02)

    @step
    async def bad():
        raise Fail("no")

    @local.task
    async def flow():
        await asyncio.gather(slow(), bad())

    run = flow.enqueue()
    assert local.tick()[0].state == "failed"
    assert shown(local, run) == [("slow", "succeeded"), ("bad", "failed")]


def test_cancelling_runs_no_undo(app):
    calls = []

    @step
    def reserve():
        app.cancel(current().run_id)

    @step
    def release():
        calls.append("release")

    @app.task
    def flow():
        try:
            reserve()
        finally:
            release()

    run = flow.enqueue()
    assert (app.tick()[0].state, calls, shown(app, run)) == ("cancelled", [], [("reserve", "succeeded")])


def test_a_timeout_ends_the_attempt_between_steps_and_counts_no_waiting(local, clock):
    calls = []

    @step
    async def work(number):
        calls.append(number)
        if calls == [1, 2]:
            await asyncio.Event().wait()

    @local.task(timeout="0.5s")
    async def flow():
        await work(1)
        await current().sleep.aio("1d")
        try:
            await work(2)
        finally:
            await work(3)

    flow.enqueue()
    local.tick()
    clock.advance("1d")
    assert (local.tick()[0].reason, calls) == ("timeout", [1, 2])
    clock.advance("1m")
    assert (local.tick()[0].state, calls) == ("succeeded", [1, 2, 2, 3])


def test_a_worker_that_lost_its_run_stores_no_step_and_begins_no_other(store, make_app, clock):
    calls, may_end = [], threading.Event()

    @step
    def charge():
        calls.append("charge")
        if calls == ["charge"]:
            may_end.wait(30)
            return "stale"
        return "fresh"

    @step
    def undo():
        calls.append("undo")

    def flow():
        try:
            return charge()
        except Exception:
            undo()

    frozen, other = make_app(clock=clock, lease="1h"), make_app(clock=clock, lease="1h")
    other.task(flow)
    run = frozen.task(flow).enqueue()
    with ThreadPoolExecutor() as pool:
        ticking = pool.submit(frozen.tick)
        wait_for(lambda: calls)
        clock.advance("2h")
        other.tick()
        may_end.set()
        ticking.result()
    assert (calls, [each.result for each in other.steps(run)]) == (["charge", "charge"], ["fresh"])


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda: step("charge"), "not callable"),
        (lambda: step(lambda: 1), "give name="),
        (lambda: step(retry=0)(print), "bad attempts"),
        (lambda: step(transactional=True)(asyncio.sleep), "write it with `def`"),
        (lambda: step(print).options(key=" "), "bad step key"),
    ],
)
def test_bad_definitions(make, why):
    with pytest.raises(BadInput, match=why):
        make()
