"""Tocsin beside its peers: `python -m benchmarks [MEASURE…] [--repeats N]` prints medians, ratios and a chart."""

import argparse
import math
from functools import partial
from typing import NamedTuple

from benchmarks import layouts
from benchmarks.harness import NAMES, medians, once

PEERS = {"pgqueuer": "PgQueuer", "huey": "huey", "apscheduler": "APScheduler"}
TUNED = {"slots": 2000}
ONE_WAY = {"": {}}
WAYS = {
    "coroutines, 2,000 slots": TUNED,
    "functions, 2,000 slots": TUNED | {"coroutine": 0},
    "coroutines, 100 slots": {},
    "functions, 100 slots": {"coroutine": 0},
}
TWO_WAYS = {name: WAYS[name] for name in ("coroutines, 2,000 slots", "coroutines, 100 slots")}
HANDLERS = {"coroutines": {}, "functions": {"coroutine": 0}}
BAR = 6  # characters for each doubling


class Contest(NamedTuple):
    measure: str
    unit: str  # more is better for a rate, and less for the others
    database: str
    peer: str | None
    ways: dict = ONE_WAY


CONTESTS = [
    Contest("drain", "/s", "postgres", "pgqueuer", WAYS),
    Contest("drain", "/s", "sqlite", "huey", WAYS),
    Contest("drain", "/s", "mysql", None, TWO_WAYS),
    Contest("burst", " ms", "postgres", "apscheduler", WAYS),
    Contest("burst", " ms", "sqlite", "apscheduler", WAYS),
    Contest("burst", " ms", "mysql", None, TWO_WAYS),
    Contest("timer", " ms", "postgres", "apscheduler", HANDLERS),
    Contest("timer", " ms", "sqlite", "apscheduler", HANDLERS),
    Contest("timer", " ms", "mysql", None),
    Contest("latency", " ms", "postgres", "pgqueuer"),
    Contest("enqueue_singly", "/s", "postgres", "pgqueuer"),
    Contest("enqueue_batches", "/s", "postgres", "pgqueuer"),
    Contest("add_jobs", " ms", "sqlite", "apscheduler"),
    Contest("idle", "%", "postgres", "pgqueuer"),
]


def shown(figure, unit):
    return f"{figure:,.0f}{unit}" if figure >= 100 else f"{figure:.{2 if figure < 1 else 1}f}{unit}"


def hold(contest, repeats):
    """Prints the contest's rows, and yields each one's name and ratio."""
    measure, unit, database, peer, ways = contest
    trials = [partial(once, "tocsin", measure, database, **options) for options in ways.values()]
    figures = medians(trials + [partial(once, peer, measure, database)] * bool(peer), repeats)
    for way, ours in zip(ways, figures, strict=False):
        name, comparison = ", ".join(filter(None, [measure, NAMES[database], way])), "| |"
        if peer:
            ratio = ours / figures[-1] if unit == "/s" else figures[-1] / ours
            comparison = f"{PEERS[peer]} {shown(figures[-1], unit)} | {ratio:.2f}x |"
            yield name, ratio
        print(f"| {name} | {shown(ours, unit)} | {comparison}", flush=True)


def chart(ratios):
    print("\nHow many times better than the peer, on a logarithmic scale; the bar points left where the peer wins:\n")
    for name, ratio in ratios:
        length = round(BAR * math.log2(ratio))
        print(f"{name:46} {'█' * -length:>{2 * BAR}}│{'█' * length} {ratio:.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help=", ".join({c.measure: 0 for c in CONTESTS}))
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    chosen = [contest for contest in CONTESTS if contest.measure in given.measures or not given.measures]
    print("| measure | Tocsin | peer | times better |\n| --- | --- | --- | --- |")
    chart([row for contest in chosen for row in hold(contest, given.repeats)])
    if "drain" in given.measures or not given.measures:
        print("\nThe ceiling, a bare claim-and-finish loop in SQL:\n")
        layouts.report(["queue and history"], finished=0)
