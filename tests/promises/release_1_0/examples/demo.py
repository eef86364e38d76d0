"""A cron job, an interval job, a retry and a checkpointed job, within seconds. Run it with `scripts/demo`.

Kill it in the middle of the export and start it again: the same run goes on from the page that it had reached.
"""

import asyncio
import shutil

from tocsin import Every, Retry, Scheduler, current

PAGES = 20

# The short lease lets a restart take over the runs of a killed process within seconds.
app = Scheduler("sqlite:///demo.db", name="demo", lease="4s", grace="1s")


@app.job("*/5 * * * * *")  # six fields: seconds come first
def ring() -> None:
    print(f"ring: the bell of {current().scheduled_for:%H:%M:%S %Z}")


@app.job(Every("7s"), run_on_start=True)
def measure_disk() -> dict[str, float]:
    free = round(shutil.disk_usage(".").free / 1e9, 1)
    print(f"measure_disk: {free} GB are free")
    return {"free_gb": free}


@app.job(Every("30s"), run_on_start=True, retry=Retry(attempts=3, delay="1s", factor=2))
def call_flaky_service() -> str:
    if current().attempt < 3:
        raise ConnectionError("the service answers only the third call")
    return "answered"


@app.job(Every("1m"), run_on_start=True)
async def export() -> dict[str, int]:
    run = current()
    done = run.checkpoint or 0
    if done:
        print(f"export: run {run.run_id} resumes after page {done}")
    for page in range(done + 1, PAGES + 1):
        await asyncio.sleep(1)
        await run.save.aio(page)
        print(f"export: page {page} of {PAGES}")
    return {"pages": PAGES}
