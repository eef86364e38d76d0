"""An every-second job and a small tenant beside one heavy workload. Each measure returns a row's cells."""

import logging
import os
import time
from datetime import UTC, datetime

from benchmarks.contenders import in_another_process, whole_second
from tocsin import Once, Retry, Scheduler, current

BACKLOG = 100_000
BURST = 40_000
WATCHED_SECONDS = 15


class Neighbourhood:
    def __init__(self, url):
        self.app = app = Scheduler(url)
        self.url, self.heavy, self.beats, self.delays = url, [], {}, {}

        @app.job("* * * * * *")
        def beat():
            second = current().scheduled_for.timestamp()
            self.beats[second] = time.time() - second

        @app.task(concurrency=1, limit_by="tenant")
        def serve(tenant: str, sent: float = 0):
            if tenant == "small":
                self.delays[sent] = time.time() - sent
            else:
                self.work()

    def work(self, **_):
        self.heavy.append(0)

    def watch(self, load, until=lambda: True):
        """`load` brings the heavy work while the instance is live, and may return when that begins."""
        with self.app:
            tenant = in_another_process("neighbours", "small_tenant", self.url)
            while not self.delays:
                time.sleep(0.1)
            began = time.time()
            end = (load() or time.time()) + WATCHED_SECONDS
            if self.url.startswith("sqlite"):  # nobody else can write while the heavy work is being stored
                began = time.time()
            while time.time() < end or not until():
                time.sleep(0.5)
            end = time.time()
            tenant.terminate()
            tenant.wait()
            time.sleep(1.5)
            waiting = [run for run in self.app.runs(tag="small") if run.state == "pending"]
        seconds = range(int(began) + 1, int(end))
        late = [self.beats[second] for second in seconds if second in self.beats]
        waits = [delay for sent, delay in self.delays.items() if sent >= began]
        assert self.heavy and not waiting, "a workload never ran"
        return (
            f"{len(seconds) - len(late)} of {len(seconds)} | {max(late):.2f} s | {max(waits):.2f} s | "
            f"{len(self.heavy):,}"
        )


def small_tenant(url):
    app = Scheduler(url)
    while True:
        app.enqueue("serve", {"tenant": "small", "sent": time.time()}, tags=["small"])
        time.sleep(0.4)


def loaded_by(url, measure):
    """In a process of its own, as an application would, so that it takes none of the worker's GIL."""
    return lambda: in_another_process("neighbours", measure, url).wait()


def backlog(url):
    here = Neighbourhood(url)
    here.app.task(lambda: here.work(), name="bulk", queue="bulk")
    return here.watch(loaded_by(url, "add_backlog"))


def add_backlog(url):
    Scheduler(url).enqueue_many("bulk", [None] * BACKLOG)


def flood(url):
    return Neighbourhood(url).watch(loaded_by(url, "add_flood"))


def add_flood(url):
    Scheduler(url).enqueue_many("serve", [{"tenant": "big"}] * BACKLOG)


def burst(url):
    here, due = Neighbourhood(url), whole_second(lead=25)
    here.app.task(lambda: here.work(), name="bulk", queue="bulk")

    def load():
        in_another_process("neighbours", "add_burst", url, f"at={due.timestamp():.0f}").wait()
        return due.timestamp()

    return here.watch(load, lambda: len(here.heavy) >= BURST)


def add_burst(url, at):
    once = Once(datetime.fromtimestamp(at, UTC))
    Scheduler(url).add_jobs({"name": f"job-{number}", "task": "bulk", "schedule": once} for number in range(BURST))


def large_map(url):
    here = Neighbourhood(url)
    source = here.app.task(lambda: list(range(BACKLOG)), name="source")
    here.app.pipe(source, map=here.app.task(lambda number: here.work(), name="element", queue="bulk"))
    return here.watch(lambda: source.enqueue() and None)


def retry_storm(url):
    logging.basicConfig(filename=os.devnull)  # each failure is still formatted
    here = Neighbourhood(url)

    @here.app.task(name="bulk", queue="bulk", retry=Retry(attempts=1000, delay="100ms", max_delay="100ms"))
    def failing():
        here.work()
        raise ConnectionError("the other side is away")

    return here.watch(lambda: here.app.enqueue_many(failing, [None] * 5000) and None)


def many_tasks(url):
    here = Neighbourhood(url)
    for number in range(300):
        here.app.task(lambda: here.work(), name=f"bulk-{number}", queue="bulk")
    return here.watch(loaded_by(url, "add_many_backlogs"))


def add_many_backlogs(url):
    app = Scheduler(url)
    for number in range(300):
        app.enqueue_many(f"bulk-{number}", [None] * (BACKLOG // 300))
