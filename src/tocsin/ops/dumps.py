"""Copying a whole store to a file, and from one into an empty store."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import asdict
from itertools import groupby
from typing import Any, TextIO

from tocsin._util.times import from_micros
from tocsin.errors import BadInput, Conflict, NotFound, short_repr
from tocsin.model.pauses import RESTORED
from tocsin.model.rows import AuditRow, HoldRow
from tocsin.ops import dump_format
from tocsin.ops.dump_format import Line
from tocsin.store import copying, migrate, tables
from tocsin.store.copying import TABLES, Row
from tocsin.store.database import Store
from tocsin.store.session import Session

Progress = Callable[[int, int], None]  # the rows so far, and in all
BATCH_ROWS = 1000
BATCH_CHARACTERS = 2_000_000


def dump(store: Store, out: Callable[[str], object], progress: Progress) -> int:
    """Returns the number of rows. It changes nothing, so a store of an older format is not upgraded."""
    if not (version := store.format()):
        raise NotFound(f"there is no store at {store.location.name}")
    if version > migrate.LATEST:
        raise Conflict(f"a newer Tocsin has upgraded the store to format {version}, so only that can dump all of it")
    with copying.snapshot(store) as conn:
        present = copying.present(conn)
        total = sum(copying.count(conn, TABLES[name]) for name in present)
        numbered = [name for name in present if TABLES[name].autoincrement_column is not None]
        header = {
            "tocsin": "dump",
            "format": version,
            "at": from_micros(store.session(conn).now()).isoformat(),
            "rows": total,
            "last_ids": {name: copying.last_id(conn, TABLES[name]) for name in numbered},
        }

        def lines() -> Iterator[Line]:
            yield header
            found = ((name, row) for name in present for row in copying.rows(conn, TABLES[name], present[name]))
            for done, (name, row) in enumerate(found):
                if done % BATCH_ROWS == 0:
                    progress(done, total)
                yield {"table": name, "row": row}

        dump_format.write(lines(), out)
    return total


def restore(store: Store, file: TextIO, progress: Progress, actor: str) -> tuple[int, list[str]]:
    """All or nothing. Returns the number of rows, and the namespaces, each of which is now on hold."""
    lines = dump_format.read(file)
    header = next(lines)
    if type(version := header.get("format")) is int and version > migrate.LATEST:
        raise BadInput(f"it has format {version}, and this Tocsin knows formats up to {migrate.LATEST}: upgrade Tocsin")
    if store.format():  # before an upgrade, which a mistaken store must not get
        _require_empty(store)
    store.open()
    with copying.transaction(store) as conn:
        copying.lock_all(conn)
        _refuse_rows(store, store.session(conn))  # another restore may have come first
        try:
            done, namespaces = _load(store, store.session(conn), header, lines, progress)
        except Exception:
            deque(lines, maxlen=0)  # if the file is damaged, that is the cause to tell
            raise
        now, note = store.session(conn).now(), f"from the dump of {header['at']}"
        for namespace in namespaces:
            hold = asdict(HoldRow(*RESTORED, now, actor, note)) | {"namespace": namespace}
            copying.insert(store, conn, tables.holds, [hold], "upsert")
            db = store.session(conn)
            db.namespace = namespace
            db.insert_numbered(
                tables.audit,
                [AuditRow(id=0, at=now, actor=actor, action="restore", job=None, run_id=None, detail=note)],
            )
    return done, namespaces


def _require_empty(store: Store) -> None:
    with copying.snapshot(store) as conn:
        _refuse_rows(store, store.session(conn))
    if store.format() < migrate.LATEST or not store.read(lambda db: migrate.is_finished(db.conn)):
        raise Conflict(f"Tocsin 1.0 could use {store.location.name} and ignore the hold: run `tocsin migrate --finish`")


def _refuse_rows(store: Store, db: Session) -> None:
    if any(copying.has_rows(db.conn, TABLES[name]) for name in copying.present(db.conn)):
        raise Conflict(f"the store {store.location.name} is not empty: restore into a new database or file")


def _load(store: Store, db: Session, header: Line, lines: Iterator[Line], progress: Progress) -> tuple[int, list[str]]:
    conn, done, namespaces = db.conn, 0, set[str]()
    for name, group in groupby(lines, lambda line: line.get("table")):
        for batch in _batches(_checked(name, line.get("row")) for line in group):
            progress(done, header["rows"])
            copying.insert(store, conn, TABLES[str(name)], batch)
            done += len(batch)
            namespaces.update(row["namespace"] for row in batch)
        if done > BATCH_ROWS:
            store.dialect.note_growth(conn, TABLES[str(name)])
    for name, last in header["last_ids"].items():
        copying.continue_ids(store, conn, TABLES[name], last)
    return done, sorted(namespaces)


def _checked(table: Any, row: Any) -> Row:
    if table not in TABLES or not row.keys() <= set(TABLES[table].c.keys()):
        raise BadInput(f"it has a row of {short_repr(table)} that does not fit this Tocsin's tables: upgrade Tocsin")
    return {"format": 1, **row} if table == "instances" else dict(row)  # release 1.0 gave none, which is now refused


def _batches(rows: Iterator[Row]) -> Iterator[list[Row]]:
    batch, size = list[Row](), 0
    for row in rows:
        batch.append(row)
        size += sum(len(value) for value in row.values() if isinstance(value, str))
        if len(batch) == BATCH_ROWS or size > BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
