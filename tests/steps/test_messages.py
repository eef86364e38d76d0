import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from pydantic import BaseModel
from sqlalchemy import text

from tests.support import wait_for
from tocsin import BadInput, Every, StepFailed, WaitTimeout, current, step
from tocsin.store import queue


class Parcel(BaseModel):
    weight: int


def receiver(app, **options):
    @app.task(**options)
    def listen(topic: str, timeout: float | None = None, count: int = 1):
        try:
            return [current().receive(topic, timeout) for _ in range(count)]
        except WaitTimeout:
            return "timeout"

    return listen


def test_early_messages_are_kept_in_order_and_a_repeated_key_is_dropped(app):
    assert [app.send("a", number, key=key) for number, key in enumerate(["x", "x", None])] == [True, False, True]
    assert app.send("b", "other topic", key="x")
    app.tick()
    run = receiver(app).enqueue("a", count=3)
    assert app.tick()[0].reason == "waits for a message on 'a'"
    assert not app.send("a", "again", key="x")
    app.send("a", None)
    app.tick()
    assert app.get_run(run).result == [0, 2, None]


def test_each_goes_to_one_receiver_the_longest_waiting_first(app, clock):
    listen, runs = receiver(app), []
    for _ in range(4):
        runs.append(listen.enqueue("a"))
        app.tick()
        clock.advance("1s")
    app.cancel(runs[0])
    app.send("a", 1)
    app.send("a", 2)
    app.tick()
    assert [app.get_run(run).result for run in runs] == [None, [1], [2], None]
    assert [app.steps(run)[0].state for run in runs] == ["cancelled", "succeeded", "succeeded", "waiting"]


@pytest.mark.parametrize(("sent_after", "result"), [(60, [1]), (61, "timeout")])
def test_the_time_of_sending_decides_however_late_a_worker_comes(app, clock, sent_after, result):
    listen = receiver(app)
    run = listen.enqueue("a", 60)
    app.tick()
    clock.advance(timedelta(seconds=sent_after))
    app.send("a", 1)
    clock.advance("1h")
    app.tick()
    assert app.get_run(run).result == result
    listen.enqueue("a", 0)
    assert app.tick()[0].result == ([1] if result == "timeout" else "timeout")


def test_a_message_passes_many_receivers_that_have_timed_out(local, clock):
    listen = receiver(local)
    for _ in range(25):
        listen.options(queue="paused").enqueue("a", 60)
    local.tick()
    local.pause(queue="paused")
    clock.advance("1h")
    run = listen.enqueue("a")
    local.tick()
    local.send("a", 1)
    local.tick()
    assert local.get_run(run).result == [1]


def test_a_timeout_is_replayed_though_a_message_has_come_since(local, clock):
    @local.task
    def flow():
        try:
            current().receive("a", "1m")
        finally:
            current().sleep("1m")

    flow.enqueue()
    for _ in range(2):
        local.tick()
        clock.advance("1m")
    local.send("a")
    assert [(run.state, run.reason) for run in local.tick()] == [
        ("failed", "WaitTimeout: no message came on 'a' in time")
    ]


def test_a_message_is_rebuilt_as_its_model_or_fails_the_step(local):
    @local.task
    def flow():
        with pytest.raises(StepFailed, match="weight is missing"):
            current().receive("a", model=Parcel)
        return current().receive("a", model=Parcel).weight

    flow.enqueue()
    local.send("a", {})
    local.tick()
    local.send("a", Parcel(weight=3))
    assert local.tick()[0].result == 3


def test_a_message_that_comes_while_the_run_is_on_its_way_to_park(app):
    @app.task
    def flow():
        try:
            return current().receive("a")
        except BaseException:
            app.send("a", 1)
            wait_for(lambda: not app._backend.read(queue.for_planner)[2])  # the planner has seen it, and passed on
            raise

    flow.enqueue()
    assert app.tick()[0].result == 1


def test_a_message_commits_or_rolls_back_with_its_sender(app, engine, database):
    listen = receiver(app)
    app.tick()
    with engine.connect() as conn:
        app.send("a", "rolled back", connection=conn)
        conn.rollback()
        app.send("a", "kept", key="k", connection=conn)
        assert not app.send("a", "twice", key="k", connection=conn)
        if database != "sqlite":  # the receiver comes after the sender's snapshot, and is not held up
            run = listen.enqueue("a")
            assert app.tick()[0].state == "pending"
        conn.commit()
    run = listen.enqueue("a") if database == "sqlite" else run
    app.tick()
    assert app.get_run(run).result == ["kept"]


@pytest.mark.parametrize("database", ["postgres", "mysql"])
def test_a_locked_receiver_delays_only_its_own_message(app, engine):
    listen = receiver(app)
    locked, free = listen.enqueue("a"), listen.enqueue("b")
    app.tick()
    with engine.begin() as conn:
        conn.execute(text("SELECT id FROM tocsin_queue WHERE id = :id FOR UPDATE"), {"id": locked.id})
        app.send("a", 1)
        app.send("b", 2)
        assert [run.id for run in app.tick()] == [free.id]
    assert app.tick()[0].result == [1]


def test_several_waits_at_once(local, clock):
    @local.task
    async def flow():
        run = current()
        return await asyncio.gather(run.receive.aio("a"), run.receive.aio("b"), run.sleep.aio("1h"))

    run = flow.enqueue()
    assert local.tick()[0].reason.endswith(", and 2 more")
    local.send("b", 2)
    local.send("a", 1)
    local.tick()
    assert [each.kind for each in local.steps(run) if each.waits_for] == ["sleep"]
    clock.advance("1h")
    assert local.tick()[0].result == [1, 2, None]


@pytest.mark.parametrize("timeout", [None, 0.05])
def test_senders_race_receivers_and_their_timeouts(store, make_app, timeout):
    workers, count = [make_app(slots=8) for _ in range(2)], 30
    listen, _ = map(receiver, workers)
    for worker in workers:
        worker.start()
    together = threading.Barrier(4)

    def send():
        together.wait()
        return sum(workers[1].send(f"t{number % 5}", number, key=str(number)) for number in range(count))

    with ThreadPoolExecutor() as pool:
        sent = [pool.submit(send) for _ in range(3)]
        together.wait()
        runs = [listen.enqueue(f"t{number % 5}", timeout) for number in range(count)]
    assert sum(each.result() for each in sent) == count
    results = [workers[0].wait(run, 30).result for run in runs]
    late = [listen.enqueue(run.args["topic"]) for run, result in zip(runs, results, strict=True) if result == "timeout"]
    results += [workers[0].wait(run, 30).result for run in late]
    assert sorted(result[0] for result in results if result != "timeout") == [*range(count)]


def test_a_live_wait_times_out(make_app, tmp_path):
    app = make_app(f"sqlite:///{tmp_path}/live.db")
    run = receiver(app).enqueue("a", 0.3)
    app.start()
    assert app.wait(run, 30).result == "timeout"
    assert wait_for(lambda: [start.outcome for start in app.get_run(run).starts][-1:] == ["succeeded"])


@pytest.mark.parametrize(("kind", "started"), [("receive", 3), ("sleep", 1), ("gather", 1), ("retry", 1)])
def test_only_a_receive_gives_up_the_turn_of_its_job(local, clock, kind, started):
    child, begun = local.task(lambda: current().receive("never"), name="child"), set()

    @step(retry={"attempts": 2, "delay": "1d"})
    def flaky():
        raise ValueError

    @local.job(Every("1m"))
    def flow():
        begun.add(current().run_id)
        run = current()
        waits = {"receive": lambda: run.receive("a"), "sleep": lambda: run.sleep("1d"), "retry": flaky}
        waits.get(kind, lambda: run.gather([child.call()]))()

    local.tick()
    for _ in range(3):
        clock.advance("1m")
        local.tick()
    assert len(begun) == started
    assert {local.get_run(run).state for run in begun} == {"pending"}


def test_a_woken_run_waits_for_its_jobs_turn(app, clock):
    order = []

    @app.job("0 0 1 1 *")
    def flow():
        is_first = current().run_id == first.id
        current().receive("a") if is_first else current().sleep("1h")
        order.append(is_first)

    first = app.run_now("flow")
    app.tick()
    app.run_now("flow")
    app.tick()
    app.send("a")
    app.tick()
    clock.advance("1h")
    app.tick()
    assert order == [False, True]


def test_a_waiting_run_holds_no_limit_and_is_no_trouble(local, clock):
    alerts = []
    listen = receiver(local, concurrency=1, warn_after="1m", notify=local.task(alerts.append, name="tell"))
    runs = [listen.enqueue("a"), listen.enqueue("b")]
    local.tick()
    clock.advance("3d")
    local.tick()
    health = local.health()
    assert ([each.code for each in health.problems], health.warnings, alerts) == (["no_instance"], [], [])
    assert [local.steps(run)[0].topic for run in runs] == ["a", "b"]
    assert len(local.runs(state="pending")) == 2


def test_messages_and_steps_are_pruned(store, make_app, clock, engine):
    app = make_app(clock=clock, retention="1d")
    run = receiver(app).enqueue("a")
    app.send("a", 1, key="k")
    app.send("b", 2)
    app.tick()
    clock.advance("25h")
    app.tick()
    with engine.connect() as conn:
        assert conn.scalar(text("SELECT count(*) FROM tocsin_steps WHERE run_id = :id"), {"id": run.id}) == 0
    app.enqueue("listen", {"topic": "b", "timeout": 0})
    assert app.tick()[0].result == "timeout"
    assert app.send("a", 1, key="k")


@pytest.mark.parametrize("arguments", [("", 1), ("a\n", 1), ("a", object()), ("a", "x" * 300_000), ("a", 1, " ")])
def test_bad_messages(local, arguments):
    with pytest.raises(BadInput):
        local.send(*arguments)
