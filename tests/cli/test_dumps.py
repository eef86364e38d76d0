"""`tocsin dump` and `tocsin restore`."""

import json
import logging
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from io import StringIO
from pathlib import Path

import pytest
from sqlalchemy import select

from tests.promises import shop
from tests.promises.test_stored_format import recorded  # noqa: F401
from tests.services import engine_for, fresh_database
from tests.support import wait_for
from tocsin import current, step
from tocsin.model.records import RUN_STATES
from tocsin.ops import dumps
from tocsin.store import tables
from tocsin.testing import ManualClock

DATABASES = ["sqlite", "postgres", "mysql"]
TEXT = "thé 🫖 '\"\\ %s %(x)s :name \u2028\n"


@step
def reserve(item: str) -> str:
    return f"{item} at {current().run_id}"


def declare(app, **options):
    shop.declare(app, **options)

    @app.task
    def checkout(item: str) -> list:
        return [reserve(item), current().receive("packed")]

    @app.task(logs=True, rate="1/h")
    def talk() -> None:
        logging.getLogger("shop").warning("%s", TEXT)


def contents(url):
    """Each table's rows, read without Tocsin."""
    with engine_for(url).connect() as conn:
        return {
            name: sorted((dict(row) for row in conn.execute(select(table)).mappings()), key=repr)
            for name, table in tables.metadata.tables.items()
        }


def fill_and_dump(url, file, make_app, tocsin):
    """Dumps while a run is under way, and returns the rows and runs as they were then."""
    clock, started, dumped = ManualClock("2027-01-04T00:00:00Z"), threading.Event(), threading.Event()
    app = make_app(url, clock=clock, slots=1)
    declare(app, broken=True, while_exporting=lambda: started.set() or dumped.wait(60))
    app.tick()
    app.pause("paused")
    app.pause(queue="mail", reason=TEXT.split()[0])
    for task, args in [("charge", {"cents": 1}), ("numbers", {}), ("checkout", {"item": TEXT}), *[("talk", {})] * 2]:
        app.enqueue(task, args, tags=["ünï"])
    app.cancel(app.enqueue("remind", {"note": "cancelled"}))
    app.enqueue("remind", {"note": TEXT}, delay="3d", key="later")
    app.send("other", TEXT, key="once")
    clock.advance("3h")
    app.backfill("nightly", "2027-01-01", "2027-01-03")
    clock.advance("2d")
    app.tick()
    shop.agent(app).create_job("remind", {"every": "6h"}, {"note": "drink"})
    make_app(url, namespace="other", clock=clock).enqueue("remind", {"note": "elsewhere"})
    app.enqueue("export")
    ticking = threading.Thread(target=app.tick)
    ticking.start()
    try:
        wait_for(started.is_set)
        app.enqueue("remind", {"note": "ready"})
        app.pause(app.add_job("withdrawn", "remind", "@yearly", {"note": ""}))
        tocsin("dump", file, "--store", url)
        return contents(url), app.runs(limit=1000), clock
    finally:
        dumped.set()
        ticking.join()


def test_a_store_moves_whole_to_each_database(empty_database, make_app, tocsin, tmp_path):
    rows, runs, clock = fill_and_dump(empty_database, "shop.jsonl", make_app, tocsin)
    assert {run.state for run in runs} == set(RUN_STATES)
    assert all(rows.values()), "a table that this test leaves empty is not known to move"
    assert stat.S_IMODE(Path("shop.jsonl").stat().st_mode) == 0o600
    last_id = json.loads(Path("shop.jsonl").read_text().partition("\n")[0])["last_ids"]["queue"]
    assert last_id > max(row["id"] for row in rows["tocsin_queue"] + rows["tocsin_history"])  # a withdrawn run's

    for kind in DATABASES:
        (folder := tmp_path / kind).mkdir()
        with ExitStack() as stack:
            url = stack.enter_context(fresh_database(kind, folder))
            said = tocsin("restore", "shop.jsonl", "--store", url).stdout
            assert "tocsin resume --all --namespace other --store " in said
            moved = contents(url)
            moved["tocsin_holds"] = [row for row in moved["tocsin_holds"] if row["kind"] != "store"]
            moved["tocsin_audit"] = [row for row in moved["tocsin_audit"] if row["action"] != "restore"]
            assert moved == rows

            later = ManualClock(clock.now())
            app = make_app(url, clock=later)
            stack.callback(app._backend.close)
            declare(app, broken=False)
            assert app.enqueue("remind", {"note": "new"}).id == last_id + 1
            app.send("packed", "boxed")
            later.advance("2h")
            assert [run for run in app.tick() + app.tick() if run.started_at and run.started_at > clock.now()] == []
            health = app.health()
            assert ("store_paused" in [warning.code for warning in health.warnings], health.overdue) == (True, [])

            app.resume_all()
            app.tick()
            (checkout,) = app.runs(task="checkout")
            assert checkout.result == [f"{TEXT} at {checkout.id}", "boxed"]
            assert app.runs(task="export")[0].result == {"page": 7}
            assert [run.state for run in app.runs(task="talk")] == ["succeeded"] * 2
            assert make_app(url, namespace="other").health().warnings[-1].code == "store_paused"


@pytest.mark.parametrize("recorded", ["format_1"], indirect=True)
def test_a_store_of_release_1_0_is_dumped_as_it_is(recorded, empty_database, make_app, tocsin):  # noqa: F811
    tocsin("dump", "old.jsonl", "--store", empty_database)
    with engine_for(empty_database).connect() as conn:
        assert conn.exec_driver_sql("SELECT version FROM tocsin_version").scalar() == 1
    tocsin("restore", "old.jsonl", "--store", "sqlite:///copy.db")
    copy = make_app("sqlite:///copy.db", clock=ManualClock(shop.RECORDED_AT))
    assert [(run.id, run.state) for run in copy.runs()] == [(run["id"], run["state"]) for run in recorded["runs"]]


def test_a_dump_is_of_one_instant_while_work_goes_on(empty_database, make_app, clock):
    app = make_app(empty_database, clock=clock)
    app.task(lambda: None, name="note").enqueue()
    lines = []

    def write(line):
        if len(lines) == 1:
            app.tick()  # moves the run from one table to another
        lines.append(line)

    dumps.dump(app._backend.store, write, lambda *_: None)
    assert app.runs()[0].state == "succeeded"
    rows = [*map(json.loads, lines[1:-1])]
    assert [(row["table"], row["row"]["state"]) for row in rows if "due_at" in row["row"]] == [("queue", "ready")]


@pytest.fixture
def small(make_app, tocsin):
    """The lines of a dump of the default store."""
    app = make_app()
    app.task(lambda note: None, name="remind")
    for note in ("one", "two"):
        app.enqueue("remind", {"note": note})
    return tocsin("dump").stdout.splitlines(keepends=True)


def test_a_file_that_is_not_whole_restores_nothing(small, empty_database, tocsin, refused):
    whole, (run, *_) = "".join(small), [line for line in small if '"table":"queue"' in line]
    for text, cause in [
        ("", "empty"),
        ("".join(small[:-1]), "cut short after line"),
        (whole[:-100], "cut short in line"),
        ("".join(small[1:]), "not a file that"),
        (whole.replace("one", "own"), "checksum"),
        (whole.replace(run, ""), "checksum"),
        (whole.replace(run, run * 2), "checksum"),
        (whole.replace(run, run[:40] + "\n"), "damaged at line"),
        (whole.replace('"table":"queue"', '"table":"quiche"'), "checksum"),
        (whole.replace('"attempt":0', '"attempt":[]'), "checksum"),
        (whole * 2, "goes on after"),
        (whole.replace('"format":', '"format":9', 1), "upgrade Tocsin"),
    ]:
        Path("bad.jsonl").write_text(text)
        assert cause in refused("restore", "bad.jsonl", "--store", empty_database)
    Path("bad.jsonl").write_text(whole, encoding="utf-16")
    assert "not UTF-8" in refused("restore", "bad.jsonl", "--store", empty_database)
    assert "No such file" in refused("restore", "absent.jsonl", "--store", empty_database)
    assert [name for name, rows in contents(empty_database).items() if rows] == ["tocsin_version"]

    resaved = "\ufeff" + "".join(json.dumps(json.loads(line)) + "\r\n\r\n" for line in small)
    tocsin("restore", "-", "--store", empty_database, stdin=resaved.encode())
    before = contents(empty_database)
    assert "not empty" in tocsin("restore", "-", "--store", empty_database, stdin=whole, code=1).stderr
    assert contents(empty_database) == before


def test_a_dump_replaces_only_a_dump_and_only_when_whole(small, tocsin, refused, tmp_path):
    assert "left alone" in refused("dump", "tocsin.db")
    assert "No such file" in refused("dump", "absent/shop.jsonl")
    Path("shop.jsonl").write_text("".join(small))
    assert "no store" in refused("dump", "shop.jsonl", "--store", "sqlite:///absent.db")
    assert Path("shop.jsonl").read_text() == "".join(small)
    tocsin("dump", "shop.jsonl")
    assert stat.S_IMODE(Path("shop.jsonl").stat().st_mode) == 0o600
    assert [path.name for path in tmp_path.iterdir() if "tocsin.db" not in path.name] == ["shop.jsonl"]


@pytest.mark.parametrize("database", ["postgres", "mysql"])
def test_the_second_of_two_restores_at_once_finds_the_store_not_empty(small, empty_database, make_app, monkeypatch):
    both, begin = threading.Barrier(2, timeout=30), dumps.copying.transaction
    monkeypatch.setattr(dumps.copying, "transaction", lambda store: (both.wait(), begin(store))[1])
    stores = [make_app(empty_database)._backend.store for _ in range(2)]
    with ThreadPoolExecutor() as pool:
        restores = [
            pool.submit(dumps.restore, each, StringIO("".join(small)), lambda *_: None, "ada") for each in stores
        ]
    (refusal,) = filter(None, (each.exception() for each in restores))
    assert "is not empty" in str(refusal)
