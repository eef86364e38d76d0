"""Records a store with jobs and runs in every state, for each database: `python -m tests.promises.record_format`.

Run it once for each new format. The files of a released format never change.
"""

import json
import socket
import tempfile
import threading
from pathlib import Path

from sqlalchemy import select

from tests.promises import shop, warehouse
from tests.services import engine_for, fresh_database
from tests.support import ROOT
from tocsin import Scheduler
from tocsin.model.records import as_json
from tocsin.store import migrate, tables
from tocsin.store.location import Location
from tocsin.testing import ManualClock

FOLDER = Path(__file__).parent / f"format_{migrate.LATEST}"
NEXT_IDS = {
    "sqlite": "UPDATE sqlite_sequence SET seq = 1000",
    "postgres": "SELECT setval('tocsin_queue_id_seq', 1000), setval('tocsin_audit_id_seq', 1000), "
    "setval('tocsin_messages_id_seq', 1000)",
    "mysql": "ALTER TABLE tocsin_queue AUTO_INCREMENT = 1000",
}


def dump(app, url, database):
    """The statements that make the store again, and its records as the public calls give them."""
    statements = [sql.strip() for sql in migrate.as_sql(Location(url).dialect).split(";\n\n") if sql.strip()]
    with engine_for(url).connect() as conn:
        rows = {
            table.name: [dict(row) for row in conn.execute(select(table)).mappings()]
            for table in tables.metadata.sorted_tables
            if table is not tables.version
        }
    records = {"jobs": app.jobs(), "runs": app.runs(), "audit": app.audit()}
    records = {name: [as_json(record) for record in found] for name, found in records.items()}
    parts = {"schema": statements, **rows, "afterwards": [NEXT_IDS[database]], **records}
    lines = (json.dumps([part, item], ensure_ascii=False) for part, items in parts.items() for item in items)
    text = "\n".join(lines).replace(f"{ROOT}/", "")
    (FOLDER / f"{database}.jsonl").write_text(text + "\n", encoding="utf-8")


def record(url, database):
    newer = Scheduler(url, clock=ManualClock(shop.RECORDED_AT), namespace=warehouse.NAMESPACE)
    warehouse.declare(newer, "the recorded release")
    warehouse.fill(newer)
    clock = ManualClock("2027-01-04T00:00:00Z")
    older = Scheduler(url, clock=clock)
    older.job("@yearly", name="retired")(lambda: None)
    older.tick()

    def fill_the_queue_and_dump():
        app.enqueue("remind", {"note": "ready"})
        app.backfill("nightly", "2027-01-01", "2027-01-04")
        dump(app, url, database)
        dumped.set()

    dumps, dumped = [fill_the_queue_and_dump], threading.Event()
    app = Scheduler(url, clock=clock, slots=2)
    shop.declare(app, broken=True, while_exporting=lambda: dumps and dumps.pop()())
    app.tick()
    app.pause("paused", actor="operator")
    app.add_job("added", "remind", "0 12 * * *", {"note": "noon"}, tz="Asia/Tokyo", group="notes", jitter="1m")
    app.enqueue("charge", {"cents": 1250})
    app.enqueue("numbers")
    app.enqueue("order", {"item": "lamp"})
    app.cancel(app.enqueue("remind", {"note": "cancelled"}))
    app.enqueue("remind", {"note": "later"}, delay="3d", key="later")
    clock.set(shop.RECORDED_AT)
    app.tick()
    shop.agent(app).create_job(task="remind", schedule={"every": "6h"}, args={"note": "drink"}, key="water")
    app.enqueue("export")
    app.enqueue("export")
    app.task(lambda: dumped.wait(60), name="fills_the_last_slot").enqueue()
    app.tick()


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    socket.gethostname = lambda: "worker"
    for database in NEXT_IDS:
        with tempfile.TemporaryDirectory() as folder, fresh_database(database, folder) as url:
            record(url, database)
