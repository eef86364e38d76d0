"""Runs a cluster through a seeded series of overlapping faults, lets it settle, and has it judged."""

import random
import time
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext, suppress

from tests.faults import checks, silence, timing
from tests.faults.cluster import Cluster
from tests.faults.evidence import Evidence
from tests.faults.faults import FAULTS
from tests.faults.journal import Journal, true_time
from tests.faults.sabotage import SABOTAGE
from tests.faults.servers import execute, private_server, replicated_postgres
from tests.support import wait_for

MEAN_GAP_SECONDS = 0.2
LOOK_AHEAD = 10  # a fault may overtake this many that are waiting for their targets
PATIENCE_SECONDS = 60
STARVED_SHARE = 0.3


def deal(database, count, chance, *, broker, mixed):
    """One fault of each kind first, so that a short run meets them all. By default, only those."""
    weights = {
        kind: fault.weight
        for kind, fault in FAULTS.items()
        if database in fault.databases and (broker or fault.target != "broker") and (fault.beside_1_0 or not mixed)
    }
    kinds = sorted(chance.sample([*weights], len(weights)), key=lambda kind: kind != "killer")  # it lasts longest
    return (kinds + chance.choices([*weights], [*weights.values()], k=count or 0))[: count or len(kinds)]


def run(database, folder, *, seed, faults=None, broker=None, instances=3, sabotage=None, old_source=None):
    """Returns figures and violations."""
    chance = random.Random(seed)
    kinds = deal(database, faults, chance, broker=broker, mixed=old_source)
    with _started(database, folder, kinds, instances, broker, sabotage, old_source) as cluster:
        began = true_time()
        _inject(cluster, kinds, chance)
        seconds = true_time() - began
        cluster.producing.value = False
        for host in cluster.hosts:
            cluster.enqueue(f"roll_call_{host.number}")
        _settle(cluster.client, until := true_time())
        if not old_source:
            with suppress(AssertionError):  # that is for the checks to report
                wait_for(lambda: silence.has_cleared(cluster.journal.read("health"), until), PATIENCE_SECONDS)
        evidence = _evidence(cluster, until)
    violations = checks.violations(evidence)
    figures = {"faults": len(kinds)} | {f"of them `{kind}`": kinds.count(kind) for kind in FAULTS}
    figures |= {"seconds": round(seconds)} | silence.figures(evidence)
    return figures | checks.figures(evidence) | timing.figures(evidence) | {"violations": len(violations)}, violations


def catch(name, folder):
    """Broken code may need a race to go wrong, so its faults are repeated, and then its start, until its check tells.

    Returns those violations, and whether it gave up because starvation excused too much.
    """
    sabotage, chance = SABOTAGE[name], random.Random(1)
    for start in range(1, 6):
        (own := folder / str(start)).mkdir(parents=True)
        with _started(sabotage.database, own, sabotage.faults, 3, None, name, None) as cluster:
            deadline, found = true_time() + 12 * start, []
            while not found and true_time() < deadline:
                _inject(cluster, sabotage.faults, chance)
                time.sleep(1)
                found = [*sabotage.check(evidence := _evidence(cluster, true_time()))]
        if (is_starved := timing.starved_share(evidence) > STARVED_SHARE) or found:
            break
    return found, is_starved


@contextmanager
def _started(database, folder, kinds, instances, broker, sabotage, old_source):
    servers = nullcontext() if database == "sqlite" else private_server(database)
    with (
        replicated_postgres() if "promote" in kinds else servers as server,
        Cluster(Journal(folder / "journal.jsonl"), server, broker, sabotage, old_source) as cluster,
    ):
        cluster.start(instances)
        yield cluster


def _inject(cluster, kinds, chance):
    """Faults overlap, but each target has one at a time, and one host is always left alone."""
    left, going = [*kinds], {}  # `going` has the faults by their targets

    def free_targets(kind):
        if (target := FAULTS[kind].target) != "host":
            return [*{target} - going.keys()]
        hosts = [host for host in cluster.hosts if host not in going]
        return hosts if len(hosts) > 1 else []

    def next_kind():
        for target in [target for target, fault in going.items() if fault.done()]:
            going.pop(target).result()
        return next(filter(free_targets, left[:LOOK_AHEAD]), None)

    with ThreadPoolExecutor(len(cluster.hosts) + len(FAULTS)) as pool:
        while left:
            own_chance = random.Random(chance.random())
            time.sleep(own_chance.uniform(0, 2 * MEAN_GAP_SECONDS))
            while not (kind := next_kind()):
                wait(going.values(), return_when=FIRST_COMPLETED)
            left.remove(kind)
            target = random.Random(own_chance.random()).choice(free_targets(kind))
            going[target] = pool.submit(FAULTS[kind].inject, target if target in cluster.hosts else cluster, own_chance)
    for fault in going.values():
        fault.result()


def _settle(client, until):
    """Wait for all that was asked for up to `until`, planned yet or not, for as long as the instances make progress."""
    deadline, before, quiet = 0, None, 0
    while quiet < 2:  # twice, since a run can change state between the listings
        time.sleep(0.25)
        owed = [job.next_run_at for job in client.jobs()]
        owed += [
            run.scheduled_for for state in ("pending", "running") for run in client.runs(state=state, limit=10_000)
        ]
        owed = Counter(at for at in owed if not at or at.timestamp() <= until)
        quiet = 0 if owed else quiet + 1
        if owed != before:
            deadline, before = time.monotonic() + PATIENCE_SECONDS, owed
        elif time.monotonic() > deadline:
            return  # what is left is for the checks to report


def _evidence(cluster, until):
    """The instances go on meanwhile, so the journal is read last: it then knows of all that the store says."""
    runs = cluster.client.runs(limit=100_000)
    return Evidence(runs, execute(cluster.url, "SELECT run, step FROM ledger"), cluster.journal, until)
