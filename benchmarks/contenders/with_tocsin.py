"""Tocsin with its default settings, but for `slots` where that is given."""

import statistics
import time

from benchmarks.contenders import (
    BATCH,
    EVERY_SECOND_JOBS,
    JOBS,
    RUNS,
    SAMPLES,
    SINGLE_ENQUEUES,
    STAMPS,
    SUSTAINED_SECONDS,
    cpu_of,
    cpu_share,
    in_another_process,
    median_lateness,
    p99_lateness,
    rate_of,
    wait_until,
    whole_second,
)
from tocsin import Scheduler
from tocsin.testing import simulate


def noting(app, starts, coroutine=0):
    """Registers the task `noop`, which only notes when it starts."""

    def function():
        starts.append(time.time())

    async def coroutine_function():
        starts.append(time.time())

    return app.task(coroutine_function if coroutine else function, name="noop")


def many_jobs(count, schedule):
    return [{"name": f"job-{number}", "task": "noop", "schedule": schedule} for number in range(count)]


def drain(url, slots=None, coroutine=0):
    app = Scheduler(url, slots=slots)
    app.task(lambda: None, name="limited", concurrency=1).enqueue()
    return drain_rate(app, coroutine)


def drain_rate(app, coroutine=0):
    """From the first handler's start until the last outcome is committed."""
    starts = []
    app.enqueue_many(noting(app, starts, coroutine), [None] * RUNS)
    with app:
        wait_until(lambda: len(starts) >= RUNS, 0.01)
        wait_until(lambda: not app.runs(state="running", limit=1), 0.002)
        took = time.time() - starts[0]
    assert len(starts) == RUNS
    return RUNS / took


def burst(url, slots=None, coroutine=0, jobs=JOBS):
    app, starts = Scheduler(url, slots=slots), []
    noting(app, starts, coroutine)
    with app:
        due = whole_second(lead=3 + jobs / 1000)
        app.add_jobs(many_jobs(jobs, f"{due.second} {due.minute} * * * *"))
        wait_until(lambda: cpu_share(0.5) < 5)
        assert time.time() < due.timestamp(), "the jobs were not all planned in time"
        wait_until(lambda: len(starts) >= jobs)
    assert len(starts) == jobs
    return p99_lateness(starts, due)


def sustained(url, coroutine=0, jobs=EVERY_SECOND_JOBS, seconds=SUSTAINED_SECONDS):
    """A job's next run starts only once its last is recorded and the next planned, so starts count all three."""
    app, starts = Scheduler(url), []
    noting(app, starts, coroutine)
    app.add_jobs(many_jobs(jobs, "* * * * * *"))
    with app:
        return rate_of(starts, seconds)


def overloaded(url, seconds=SUSTAINED_SECONDS):
    return sustained(url, jobs=2 * EVERY_SECOND_JOBS, seconds=seconds)


def timer(url, coroutine=0):
    app, starts = Scheduler(url), []
    app.declare("timer", noting(app, starts, coroutine), "* * * * * *")
    with app:
        wait_until(lambda: len(starts) > SAMPLES, 0.7)
    return median_lateness(starts)


def stamping(app, delays):
    @app.task
    async def stamped(sent: float):
        delays.append(time.time() - sent)

    return stamped


def latency(url):
    app, delays = Scheduler(url), []
    stamping(app, delays)
    with app:
        in_another_process("tocsin", "send_stamps", url).wait()
        wait_until(lambda: len(delays) == STAMPS)
    return 1000 * statistics.median(delays)


def send_stamps(url):
    task = stamping(Scheduler(url), [])
    for _ in range(STAMPS):
        time.sleep(0.05)
        task.enqueue(time.time())


def enqueue_singly(url):
    task = noting(Scheduler(url), [])
    task.enqueue()
    began = time.perf_counter()
    for _ in range(SINGLE_ENQUEUES):
        task.enqueue()
    return SINGLE_ENQUEUES / (time.perf_counter() - began)


def enqueue_batches(url):
    app = Scheduler(url)
    (task := noting(app, [])).enqueue()
    began = time.perf_counter()
    for _ in range(RUNS // BATCH):
        app.enqueue_many(task, [None] * BATCH)
    return RUNS / (time.perf_counter() - began)


def add_jobs(url):
    app = Scheduler(url)
    noting(app, [])
    app.jobs()
    began = time.perf_counter()
    app.add_jobs([job | {"schedule": f"{n % 60} {n % 24} 1 1 *"} for n, job in enumerate(many_jobs(JOBS, None))])
    return 1000 * (time.perf_counter() - began)


def settle(app, jobs):
    """Adds jobs that are not due for a long time, and waits until all are planned."""
    app.add_jobs(many_jobs(jobs, "0 0 29 2 *"))
    wait_until(lambda: cpu_share(1) < 5)


def idle(url):
    app = Scheduler(url)
    noting(app, [])
    with app:
        settle(app, JOBS)
        return cpu_share()


def idle_tick(url):
    app, costs = Scheduler(url), []
    app.declare("yearly", noting(app, []), "0 0 29 2 *")
    for _ in range(101):
        began = time.perf_counter()
        app.tick()
        costs.append(time.perf_counter() - began)
    return 1000 * statistics.median(costs)


def simulated_run(url):
    app = Scheduler(url)
    app.declare("minutely", noting(app, []), "* * * * *")
    simulate(app, "1m")
    began = time.perf_counter()
    runs = simulate(app, "1d")
    return 1000 * (time.perf_counter() - began) / len(runs)


def first_import(_url):
    return cpu_of("from tocsin import Scheduler; app = Scheduler()")
