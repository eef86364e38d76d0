"""The instances under test, their links to the store, and the supervisors that restart them."""

import ctypes
import os
import random
import signal
import threading
import time
import uuid
from contextlib import ExitStack, suppress

from sqlalchemy import make_url

from tests.faults import instance, watchers, workload
from tests.faults.forks import CONTEXT, exit_code, fork
from tests.faults.proxy import Proxy
from tests.faults.servers import execute
from tests.faults.workload import LEASE
from tests.support import wait_for
from tocsin import Scheduler, StoreError

MAX_FAILED_STARTS = 3


class Host:
    """A place for one instance, with its own clock and its own link to each of the store's servers."""

    def __init__(self, cluster, number, links, bus):
        self.number, self.links, self.journal = number, links, cluster.journal
        self.skew = CONTEXT.RawValue("d", 0)
        self.pid = None
        self._ready = CONTEXT.RawValue("i", 0)
        self._old_source, self._chance = cluster.old_source, random.Random(number)
        store = _with_hosts([link.url for link in links]) if links else cluster.url
        shared = cluster.producing, self.skew, self._ready
        mixed = bool(cluster.old_source)
        self._setup = instance.Setup(cluster.journal, number, store, bus, mixed, cluster.sabotage, *shared)
        self._closing, self._starting = False, threading.Lock()
        self._supervisor = threading.Thread(target=self._supervise)
        self._supervisor.start()

    def ready_process(self, other_than=None):
        def is_ready():
            assert self._supervisor.is_alive(), "an instance cannot start"
            return (pid := self.pid) == self._ready.value != other_than and pid

        return wait_for(is_ready, 120)

    def send(self, pid, number):
        with suppress(ProcessLookupError):  # a run has killed it
            if pid == self.pid:
                os.kill(pid, number)

    def close(self):
        with self._starting:
            self._closing = True
            if self.pid:
                self.send(self.pid, signal.SIGKILL)
        self._supervisor.join()

    def _supervise(self):
        """Beside 1.0, the first host begins with that, and every restart is an update or a rollback by chance."""
        source, failed_starts = None if self.number else self._old_source, 0
        while failed_starts < MAX_FAILED_STARTS:
            with self._starting:
                if self._closing:
                    return
                process = fork(instance.serve, self._setup, source)
                self.pid = process.pid
            code, self.pid = exit_code(process), None
            if code == instance.ID_USED_BEFORE:
                continue
            if not self._closing:
                self.journal.write("gone", process=process.pid, code=code)
            failed_starts = failed_starts + 1 if code > 0 and self._ready.value != process.pid else 0
            source = self._chance.choice([None, self._old_source])


class Cluster(ExitStack):
    """`server` is none for SQLite. With a `broker`, every other instance uses it as its bus.

    With `old_source`, the folder of release 1.0, the instances are of both releases.
    """

    def __init__(self, journal, server, broker, sabotage, old_source):
        super().__init__()
        self.journal, self.server, self.sabotage, self.old_source = journal, server, sabotage, old_source
        self.broker = broker and self.enter_context(Proxy(broker, 5672))
        self.producing = CONTEXT.RawValue(ctypes.c_bool, True)
        self.hosts = []
        self._urls = getattr(server, "urls", [self.url])
        self.client = Scheduler(_with_hosts(self._urls), lease=LEASE)  # never started

    @property
    def url(self):
        """Straight to the server that takes writes."""
        return self.server.url if self.server else f"sqlite:///{self.journal.path.parent}/store.db"

    def start(self, instances):
        self.journal.path.touch()
        execute(self.url, workload.LEDGER, *watchers.TABLES)
        for number in range(instances):
            links = [self.enter_context(Proxy(url)) for url in self._urls if self.server]
            self.hosts.append(
                host := Host(self, number, links, self.broker.url if self.broker and number % 2 else None)
            )
            self.callback(host.close)
            if self.old_source and not number:  # 1.0 can share only a store that it has created
                host.ready_process()
        self.callback(self.client._backend.close)
        self.enter_context(watchers.watching(self))
        for host in self.hosts:
            host.ready_process()
        wait_for(lambda: self.journal.read("start"), 60)

    def enqueue(self, task, count=1):
        """Until the store takes them. After a lost reply there are more, with other tickets."""

        def ask():
            with suppress(StoreError):
                return self.client.enqueue_many(task, [{"ticket": uuid.uuid4().hex} for _ in range(count)])
            time.sleep(0.2)
            return None

        for run in (runs := wait_for(ask, 120)):
            self.journal.write("enqueued", run=run.id, ticket=run.args["ticket"])
        return runs


def _with_hosts(urls):
    """One URL that names all these servers, as libpq reads it."""
    hosts = [f"127.0.0.1:{make_url(url).port}" for url in urls]
    return urls[0].replace(hosts[0], ",".join(hosts))
