"""Compare table layouts with a bare claim-and-finish loop in SQL: no handlers, no threads, durable commits.

python -m benchmarks.layouts
"""

import sqlite3
import statistics
import tempfile
import time
from contextlib import closing, contextmanager

import psycopg

from tests.services import fresh_database

BATCH = 2000
COLUMNS = """namespace text, task text, job text, kind text, state text, niceness int, queue_at bigint,
    due_at bigint, scheduled_for bigint, listed_at bigint, started_at bigint, finished_at bigint, attempt int,
    owner bigint, token bigint, dedupe text, parent bigint, args text, notes text, host text, result text"""
OPEN_INDEXES = [
    "(namespace, task, niceness, queue_at, id) WHERE state = 'ready'",
    "(namespace, queue_at) WHERE state = 'timed'",
    "(owner, token) WHERE owner IS NOT NULL",
    "(namespace, job, state) WHERE job IS NOT NULL",
    "(namespace, dedupe) WHERE dedupe IS NOT NULL",
]
LISTING_INDEXES = [
    "(namespace, listed_at, id)",
    "(namespace, task, listed_at, id)",
    "(namespace, job, listed_at, id) WHERE job IS NOT NULL",
    "(parent) WHERE parent IS NOT NULL",
]
LAYOUTS = {
    "one table": {"queue": OPEN_INDEXES + LISTING_INDEXES},
    "queue and history": {"queue": OPEN_INDEXES, "history": LISTING_INDEXES},
}
KEPT = "id, namespace, task, job, kind, due_at, scheduled_for, listed_at, started_at, attempt, args, notes, host"


@contextmanager
def sqlite():
    with tempfile.TemporaryDirectory() as folder, closing(sqlite3.connect(f"{folder}/db", isolation_level=None)) as db:
        db.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL")
        yield db


@contextmanager
def postgres():
    with fresh_database("postgres", None) as url, psycopg.connect(url, autocommit=True) as db:
        db.execute("SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off; SET jit = off")
        yield db


def fill(db, table, first, count, state, job="NULL"):
    db.execute(f"""
        INSERT INTO {table} (id, namespace, task, job, kind, state, niceness, queue_at, due_at, scheduled_for,
                             listed_at, attempt, args)
        WITH RECURSIVE n(i) AS (SELECT {first} UNION ALL SELECT i + 1 FROM n WHERE i < {first + count - 1})
        SELECT i, 'default', 'noop', {job}, 'enqueued', '{state}', 0, i, i, i, i, 0, '{{}}' FROM n""")


def claim(db, token):
    ready = f"""SELECT id FROM queue WHERE state = 'ready' AND namespace = 'default' AND task = 'noop'
                ORDER BY niceness, queue_at, id LIMIT {BATCH}"""
    take = f"UPDATE queue SET state = 'running', owner = 1, token = {token}, attempt = attempt + 1, started_at = 1"
    if isinstance(db, sqlite3.Connection):
        db.execute(f"{take} WHERE id IN ({ready})")
        return db.execute(f"SELECT * FROM queue WHERE owner = 1 AND token = {token}").fetchall()
    return db.execute(f"{take} WHERE id = ANY(ARRAY({ready} FOR UPDATE SKIP LOCKED)) RETURNING *").fetchall()


def finish(db, tables, token):
    mine = f"owner = 1 AND token = {token}"
    keep = f"INSERT INTO history ({KEPT}, state, finished_at) SELECT {KEPT}, 'succeeded', 2"
    if "history" not in tables:
        db.execute(f"UPDATE queue SET state = 'succeeded', owner = NULL, finished_at = 2 WHERE {mine}")
    elif isinstance(db, sqlite3.Connection):
        db.executescript(f"BEGIN; {keep} FROM queue WHERE {mine}; DELETE FROM queue WHERE {mine}; COMMIT")
    else:
        db.execute(f"WITH gone AS (DELETE FROM queue WHERE {mine} RETURNING *) {keep} FROM gone")


def measure(connect, tables, finished):
    """Runs a second in a drain of 20,000, and the seconds until all of 10,000 job runs are claimed."""
    with connect() as db:
        for table, indexes in tables.items():
            db.execute(f"CREATE TABLE {table} (id integer PRIMARY KEY, {COLUMNS})")
            for number, index in enumerate(indexes):
                db.execute(f"CREATE INDEX {table}_{number} ON {table} {index}")
        if finished:
            fill(db, list(tables)[-1], 100_000, finished, "succeeded")
        fill(db, "queue", 1_000_000, 20_000, "ready")
        start, token = time.perf_counter(), 0
        while claim(db, token := token + 1):
            finish(db, tables, token)
        drain = 20_000 / (time.perf_counter() - start)
        fill(db, "queue", 2_000_000, 10_000, "timed", job="'job' || i")
        start = time.perf_counter()
        db.execute("UPDATE queue SET state = 'ready' WHERE state = 'timed' AND namespace = 'default'")
        while claim(db, token := token + 1):
            pass
        return drain, time.perf_counter() - start


def report(layouts, finished):
    for connect in (sqlite, postgres):
        for layout in layouts:
            tables = LAYOUTS[layout]
            drains, bursts = zip(*(measure(connect, tables, finished) for _ in range(3)), strict=True)
            drain, burst = statistics.median(drains), statistics.median(bursts)
            print(f"{connect.__name__:9} {layout:18} drain {drain:7,.0f} runs/s   burst {burst * 1000:4.0f} ms")


if __name__ == "__main__":
    report(LAYOUTS, finished=200_000)
