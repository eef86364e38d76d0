"""Every fault. Each is a function of its target and a source of chance, and notes in the journal what it did."""

import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import NamedTuple

from tests.faults.proxy import COMMIT
from tests.faults.servers import execute
from tests.faults.workload import LEASE, SLOTS
from tests.services import engine_for
from tests.support import wait_for
from tocsin import StoreError

DATABASES = ["sqlite", "postgres", "mysql"]
SERVERS = DATABASES[1:]
ENQUEUE = rb"INSERT INTO tocsin_queue|\AB[\s\S]{4}\x00_pg3_"  # or the message that runs it as a prepared statement
CHANGE = rb"UPDATE tocsin_queue|EXECUTE tocsin_(claim|mark|archive)"
# On PostgreSQL the last three (a change to a run, an enqueue and a renewal) are each committed by itself.
WRITES = [COMMIT, COMMIT, CHANGE, ENQUEUE, rb"UPDATE tocsin_instances"]


class Fault(NamedTuple):
    inject: Callable
    target: str  # one fault at a time is done to each. `inject` gets a `Host` if it is "host", and else the `Cluster`
    weight: float  # how often it comes, relative to the others
    databases: list[str]
    beside_1_0: bool  # whether release 1.0 is meant to withstand it


FAULTS = {}


def fault(target, weight, databases=DATABASES, *, beside_1_0=True):
    def register(inject):
        FAULTS[inject.__name__] = Fault(inject, target, weight, databases, beside_1_0)
        return inject

    return register


@fault("host", 16)
def kill(host, chance):
    _replace(host, signal.SIGKILL)


@fault("host", 5)
def terminate(host, chance):
    _replace(host, signal.SIGTERM)


@fault("host", 5)
def freeze(host, chance):
    with host.journal.during("frozen", process=(pid := host.ready_process())):
        host.send(pid, signal.SIGSTOP)
        time.sleep(LEASE + chance.uniform(0.3, 1.2))
        host.send(pid, signal.SIGCONT)


@fault("host", 5, SERVERS)
def cut(host, chance):
    breaks = chance.random() < 0.5
    with _cut_off([host], lambda link: link.cut() if breaks else link.stalled()):
        time.sleep(chance.uniform(0.3, LEASE + 1.2))


@fault("host", 3, SERVERS)
def slow(host, chance):
    seconds = chance.uniform(0.02, 0.3)
    with _cut_off([host], lambda link: link.slowed(seconds)):
        time.sleep(chance.uniform(0.5, 2))


@fault("host", 3, SERVERS, beside_1_0=False)
def silence(host, chance):
    """The connections stay dead. The instance has one lease to replace them, and is then judged like any other."""
    with host.journal.during("cut off", host=host.number), host.journal.during("silenced"):
        for link in host.links:
            link.go_silent()
        time.sleep(LEASE)


@fault("host", 20, SERVERS)
def drop_commit(host, chance):
    delay = chance.choice([0, 0, 0.3])

    def hold():
        with host.journal.during("cut off", host=host.number):
            time.sleep(delay)

    for statement in (chance.choice(WRITES), b"|".join(WRITES)):
        traps = [link.drop_after(statement, hold) for link in host.links]
        with suppress(AssertionError):
            wait_for(lambda traps=traps: any(trap.is_set() for trap in traps), 0.5)
            host.journal.write("dropped")
            break
    for link in host.links:
        link.disarm()


@fault("host", 6, SERVERS)
def skew_clock(host, chance):
    """It stays wrong, through restarts too, until it is made wrong the other way."""
    host.skew.value = -host.skew.value or chance.choice([-300, 300])


@fault("store", 1)
def outage(cluster, chance):
    """Every instance loses the store. For SQLite, another program holds the write lock."""
    with cluster.journal.during("outage"), _cut_off(cluster.hosts, lambda link: link.cut()), ExitStack() as stack:
        if not cluster.server:
            conn = stack.enter_context(closing(engine_for(cluster.url, connect_args={"timeout": 60}).connect()))
            conn.exec_driver_sql("BEGIN IMMEDIATE")
        time.sleep(chance.uniform(0.5, LEASE + 1))


@fault("store", 0.7, SERVERS)
def restart(cluster, chance):
    with cluster.journal.during("outage"):
        cluster.server.crash()
        cluster.server.start()


@fault("store", 0.7, SERVERS, beside_1_0=False)
def read_only(cluster, chance):
    """All sessions are ended, and those that begin in the window stay read-only after it."""

    def allow_writes(allowed):
        if cluster.url.startswith("postgresql"):
            execute(cluster.url, f"ALTER DATABASE postgres SET default_transaction_read_only = {not allowed}")
        else:
            execute(cluster.url, f"SET GLOBAL TRANSACTION READ {'WRITE' if allowed else 'ONLY'}")

    with cluster.journal.during("outage"):
        allow_writes(False)
        with _cut_off(cluster.hosts, lambda link: link.cut()):
            pass
        time.sleep(chance.uniform(0.5, LEASE + 1))
        allow_writes(True)


@fault("store", 0.7, ["postgres"], beside_1_0=False)
def promote(cluster, chance):
    with cluster.journal.during("outage"):
        cluster.server.promote()
    time.sleep(chance.uniform(0, 1))
    cluster.server.add_standby()


@fault("broker", 4)
def lose_broker(cluster, chance):
    with chance.choice([cluster.broker.cut, cluster.broker.stalled])():
        time.sleep(chance.uniform(0.5, 2))


@fault("queues", 1.5, beside_1_0=False)
def flood(cluster, chance):
    """More quick runs than a crash may repeat, and a line of throttled ones in the others' queue."""
    cluster.enqueue("quick", 12 * SLOTS)
    cluster.enqueue("pooled", 10)
    time.sleep(1)


@fault("killer", 0.5, beside_1_0=False)
def killer(cluster, chance):
    """A run that kills every process that starts it. If it never ends, the checks say so."""
    [run], deadline = cluster.enqueue("killer"), time.monotonic() + 60
    while not run.finished_at and time.monotonic() < deadline:
        time.sleep(0.25)
        with suppress(StoreError):
            run = cluster.client.get_run(run.id)


def _replace(host, number):
    host.journal.write("signalled", process=(pid := host.ready_process()), signal=number, by=None)
    host.send(pid, number)
    host.ready_process(other_than=pid)


@contextmanager
def _cut_off(hosts, how):
    with ExitStack() as stack:
        for host in hosts:
            stack.enter_context(host.journal.during("cut off", host=host.number))
            for link in host.links:
                stack.enter_context(how(link))
        yield
