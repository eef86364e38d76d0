"""How Tocsin's costs grow: `python -m benchmarks.growth [MEASURE…]`. `steady` takes ten minutes on each database."""

import sys
from functools import partial

from benchmarks.harness import NAMES, medians, once

BOTH = ("sqlite", "postgres")


def on(databases, measure, **options):
    for database in databases:
        print(f"{NAMES[database]}: {once('growth', measure, database, **options)}", end="", flush=True)


def bursts():
    for database in BOTH:
        burst = partial(once, "tocsin", "burst", database, slots=2000)
        [few], many = medians([burst], 3), float(burst(jobs=100_000))
        print(f"{NAMES[database]}: a burst of 10,000 takes {few:,.0f} ms, of 100,000 {many:,.0f} ms: {many / few:.1f}x")


def workers():
    for count in (1, 2, 4, 8):
        on(["postgres"], "workers", count=count)


MEASURES = {
    "large_store": lambda: on(NAMES, "large_store"),
    "bursts": bursts,
    "daily_jobs": lambda: [on(BOTH, "daily_jobs", jobs=jobs) for jobs in (10_000, 1_000_000)],
    "upgrade": lambda: on(NAMES, "upgrade"),
    "beside_hogs": lambda: on(BOTH, "beside_hogs"),
    "workers": workers,
    "steady": lambda: on(BOTH, "steady"),
}

if __name__ == "__main__":
    for name in sys.argv[1:] or MEASURES:
        MEASURES[name]()
