"""huey with no results and fsync on."""

import time

from huey import SqliteHuey

from benchmarks.contenders import RUNS, wait_until


def drain(url, workers=1):
    starts, path = [], url.removeprefix("sqlite:///")

    def noop():
        starts.append(time.time())

    task = SqliteHuey(filename=path, fsync=False).task()(noop)  # filling the queue is not what is measured
    for _ in range(RUNS):
        task()
    huey = SqliteHuey(filename=path, fsync=True, results=False)
    huey.task()(noop)
    consumer = huey.create_consumer(workers=workers, periodic=False, worker_type="thread")
    consumer.start()
    wait_until(lambda: len(starts) == RUNS)
    consumer.stop(graceful=True)
    return RUNS / (starts[-1] - starts[0])
