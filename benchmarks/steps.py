"""Durable steps a second on one worker at its defaults, beside DBOS, and what sleeping runs cost an idle instance.

python -m benchmarks.steps [--databases postgres] [--runs 300] [--repeats 5] [--sleepers 100000]

Each run has ten steps that only return a number. The time is from starting the first run to the last one's outcome.
"""

import argparse
from functools import partial

from benchmarks.harness import NAMES, medians, once


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--databases", nargs="+", default=["postgres", "sqlite", "mysql"])
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--sleepers", type=int, default=100_000, help="0 leaves that measure out")
    options = parser.parse_args()
    for database in options.databases:
        trials = {
            "Tocsin, threads": partial(once, "steps", "in_threads", database, runs=options.runs),
            "Tocsin, coroutines": partial(once, "steps", "in_coroutines", database, runs=options.runs),
        }
        if database != "mysql":
            trials["DBOS, threads"] = partial(once, "dbos", "in_threads", database, runs=options.runs)
            trials["DBOS, coroutines"] = partial(once, "dbos", "in_coroutines", database, runs=options.runs)
        print(f"{NAMES[database]:24}steps a second")
        for name, rate in zip(trials, medians([*trials.values()], options.repeats), strict=True):
            print(f"{name:24}{rate:14,.0f}", flush=True)
        for sleepers in (0, options.sleepers) if options.sleepers else ():
            share = float(once("steps", "idle", database, sleepers=sleepers))
            print(f"idle with {sleepers:,} waiting runs: {share:.2f}% of a core", flush=True)


if __name__ == "__main__":
    main()
