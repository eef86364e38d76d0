"""Tocsin's durable steps."""

import time

from benchmarks.contenders import cpu_share, wait_until
from tocsin import Scheduler, current, step

STEPS = 10


@step
def add(total: int) -> int:
    return total + 1


@step
async def add_async(total: int) -> int:
    return total + 1


def count() -> int:
    total = 0
    for _ in range(STEPS):
        total = add(total)
    return total


async def count_async() -> int:
    total = 0
    for _ in range(STEPS):
        total = await add_async(total)
    return total


def _rate(url, handler, runs):
    app = Scheduler(url)
    task = app.task(handler)
    with app:
        app.wait(task.enqueue())
        began = time.perf_counter()
        started = app.enqueue_many(task, [None] * runs)
        app.wait(started[-1])
        wait_until(lambda: not app.runs(state="pending", limit=1) and not app.runs(state="running", limit=1), 0.002)
        seconds = time.perf_counter() - began
        assert all(app.get_run(run).result == len(app.steps(run)) == STEPS for run in started)
    return runs * STEPS / seconds


def in_threads(url, runs):
    return _rate(url, count, runs)


def in_coroutines(url, runs):
    return _rate(url, count_async, runs)


def idle(url, sleepers):
    """Half of the runs sleep, and half wait for a message."""
    app = Scheduler(url)

    @app.task
    def wait(number: int) -> None:
        current().sleep("30d") if number % 2 else current().receive(f"topic {number}", "30d")

    runs = app.enqueue_many(wait, [{"number": number} for number in range(sleepers)])
    with app:
        wait_until(lambda: not runs or (app.get_run(runs[-1]).reason and not app.runs(state="running", limit=1)), 1)
        del runs[:-1]
        time.sleep(5)
        return cpu_share()
