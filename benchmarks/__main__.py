"""Tocsin beside its peers: `python -m benchmarks [MEASURE…] [--repeats N]` prints medians, ratios and a chart."""

import argparse
import math
from functools import partial
from typing import NamedTuple

from benchmarks import layouts
from benchmarks.harness import NAMES, medians, once

PEERS = {
    "pgqueuer": "PgQueuer",
    "huey": "huey",
    "apscheduler": "APScheduler",
    "celery": "Celery",
    "release_1_0": "Tocsin 1.0",
}
PEER_TUNINGS = {"huey": [{"workers": count} for count in (1, 2, 4, 8)]}  # the best of each counts
ONE_WAY = {"": {}}
HANDLERS = {"functions": {}, "coroutines": {"coroutine": 1}}
BAR = 6  # characters for each doubling


class Contest(NamedTuple):
    measure: str
    unit: str  # more is better for a rate, and less for the others
    database: str
    peer: str | None
    ways: dict = ONE_WAY


CONTESTS = [
    Contest("sustained", "/s", "sqlite", "apscheduler"),
    Contest("sustained", "/s", "postgres", "apscheduler"),
    Contest("sustained", "/s", "mysql", None),
    Contest("overloaded", "/s", "sqlite", "apscheduler"),
    Contest("overloaded", "/s", "postgres", "apscheduler"),
    Contest("drain", "/s", "postgres", "pgqueuer", HANDLERS),
    Contest("drain", "/s", "sqlite", "huey", HANDLERS),
    Contest("drain", "/s", "mysql", None),
    Contest("burst", " ms", "postgres", "apscheduler", HANDLERS),
    Contest("burst", " ms", "sqlite", "apscheduler", HANDLERS),
    Contest("burst", " ms", "mysql", None),
    Contest("timer", " ms", "postgres", "apscheduler", HANDLERS),
    Contest("timer", " ms", "sqlite", "apscheduler", HANDLERS),
    Contest("timer", " ms", "mysql", None),
    Contest("latency", " ms", "postgres", "pgqueuer"),
    Contest("enqueue_singly", "/s", "postgres", "pgqueuer"),
    Contest("enqueue_batches", "/s", "postgres", "pgqueuer"),
    Contest("add_jobs", " ms", "sqlite", "apscheduler"),
    Contest("idle", "%", "postgres", "pgqueuer"),
    Contest("idle_tick", " ms", "sqlite", "release_1_0"),
    Contest("simulated_run", " ms", "sqlite", "release_1_0"),
    Contest("first_import", " ms", "sqlite", "celery"),
]


def shown(figure, unit):
    return f"{figure:,.0f}{unit}" if figure >= 100 else f"{figure:.{2 if figure < 1 else 1}f}{unit}"


def hold(contest, repeats):
    """Prints the contest's rows, and yields each one's name and ratio."""
    measure, unit, database, peer, ways = contest
    trials = [partial(once, "tocsin", measure, database, **options) for options in ways.values()]
    rivals = [partial(once, peer, measure, database, **tuning) for tuning in PEER_TUNINGS.get(peer, [{}]) if peer]
    figures = medians(trials + rivals, repeats)
    theirs = (max if unit == "/s" else min)(figures[len(trials) :], default=None)
    for way, ours in zip(ways, figures, strict=False):
        name, comparison = ", ".join(filter(None, [measure, NAMES[database], way])), "| |"
        if peer:
            ratio = ours / theirs if unit == "/s" else theirs / ours
            comparison = f"{PEERS[peer]} {shown(theirs, unit)} | {ratio:.2f}x |"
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
