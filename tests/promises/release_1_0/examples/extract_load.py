"""A nightly extract, and a load that needs it.

tocsin run examples/extract_load.py   # then, in another terminal, for three past nights:
tocsin backfill extract 2026-12-01 2026-12-04
tocsin backfill load 2026-12-01 2026-12-04
"""

from pathlib import Path

from tocsin import Scheduler, current

app = Scheduler(name="warehouse")
STAGING = Path("staging")


@app.job("0 1 * * *", misfire="all")
def extract() -> None:
    run = current()
    STAGING.mkdir(exist_ok=True)
    (STAGING / f"{run.scheduled_for:%F}.csv").write_text(f"from,to\n{run.previous},{run.scheduled_for}\n")


@app.job("30 1 * * *", misfire="all", needs=["extract"])
def load() -> int:
    rows = (STAGING / f"{current().scheduled_for:%F}.csv").read_text().splitlines()[1:]
    print(f"loaded {len(rows)} rows for {current().scheduled_for:%F}")
    return len(rows)
