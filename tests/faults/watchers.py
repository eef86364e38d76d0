"""What the harness sees for itself as it runs: its own stalls, starved processes, the store, and what health says."""

import threading
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from types import SimpleNamespace

from sqlalchemy.exc import DBAPIError

from tests.faults.journal import true_time
from tests.faults.proxy import Proxy
from tests.faults.workload import WATCHED
from tests.services import engine_for
from tocsin import StoreError

TABLES = ["CREATE TABLE probe (beats INTEGER)", "INSERT INTO probe VALUES (0)"]
PERIOD = 0.2
HEALTH_PERIOD = 0.4
SLOW_SECONDS = 0.05  # shorter delays are not noted
_CLAIMS = "SELECT id, attempt, host FROM tocsin_queue WHERE state = 'running'"
_TRANSACTIONS = {
    "postgresql": "SELECT backend_xid::text FROM pg_stat_activity WHERE backend_xid IS NOT NULL",
    "mysql": "SELECT trx_id FROM information_schema.innodb_trx WHERE trx_rows_locked + trx_rows_modified > 0",
}


@contextmanager
def watching(cluster):
    closing = threading.Event()
    watchers = [_own_stalls, _starvation, _writes, _claims_and_locks, *[_round_trips] * bool(cluster.server)]
    if not cluster.old_source and cluster.sabotage in (None, "deadlines"):  # 1.0 has none, and looking is not free
        watchers.append(_health)
    threads = [threading.Thread(target=watcher, args=[cluster, closing]) for watcher in watchers]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        closing.set()
        for thread in threads:
            thread.join()


def _own_stalls(cluster, closing):
    """Every link to the store passes through this process, so its stalls hold up all instances."""
    due = true_time() + SLOW_SECONDS
    while not closing.wait(SLOW_SECONDS):
        if true_time() - due > SLOW_SECONDS:
            cluster.journal.write("stalled", since=due)
        due = true_time() + SLOW_SECONDS


def _starvation(cluster, closing):
    """For how long each instance's threads waited for a core, as Linux counts it."""
    before, began = {}, true_time()
    while not closing.wait(PERIOD):
        waits, now = {pid: _waits_for_a_core(pid) for host in cluster.hosts if (pid := host.pid)}, true_time()
        for pid, threads in waits.items():
            # The longest and not the sum: threads that are woken together wait together.
            waited = max((wait - before.get(pid, {}).get(thread, 0) for thread, wait in threads.items()), default=0)
            if waited > SLOW_SECONDS:
                cluster.journal.write("starved", process=pid, since=max(now - waited, began - PERIOD), at=now)
        before, began = waits, now


def _waits_for_a_core(pid):
    waits = {}
    with suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(OSError, IndexError):  # it has just ended
                waits[thread.name] = int((thread / "schedstat").read_bytes().split()[1]) / 1e9
    return waits


def _writes(cluster, closing):
    """Finds the outages that nobody asked for, such as a frozen process that holds SQLite's write lock."""
    due = true_time()
    for _ in _repeat(cluster, closing, _write):
        if true_time() - due > SLOW_SECONDS:
            cluster.journal.write("outage", since=due)
        due = true_time() + PERIOD


def _write(conn):
    """SQLite's own busy handler sleeps ever longer, and would take other writers' short turns for one long outage."""
    if conn.dialect.name == "sqlite":
        conn.exec_driver_sql("PRAGMA busy_timeout = 1")
    while True:
        try:
            return conn.exec_driver_sql("UPDATE probe SET beats = beats + 1")
        except DBAPIError as error:
            if "database is locked" not in str(error):
                raise


def _round_trips(cluster, closing):
    """A starved server or proxy makes every statement slow, with no one delay long enough to be noted."""

    def talk(conn):  # about as much as one transaction does
        began = true_time()
        for _ in range(10):
            conn.exec_driver_sql("SELECT 1")
        return began

    for began in _repeat(cluster, closing, talk, Proxy):
        if true_time() - began > SLOW_SECONDS:
            cluster.journal.write("sluggish", since=began - PERIOD, at=true_time() + PERIOD)


def _claims_and_locks(cluster, closing):
    """A claim whose process is lost before the handler starts leaves no other trace."""
    spans = {}  # when each claim and transaction was first and last seen

    def note(key):
        since, at = spans.pop(key)
        if key[0] == "claim":
            process = int(key[3].rpartition(":")[2])
            cluster.journal.write("claimed", run=key[1], number=key[2], process=process, since=since, at=at)
        elif at > since:
            cluster.journal.write("locked", since=since - PERIOD, at=at + PERIOD)

    for began, seen in _repeat(cluster, closing, _look):
        for key in spans.keys() - seen:
            note(key)
        spans |= {key: (spans.get(key, [began])[0], began) for key in seen}
    for key in [*spans]:
        note(key)


def _look(conn):
    began, seen = true_time(), {("claim", *row) for row in conn.exec_driver_sql(_CLAIMS)}
    if statement := _TRANSACTIONS.get(conn.dialect.name):
        seen |= {("transaction", *row) for row in conn.exec_driver_sql(statement)}
    return began, seen


def _health(cluster, closing):
    """Each look notes the watched job's last success, if that was the same before and after it."""

    def last_success():
        return max((run.id for run in cluster.client.runs(job=WATCHED, state="succeeded", limit=1)), default=None)

    while not cluster.journal.read("start") and not closing.wait(PERIOD):
        pass
    while not closing.wait(HEALTH_PERIOD):
        with suppress(StoreError):
            success, since = last_success(), true_time()
            problems = [(each.code, each.subject) for each in cluster.client.health().problems]
            if ("store_unreachable", None) not in problems and success == last_success():
                cluster.journal.write("health", since=since, success=success, problems=problems)


def _repeat(cluster, closing, work, link=lambda url: nullcontext(SimpleNamespace(url=url))):
    """What `work` returns each time that it succeeds, on a connection that no fault of a link touches."""
    while not closing.wait(PERIOD / 4):
        with (
            suppress(DBAPIError),
            link(cluster.url) as way,
            engine_for(way.url, isolation_level="AUTOCOMMIT").connect() as conn,
        ):
            yield work(conn)
            while not closing.wait(PERIOD):
                yield work(conn)
