"""One module for each scheduler, with one function for each measure. It is called in a process of its own.

This file holds what they share, and imports only the standard library, as the peers have their own environment.
"""

import os
import statistics
import subprocess
import sys
import time
from datetime import UTC, datetime

RUNS = 20_000
JOBS = 10_000
EVERY_SECOND_JOBS = 6_000
SUSTAINED_SECONDS = 60
SINGLE_ENQUEUES = 2_000
BATCH = 1_000
SAMPLES = 11
STAMPS = 100
IDLE_SECONDS = 15
PATIENCE_SECONDS = 600


def whole_second(lead):
    """The first whole second that is at least `lead` seconds away."""
    return datetime.fromtimestamp(int(time.time() + lead) + 1, UTC)


def wait_until(condition, pause=0.1):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "some runs never came"
        time.sleep(pause)


def p99_lateness(starts, due):
    """In milliseconds."""
    return 1000 * (statistics.quantiles(starts, n=100)[-1] - due.timestamp())


def median_lateness(starts):
    """In milliseconds, for a timer that is due on every whole second."""
    return 1000 * statistics.median(start % 1 for start in starts[1:])


def rate_of(starts, seconds):
    """Starts a second over the coming seconds, after five in which to settle."""
    time.sleep(5)
    before, began = len(starts), time.monotonic()
    time.sleep(seconds)
    return (len(starts) - before) / (time.monotonic() - began)


def cpu_share(seconds=IDLE_SECONDS):
    """The percentage of one core that this process uses over the coming seconds."""
    before = time.process_time()
    time.sleep(seconds)
    return 100 * (time.process_time() - before) / seconds


def cpu_of(make_app):
    """The milliseconds of CPU in which a new interpreter makes an `app` and registers a task, with warm bytecode."""
    program = f"{make_app}\n@app.task\ndef send(to: str, copies: int = 1): ...\nimport time; print(time.process_time())"
    variables = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    costs = [float(subprocess.check_output([sys.executable, "-c", program], env=variables)) for _ in range(6)]
    return 1000 * statistics.median(costs[1:])


def command(module, measure, url, *options):
    return ["-m", "benchmarks.contenders", module, measure, url, *options]


def in_another_process(module, measure, url, *options):
    return subprocess.Popen([sys.executable, *command(module, measure, url, *options)], stdout=subprocess.DEVNULL)
