"""What a run that logs a gigabyte does to the runs beside it.

python -m benchmarks.logs [--databases sqlite postgres mysql] [--megabytes 1000]

Meanwhile, one small run after another is enqueued, and timed until its outcome is stored.
"""

import argparse
import logging
import statistics
import tempfile
import time

import psutil

from tests.services import fresh_database
from tocsin import Scheduler
from tocsin.actions import Shell

LINE = "x" * 1000
QUIET_SECONDS = 3


def flood(megabytes: int) -> None:
    log = logging.getLogger("flood")
    for _ in range(megabytes * 1000):
        log.info(LINE)


def measure(url: str, megabytes: int) -> None:
    app = Scheduler(url)
    small = app.task(lambda: None, name="small")
    floods = {
        "nothing": app.task(lambda: time.sleep(QUIET_SECONDS), name="quiet").enqueue,
        "a thread": lambda: app.enqueue("thread", {"megabytes": megabytes}),
        "a child": lambda: app.enqueue("child", {"megabytes": megabytes}),
        "a command": app.task(Shell(f"yes {LINE} | head -c {megabytes}000000"), name="command").enqueue,
    }
    app.task(flood, name="thread", logs=True)
    app.task(flood, name="child", logs=True, process=True)
    with app:
        app.wait(small.enqueue())
        for beside, start in floods.items():
            before = peak = psutil.Process().memory_info().rss
            run, began, times = start(), time.perf_counter(), []
            while not times or app.get_run(run).finished_at is None:
                enqueued = time.perf_counter()
                other = small.enqueue()
                while app.get_run(other).finished_at is None:
                    time.sleep(0.001)
                times.append(1000 * (time.perf_counter() - enqueued))
                peak = max(peak, psutil.Process().memory_info().rss)
                time.sleep(0.02)
            assert app.get_run(run).state == "succeeded", app.get_run(run).errors
            print(
                f"{beside:10} {time.perf_counter() - began:9.1f} {statistics.median(times):11.1f} {max(times):10.1f}"
                f" {(peak - before) / 2**20:13.1f} {len(app.logs(run).encode()) / 2**10:12.0f}",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--databases", nargs="+", default=["sqlite", "postgres", "mysql"])
    parser.add_argument("--megabytes", type=int, default=1000)
    options = parser.parse_args()
    for database in options.databases:
        print(f"{database}\nbeside       seconds   median ms   worst ms   MiB of growth   KiB stored")
        with tempfile.TemporaryDirectory() as folder, fresh_database(database, folder) as url:
            measure(url, options.megabytes)


if __name__ == "__main__":
    main()
