"""`concurrency`, `rate` and `limit_by`, over all instances."""

import threading
from collections import Counter
from itertools import accumulate

import pytest

from tests.support import lines, wait_for
from tocsin import Continue, Retry, current

WORKER = """
import os, time
from tocsin import Scheduler

app = Scheduler(slots=4)
journal = os.open("journal", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

@app.task(concurrency=2, limit_by="customer")
def sync(customer: str):
    os.write(journal, f"{customer} 1\\n".encode())
    while not os.path.exists("go"):
        time.sleep(0.01)
    time.sleep(0.005)
    os.write(journal, f"{customer} -1\\n".encode())

@app.task(rate="10/1h")
def call(): ...

app.serve()
"""


class Holder:
    """A handler that goes on until it is released, unless its customer is "quick"."""

    def __init__(self):
        self.going, self.release = [], threading.Event()

    def __call__(self, customer: str = "default"):
        if customer != "quick":
            self.going.append(current().job or customer)
            wait_for(lambda: self.release.is_set() or current().cancelled, 60)


@pytest.fixture
def holder():
    holder = Holder()
    yield holder
    holder.release.set()


def settle(app):
    """Returns once the instance has been past everything that was enqueued before."""
    app.wait(app.enqueue("marker", priority=-9), 30)


def running(app):
    return sorted(run.job or run.args.get("customer", "default") for run in app.runs(state="running"))


def test_limits_hold_across_processes(store, make_app, processes, tmp_path):
    app, journal = make_app(), tmp_path / "journal"
    for _ in range(2):
        processes.python("-c", WORKER)
    wait_for(lambda: len(app.health().instances) == 2, 90)
    app.enqueue_many("call", [{}] * 30)
    runs = app.enqueue_many("sync", [{"customer": name} for name in "abc" for _ in range(15)])
    wait_for(lambda: len(lines(journal)) == 6)  # more than one process has slots for
    (tmp_path / "go").touch()
    assert {app.wait(run, 60).state for run in runs} == {"succeeded"}
    for name in "abc":
        assert max(accumulate(int(line[2:]) for line in lines(journal) if line[0] == name)) == 2
    wait_for(lambda: Counter(run.state for run in app.runs(task="call")) == {"succeeded": 10, "pending": 20})


def test_a_saturated_key_starves_no_other_key_or_task(store, make_app, clock, holder):
    app = make_app(clock=clock, slots=3, grace=0)
    task = app.task(holder, name="sync", concurrency=1, limit_by="customer")
    app.task(lambda: None, name="marker")
    app.enqueue_many(task, [{"customer": "big"}] * 450)
    quick = app.enqueue_many(task, [{"customer": "quick"}] * 3)
    with app:
        assert {app.wait(run, 30).state for run in quick} == {"succeeded"}
        settle(app)
        assert running(app) == ["big"]


def test_one_tick_reaches_a_run_behind_a_long_saturated_backlog(make_app, clock, monkeypatch):
    monkeypatch.setattr("tocsin.ops.limits.LOOK_AHEAD", 2)  # so that a few runs take as many looks as thousands
    app = make_app("memory", clock=clock, slots=1)
    task = app.task(lambda customer: customer, name="sync", rate="1/h", limit_by="customer")
    app.enqueue_many(task, [{"customer": "big"}] * 140 + [{"customer": "small"}])
    assert [run.result for run in app.tick()] == ["big", "small"]


def test_a_rate_is_a_sliding_window_shared_by_instances(app, make_app, clock):
    other = make_app(clock=clock)
    for each in app, other:
        each.task(lambda: None, name="call", rate="3/m")
    app.enqueue("call")
    assert len(app.tick()) == 1
    clock.advance("40s")
    waiting = [run.id for run in app.enqueue_many("call", [{}] * 6)]
    for step, worker, count in [(0, other, 2), ("19s", app, 0), ("1s", app, 1), ("39s", other, 0), ("1s", other, 2)]:
        clock.advance(step)
        assert [run.id for run in worker.tick()] == waiting[:count]
        del waiting[:count]


def test_every_attempt_counts_against_the_rate(memory, clock):
    memory.task(lambda: 1 / 0, name="call", rate="2/m", retry=Retry(3, delay=0)).enqueue()
    assert [(run.state, run.attempt) for run in memory.tick()] == [("pending", 2)]
    clock.advance("1m")
    assert [(run.state, run.attempt) for run in memory.tick()] == [("failed", 3)]


def test_an_urgent_run_passes_those_that_wait_for_the_rate(memory, clock):
    task = memory.task(lambda name: name, name="call", rate="1/m")
    memory.enqueue_many(task, [{"name": "first"}, {"name": "plain"}])
    assert [run.result for run in memory.tick()] == ["first"]
    task.options(priority=1).enqueue("urgent")
    for expected in [], ["urgent"], ["plain"]:
        assert [run.result for run in memory.tick()] == expected
        clock.advance("1m")


def test_each_value_has_its_own_rate_and_a_default_counts_as_its_value(memory):
    def call(customer: int = 7):
        return customer

    task = memory.task(call, rate="1/m", limit_by="customer")
    memory.enqueue_many(task, [{}, {"customer": 7}, {"customer": "7"}, {"customer": 8}])
    assert sorted(run.result for run in memory.tick()) == [7, 8]


def test_a_place_is_given_up_however_the_attempt_ends(memory):
    def work(how):
        return Continue(after="1h") if how == "continue" else 1 / (how != "fail")

    task = memory.task(work, concurrency=1)
    runs = memory.enqueue_many(task, [{"how": how} for how in ("fail", "continue", "pass", "pass")])
    assert [run.id for run in memory.tick()] == [run.id for run in runs]


def test_a_job_counts_with_its_task_unless_it_has_limits_of_its_own(memory, holder):
    task = memory.task(holder, name="sync", concurrency=1)
    memory.task(lambda: None, name="marker")
    memory.add_job("shares", task, "@daily")
    memory.add_job("own", task, "@daily", concurrency=2, overlap="allow")
    task.options(priority=1).enqueue()
    runs = [memory.run_now(name) for name in ("shares", "own", "own", "own")]
    with memory:
        settle(memory)
        assert running(memory) == ["default", "own", "own"]
        holder.release.set()
        assert {memory.wait(run, 30).state for run in runs} == {"succeeded"}


def test_slots_limit_one_instance(make_app, clock, holder):
    app = make_app("memory", clock=clock, slots=2)
    runs = app.enqueue_many(app.task(holder, name="sync"), [{}] * 5)
    with app:
        wait_for(lambda: len(holder.going) == 2)
        assert len(running(app)) == 2
        holder.release.set()
        assert {app.wait(run, 30).state for run in runs} == {"succeeded"}


def test_the_limit_of_the_last_instance_to_start_holds_for_all_until_it_goes(store, make_app, clock, holder):
    old, new = make_app(clock=clock), make_app(clock=clock, work=False)
    old.task(holder, name="sync", concurrency=3)
    old.task(lambda: None, name="marker")
    new.task(holder, name="sync", concurrency=1)
    with old:
        with new:
            old.enqueue_many("sync", [{}] * 4)
            wait_for(lambda: holder.going)
            settle(old)
            assert len(running(old)) == 1
        wait_for(lambda: len(holder.going) == 3)
        settle(old)
        assert len(running(old)) == 3
        holder.release.set()


def test_runs_that_a_limit_held_back_start_when_a_deploy_drops_it(file_store, make_app, clock):
    old, new = make_app(clock=clock), make_app(clock=clock)
    old.enqueue_many(old.task(lambda: None, name="call", rate="1/d"), [{}] * 3)
    new.task(lambda: None, name="call")
    assert [len(app.tick()) for app in (old, new)] == [1, 2]
