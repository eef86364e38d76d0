"""The instances under test, and each fault that can be done to them."""

import os
import signal
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress

from sqlalchemy.exc import DBAPIError

from tests.faults import workload
from tests.faults.forks import CONTEXT, end, fork
from tests.faults.journal import true_time
from tests.faults.proxy import COMMIT, Proxy
from tests.faults.workload import BEHIND_SECONDS, LEASE
from tests.services import engine_for
from tests.support import wait_for

ENQUEUE = rb"INSERT INTO tocsin_queue|\AB[\s\S]{4}\x00_pg3_"  # or the message that runs it as a prepared statement
# On PostgreSQL the last three are a claim or a checkpoint, an enqueue and a renewal, each committed by itself.
WRITES = [COMMIT, COMMIT, rb"UPDATE tocsin_queue", ENQUEUE, rb"UPDATE tocsin_instances"]
PROBE_SECONDS = 0.2


class Host:
    """A place for one instance, with its own clock and its own link to the store."""

    def __init__(self, cluster, link, bus, tasks):
        self.link = link
        self._skew = CONTEXT.RawValue("d", 0)
        self._ready = CONTEXT.RawValue("i", 0)  # the last process to have started here
        self._journal = cluster.journal
        store = link.url if link else cluster.store
        self._arguments = cluster.journal, store, bus, self._skew, self._ready, cluster.pace, cluster.sabotage, tasks
        self.process = fork(workload.serve, *self._arguments)

    def wait_until_ready(self):
        wait_for(lambda: self._ready.value == self.process.pid or not self.process.is_alive(), 120)
        assert self.process.is_alive(), "an instance ended by itself"

    def kill(self, chance):
        self._replace(signal.SIGKILL)

    def terminate(self, chance):
        self._replace(signal.SIGTERM)

    def freeze(self, chance):
        with self._noted("frozen"):
            os.kill(self.process.pid, signal.SIGSTOP)
            time.sleep(LEASE + chance.uniform(0.3, 1.2))
            os.kill(self.process.pid, signal.SIGCONT)

    def cut(self, chance):
        with self._noted("cut off"), chance.choice([self.link.cut, self.link.stalled])():
            time.sleep(chance.uniform(0.3, LEASE + 1.2))

    def slow(self, chance):
        with self._noted("cut off"), self.link.slowed(chance.uniform(0.02, 0.3)):
            time.sleep(chance.uniform(0.5, 2))

    def drop_commit(self, chance):
        delay = chance.choice([0, 0, 0.3])
        for statement in (chance.choice(WRITES), b"|".join(WRITES)):
            if self.link.drop_after(statement, lambda: time.sleep(delay)).wait(1):
                self._journal.write("dropped")
                break
        self.link.disarm()

    def skew_clock(self, chance):
        """It stays wrong, through restarts too, until it is made wrong the other way."""
        self._skew.value = -self._skew.value or chance.choice([-300, 300])

    def _replace(self, number):
        assert self.process.is_alive(), "an instance ended by itself"
        began = true_time()
        os.kill(self.process.pid, number)
        self.process.join(60)
        self._journal.write("gone", process=self.process.pid, since=began, code=self.process.exitcode, signal=number)
        end(self.process)
        self.process = fork(workload.serve, *self._arguments)
        self.wait_until_ready()

    @contextmanager
    def _noted(self, event):
        began = true_time()
        yield
        self._journal.write(event, process=self.process.pid, since=began)


class Cluster(ExitStack):
    """`server` is none for SQLite. With a `broker`, every other instance uses it as its bus."""

    def __init__(self, journal, store, server, broker, sabotage):
        super().__init__()
        self.journal, self.store, self.sabotage = journal, store, sabotage
        self.pace = CONTEXT.RawValue(workload.Pace, True, 0)
        self.hosts = []
        self._server = server
        self._broker = broker and self.enter_context(Proxy(broker, 5672))
        self._closing = threading.Event()

    def start(self, instances):
        self.journal.path.touch()
        with engine_for(self.store).begin() as conn:
            conn.exec_driver_sql(workload.LEDGER)
            conn.exec_driver_sql("CREATE TABLE probe (beats INTEGER)")
            conn.exec_driver_sql("INSERT INTO probe VALUES (0)")
        for number in range(instances):
            link = self._server and self.enter_context(Proxy(self.store))
            bus = self._broker.url if self._broker and number % 2 else None
            self.hosts.append(host := Host(self, link, bus, None if number else workload.UNLIMITED))
            self.callback(lambda host=host: end(host.process))
        for host in self.hosts:
            host.wait_until_ready()
        (probing := threading.Thread(target=self._probe)).start()
        self.callback(probing.join)
        self.callback(self._closing.set)
        wait_for(lambda: self.journal.read("saved") and self.journal.read("start", task="split"), 60)

    def let_catch_up(self):
        """Faults on instances that get nothing done would show nothing. Returns the seconds that it waited."""
        began = true_time()
        while true_time() - self.pace.reached > BEHIND_SECONDS and true_time() - began < BEHIND_SECONDS:
            time.sleep(0.05)
        return true_time() - began

    def outage(self, chance):
        """Every instance loses the store. For SQLite, another program holds the write lock."""
        began = true_time()
        with ExitStack() as stack:
            if self._server:
                for host in self.hosts:
                    stack.enter_context(host.link.cut())
            else:
                conn = stack.enter_context(closing(engine_for(self.store, connect_args={"timeout": 60}).connect()))
                conn.exec_driver_sql("BEGIN IMMEDIATE")
            time.sleep(chance.uniform(0.5, LEASE + 1))
        self.journal.write("outage", since=began)

    def restart(self, chance):
        began = true_time()
        self._server.crash()
        self._server.start()
        self.journal.write("outage", since=began)

    def lose_broker(self, chance):
        with chance.choice([self._broker.cut, self._broker.stalled])():
            time.sleep(chance.uniform(0.5, 2))

    def _probe(self):
        """Finds the outages that nobody asked for, such as a frozen process that holds SQLite's write lock."""
        engine, before = engine_for(self.store, isolation_level="AUTOCOMMIT"), true_time()
        while not self._closing.is_set():
            with suppress(DBAPIError), engine.connect() as conn:
                while not self._closing.is_set():
                    conn.exec_driver_sql("UPDATE probe SET beats = beats + 1")
                    if true_time() - before > LEASE / 2:
                        self.journal.write("outage", since=before)
                    before = true_time()
                    time.sleep(PROBE_SECONDS)
            time.sleep(PROBE_SECONDS)
