"""Runs a cluster through a seeded series of overlapping faults, lets it settle, and has it judged."""

import random
import time
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import nullcontext
from datetime import UTC, datetime

from tests.faults.checker import Checker
from tests.faults.cluster import Cluster, Host
from tests.faults.journal import Journal
from tests.faults.servers import private_server
from tests.services import engine_for
from tocsin import Scheduler

# How many of each go into one shuffled deck.
EVERYWHERE = {"kill": 8, "terminate": 4, "freeze": 4, "outage": 1, "lose_broker": 2}
ON_SERVERS = {"cut": 4, "slow": 2, "drop_commit": 10, "skew_clock": 3, "restart": 1}
MEAN_GAP_SECONDS = 0.25


def deal(database, count, chance, broker):
    """One fault of each kind first, so that a short run meets them all."""
    weights = EVERYWHERE | ({} if database == "sqlite" else ON_SERVERS)
    deck = [kind for kind, weight in weights.items() for _ in range(weight) if broker or kind != "lose_broker"]
    kinds = sorted(set(deck))
    chance.shuffle(kinds)
    while len(kinds) < count:
        kinds += chance.sample(deck, len(deck))
    return kinds[:count]


def run(database, folder, *, faults, seed, broker=None, instances=3, sabotage=None, patience=90, timed=True):
    """`faults` is a number, or a list of kinds. `timed` judges how soon runs resume. Returns figures and violations."""
    chance, journal = random.Random(seed), Journal(folder / "journal.jsonl")
    kinds = deal(database, faults, chance, broker) if isinstance(faults, int) else faults
    with nullcontext() if database == "sqlite" else private_server(database) as server:
        store = server.url if server else f"sqlite:///{folder}/store.db"
        with Cluster(journal, store, server, broker, sabotage) as cluster:
            cluster.start(instances)
            since, began = datetime.now(UTC), time.monotonic()
            waited = _inject(cluster, kinds, chance)
            seconds = time.monotonic() - began
            cluster.pace.producing = False
            until, observer = datetime.now(UTC), Scheduler(store)
            _settle(observer, until, patience)
            died = [host.process.pid for host in cluster.hosts if not host.process.is_alive()]
        runs = observer.runs(limit=100_000)
        observer._backend.close()
        with engine_for(store).connect() as conn:
            ledger = conn.exec_driver_sql("SELECT run, step FROM ledger").all()
    checker = Checker(journal, runs, ledger, since, until)
    violations = checker.violations(timed) + [f"G6: instance {pid} ended by itself" for pid in died]
    figures = {"faults": len(kinds)} | {f"of them `{kind}`": kinds.count(kind) for kind in EVERYWHERE | ON_SERVERS}
    figures |= {"seconds": round(seconds), "of them waiting for the instances to catch up": round(waited)}
    return figures | checker.figures() | {"violations": len(violations)}, violations


def _inject(cluster, kinds, chance):
    """Faults overlap, but each host has one at a time and one host is always left alone."""
    going, waited = {}, 0  # the faults, by what they are done to
    with ThreadPoolExecutor(len(cluster.hosts) + 2) as pool:

        def free_targets(kind):
            for target in [target for target, fault in going.items() if fault.done()]:
                going.pop(target).result()
            if hasattr(Host, kind):
                hosts = [host for host in cluster.hosts if host not in going]
                return hosts if len(hosts) > 1 else []
            return {"broker" if kind == "lose_broker" else "store"} - going.keys()

        for kind in kinds:
            own_chance = random.Random(chance.random())
            time.sleep(own_chance.uniform(0, 2 * MEAN_GAP_SECONDS))
            waited += cluster.let_catch_up()
            while not (targets := free_targets(kind)):
                wait(going.values(), return_when=FIRST_COMPLETED)
            target = random.Random(own_chance.random()).choice([*targets])
            going[target] = pool.submit(getattr(target if isinstance(target, Host) else cluster, kind), own_chance)
    for fault in going.values():
        fault.result()
    return waited


def _settle(observer, until, patience):
    """Wait for all that was asked for up to `until`, planned yet or not. What is left is for the checker to report."""
    deadline, quiet = time.monotonic() + patience, 0
    while quiet < 2 and time.monotonic() < deadline:  # twice, since a run can change state between the listings
        time.sleep(0.25)
        owed = [job.next_run_at for job in observer.jobs()]
        owed += [run.scheduled_for for state in ("pending", "running") for run in observer.runs(state=state)]
        quiet = quiet + 1 if all(at and at > until for at in owed) else 0
