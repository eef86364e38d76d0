"""Runs a second in child processes, beside Celery's prefork pool on RabbitMQ.

python -m benchmarks.processes [--databases sqlite postgres mysql] [--runs 5000] [--children 2]

Each drains a backlog with a handler that only notes the time. The rate counts from when the last warm child has begun.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

from tests.services import fresh_database, server_url
from tests.support import ROOT, lines, wait_for
from tocsin import Scheduler

COLD_RUNS = 30


def note(path: str) -> None:
    with Path(path).open("a") as file:
        file.write(f"{time.monotonic()} {os.getpid()}\n")


def rate(path: Path, runs: int, children: int) -> float:
    while len(lines(path)) < runs:
        time.sleep(0.2)
    notes = sorted((float(at), pid) for at, pid in map(str.split, lines(path)))
    firsts = sorted({pid: at for at, pid in reversed(notes)}.values())
    times = [at for at, _ in notes if at >= firsts[:children][-1]]
    return (len(times) - 1) / (times[-1] - times[0])


def with_tocsin(url: str, path: Path, runs: int, children: int, process: bool | str) -> float:
    app = Scheduler(url, slots=children)
    # Celery's children are never replaced either, by default.
    app.task(note, name="note", process=process, recycle_after=runs)
    app.enqueue_many("note", [{"path": str(path)}] * runs)
    with app:
        return rate(path, runs, children)


def celery_app():
    from celery import Celery

    app = Celery(broker=server_url("rabbitmq"))
    app.conf.update(task_default_queue=os.environ["BENCHMARK_QUEUE"], task_acks_late=True, task_ignore_result=True)
    app.conf.worker_enable_remote_control = False
    app.task(name="note")(note)
    return app


def with_celery(path: Path, runs: int, children: int) -> float:
    """It acknowledges late, so that it too runs a task at least once. It stores no outcome."""
    os.environ["BENCHMARK_QUEUE"] = queue = f"tocsin-benchmark-{uuid.uuid4().hex}"
    options = ["worker", "--pool=prefork", f"--concurrency={children}", "--without-gossip", "--without-mingle"]
    program = f"from benchmarks.processes import celery_app; celery_app().worker_main({options})"
    with celery_app() as app:
        for _ in range(runs):
            app.send_task("note", [str(path)])
        worker = subprocess.Popen([sys.executable, "-W", "ignore", "-c", program], cwd=ROOT, stdout=subprocess.DEVNULL)
        try:
            wait_for(lambda: lines(path), 120)
            return rate(path, runs, children)
        finally:
            worker.terminate()
            worker.wait()
            with app.connection() as connection:
                connection.default_channel.queue_delete(queue)
                connection.default_channel.exchange_delete(queue)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--databases", nargs="+", default=["sqlite", "postgres", "mysql"])
    parser.add_argument("--runs", type=int, default=5000)
    parser.add_argument("--children", type=int, default=2)
    options = parser.parse_args()
    print('database   process=True   process="reuse"   times as many')
    for database in options.databases:
        rates = []
        for process, runs in ((True, min(COLD_RUNS, options.runs // 100 + 4)), ("reuse", options.runs)):
            with tempfile.TemporaryDirectory() as folder, fresh_database(database, folder) as url:
                rates.append(with_tocsin(url, Path(folder, "notes"), runs, options.children, process))
        print(f"{database:8} {rates[0]:14.1f} {rates[1]:17,.0f} {rates[1] / rates[0]:15,.0f}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        print(f"Celery's prefork pool: {with_celery(Path(folder, 'notes'), options.runs, options.children):,.0f}")


if __name__ == "__main__":
    main()
