"""How Tocsin's costs grow. Each measure returns a line of text."""

import asyncio
import gc
import itertools
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from zoneinfo import available_timezones

import psutil
from sqlalchemy import MetaData, Table

from benchmarks.contenders import cpu_share, in_another_process, wait_until
from benchmarks.contenders.with_tocsin import drain_rate, noting
from benchmarks.harness import as_release_1_0
from tests.services import engine_for
from tocsin import Cron, Scheduler
from tocsin.ops import claims
from tocsin.store import tables

MB = 1_000_000


def _memory():
    gc.collect()
    return psutil.Process().memory_info().rss / MB


def _copy(url, table, task, count, /, **changes):
    """Copies of a task's one row, under negative ids that Tocsin will not come to."""
    values = {column.name: column.name for column in table.c} | {"id": "i - id * 10000000"} | changes
    digits = " UNION ALL ".join(f"SELECT {digit} AS n" for digit in range(100))
    numbers = f"SELECT a.n * 10000 + b.n * 100 + c.n AS i FROM ({digits}) a, ({digits}) b, ({digits}) c"
    with engine_for(url).begin() as conn:
        conn.exec_driver_sql(
            f"INSERT INTO {table.name} ({', '.join(values)}) SELECT {', '.join(values.values())} "
            f"FROM {table.name}, ({numbers}) AS numbers WHERE task = '{task}' AND id > 0 AND i < {count}"
        )


def _claim_cost(app):
    """The median milliseconds to look for one ready run and claim it."""
    who, costs = claims.Claimant(1, "benchmark", ("later", "noop"), frozenset()), []
    for token in random.sample(range(2**50), 300):
        app.enqueue("noop")
        began = time.perf_counter()
        (source,) = claims.peek(app._backend.transactions, who).sources
        assert len(claims.claim(app._backend.transactions, who, source, token, 100)) == 1
        costs.append(time.perf_counter() - began)
    return 1000 * statistics.median(costs)


def large_store(url):
    app, large = Scheduler(url), "a million finished and 500,000 waiting runs"
    app.task(lambda: None, name="done").enqueue()
    app.tick()
    empty = _claim_cost(app)
    app.enqueue("later", delay="1d")
    app.enqueue("alien")
    _copy(url, tables.history, "done", 1_000_000)
    _copy(url, tables.queue, "later", 200_000)
    _copy(url, tables.queue, "alien", 150_000)
    _copy(url, tables.queue, "later", 150_000, id="i - 90000000000", task="'noop'", state="'blocked'")
    time.sleep(5)  # the disk is still writing all that
    full = _claim_cost(app)
    return f"a claim takes {empty:.2f} ms on an empty store and {full:.2f} ms with {large}: {full / empty:.2f}x"


def feed(url):
    """Keeps some 10,000 runs waiting, until it is ended."""
    app, engine = Scheduler(url), engine_for(url)
    app.enqueue("noop")
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as conn:
        while True:
            if conn.exec_driver_sql("SELECT count(*) FROM tocsin_queue").scalar() < 10_000:
                app.enqueue_many("noop", [None] * 2000)
            else:
                time.sleep(0.1)


def _database_size(url):
    if url.startswith("sqlite"):
        path = Path(url.removeprefix("sqlite:///"))
        return sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*")) / MB
    with engine_for(url).connect() as conn:
        return conn.exec_driver_sql("SELECT pg_database_size(current_database())").scalar() / MB


def _history_size(url):
    with engine_for(url).connect() as conn:
        return conn.exec_driver_sql("SELECT count(*) FROM tocsin_history").scalar()


def steady(url, minutes=10):
    app, counter, lines = Scheduler(url, slots=500, retention="30s"), itertools.count(), []

    @app.task
    async def noop():
        next(counter)

    with app:
        feeder, before = in_another_process("growth", "feed", url), 0
        for minute in range(1, minutes + 1):
            time.sleep(60)
            done = next(counter)
            lines.append(f"minute {minute}: {(done - before) / 60:,.0f} runs/s, {done:,} in all, ")
            lines[-1] += f"{_history_size(url):,} kept, "
            lines[-1] += f"database {_database_size(url):,.0f} MB, memory {_memory():.0f} MB"
            before = done
        feeder.kill()
        feeder.wait()
    return "\n  ".join(["flat out, with a retention of 30 s", *lines])


def hog(url):
    """An instance with a lease of 5 s whose four handlers do nothing but compute, and that also drains a queue."""
    app, until = Scheduler(url, lease="5s", namespace="hog"), time.monotonic() + 20

    @app.task
    def spin():
        while time.monotonic() < until:
            sum(range(1000))

    spinning = app.enqueue_many(spin, [None] * 4)
    app.enqueue_many(noting(app, []), [None] * 20_000)
    with app:
        ended = [app.wait(run) for run in spinning]
    assert [(run.state, run.attempt) for run in ended] == [("succeeded", 1)] * 4, "a lease lapsed"


def spin(_url):
    while True:
        sum(range(1000))


def beside_hogs(url):
    busy_core = in_another_process("growth", "spin", url)
    alone = drain_rate(Scheduler(url, slots=2000))
    busy_core.kill()
    busy_core.wait()
    watcher, hogs = Scheduler(url, namespace="hog", work=False), in_another_process("growth", "hog", url)
    with watcher:  # it would take over any run whose lease lapsed
        wait_until(lambda: len(watcher.runs(task="spin", state="running")) == 4)
        beside = drain_rate(Scheduler(url, slots=2000))
        lapsed = hogs.wait() != 0
    return (
        f"{beside:,.0f} runs/s beside an instance with four CPU-bound threads, {alone:,.0f} beside a busy core that "
        f"leaves the store alone; {'a' if lapsed else 'no'} lease of 5 s lapsed"
    )


def wait_50_ms(url):
    app = Scheduler(url)

    @app.task
    async def nap():
        await asyncio.sleep(0.05)

    app.serve()


def postgres_cpu_seconds():
    """Of every PostgreSQL on the machine. The time of a backend that has ended counts with its parent's children."""
    found = [process.info for process in psutil.process_iter(["name", "cpu_times"])]
    return sum(sum(process["cpu_times"][:4]) for process in found if process["name"] == "postgres")


def workers(url, count):
    app = Scheduler(url)
    started = [in_another_process("growth", "wait_50_ms", url) for _ in range(count)]
    wait_until(lambda: len(app.health().instances) == count)
    runs = app.enqueue_many("nap", [None] * 8_000 * count, delay=3 + count / 2)
    time.sleep(max(runs[0].due_at.timestamp() - time.time(), 0))
    used = -postgres_cpu_seconds()
    took = (app.wait(runs[-1]).finished_at - runs[0].due_at).total_seconds()
    used += postgres_cpu_seconds()
    for process in started:
        process.terminate()
        process.wait()
    cost = f"{1e6 * used / len(runs):.0f} µs of PostgreSQL's CPU a run"
    return (
        f"{count} x 100 slots, handlers of 50 ms: {len(runs) / took:,.0f} runs/s of {2000 * count:,} possible, {cost}"
    )


def upgrade(url):
    """How long the migration holds up a store that release 1.0 filled."""
    program = "import tocsin; app = tocsin.Scheduler(); app.task(lambda: 0, name='done').enqueue(); app.tick()"
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-c", program], env=as_release_1_0(folder) | {"TOCSIN_STORE": url}, check=True)
    _copy(url, Table("tocsin_history", MetaData(), autoload_with=engine_for(url)), "done", 1_000_000)
    time.sleep(5)  # the disk is still writing all that
    app, began = Scheduler(url), time.perf_counter()
    app.runs(limit=1)
    return f"upgrading a store with a million finished runs takes {time.perf_counter() - began:.1f} s"


def add_daily(url, jobs):
    app, zones = Scheduler(url), sorted(zone for zone in available_timezones() if "/" in zone)
    for first in range(0, jobs, 10_000):
        app.add_jobs(
            {
                "name": f"job-{n}",
                "task": "noop",
                "schedule": Cron(f"{n % 60} {n // 60 % 24} * * *", tz=zones[n % len(zones)]),
            }
            for n in range(first, min(first + 10_000, jobs))
        )


def daily_jobs(url, jobs=1_000_000):
    def seconds(action):
        began = time.perf_counter()
        action()
        return time.perf_counter() - began

    added = seconds(in_another_process("growth", "add_daily", url, f"jobs={jobs}").wait)
    app = Scheduler(url)
    noting(app, [])
    started = seconds(app.start)
    planned = seconds(lambda: wait_until(lambda: cpu_share(2) < 25))
    listed = seconds(lambda: app.jobs(limit=100))
    time.sleep(-time.time() % 60 + 15)  # the jobs are due on whole minutes
    steady = f"then {cpu_share(10):.1f}% of a core while idle, and {_memory():.0f} MB"
    app.stop()
    steady += f"; started again in {seconds(app.start):.2f} s"
    app.stop()
    return (
        f"{jobs:,} daily jobs: added in {added:.0f} s, started in {started:.2f} s, all planned in {planned:.0f} s, "
        f"a page listed in {1000 * listed:.0f} ms; {steady}"
    )
