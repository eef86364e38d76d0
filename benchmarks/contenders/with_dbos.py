"""DBOS's durable steps. Its workflows are started directly, which is quicker than through its queues."""

import asyncio
import time

from dbos import DBOS

STEPS = 10


@DBOS.step()
def add(total: int) -> int:
    return total + 1


@DBOS.step()
async def add_async(total: int) -> int:
    return total + 1


@DBOS.workflow()
def count() -> int:
    total = 0
    for _ in range(STEPS):
        total = add(total)
    return total


@DBOS.workflow()
async def count_async() -> int:
    total = 0
    for _ in range(STEPS):
        total = await add_async(total)
    return total


def _launch(url):
    DBOS(config={"name": "benchmark", "system_database_url": url, "log_level": "ERROR"})
    DBOS.launch()


def in_threads(url, runs):
    _launch(url)
    count()
    began = time.perf_counter()
    handles = [DBOS.start_workflow(count) for _ in range(runs)]
    assert all(handle.get_result() == STEPS for handle in handles)
    seconds = time.perf_counter() - began
    DBOS.destroy()
    return runs * STEPS / seconds


def in_coroutines(url, runs):
    async def measure():
        _launch(url)
        await count_async()
        began = time.perf_counter()
        results = await asyncio.gather(*(count_async() for _ in range(runs)))
        seconds = time.perf_counter() - began
        assert results == [STEPS] * runs
        return runs * STEPS / seconds

    rate = asyncio.run(measure())
    DBOS.destroy()
    return rate
