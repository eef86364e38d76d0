"""Tries random histories with fresh seeds for a while, and prints the shortest form of the first that fails."""

import argparse
import logging
import random
import time
from collections import Counter

from tests.histories.machines import MACHINES, try_histories

PER_SEED, STEPS = 10, 50


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.histories", description=__doc__)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--seed", type=int, help="the first, to repeat a failure")
    parser.add_argument("--only", choices=MACHINES)
    options = parser.parse_args()
    logging.disable()  # handlers fail on purpose
    seed, tried = random.randrange(10**9) if options.seed is None else options.seed, Counter()
    deadline = time.monotonic() + options.seconds
    while not tried or time.monotonic() < deadline:
        name = options.only or random.Random(seed).choice([*MACHINES, *["queues"] * 8])
        print(f"--only {name} --seed {seed}", flush=True)
        try_histories(name, seed=seed, count=PER_SEED, steps=STEPS)
        tried[name] += PER_SEED
        seed += 1
    print(f"{tried.total():,} histories of up to {STEPS} steps passed, {tried['queues']:,} of them of queues")


if __name__ == "__main__":
    main()
