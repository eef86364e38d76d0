"""What users stored with a release opens whole in every later one."""

import json
from collections import defaultdict
from pathlib import Path

import pytest
from sqlalchemy import column, inspect, table

from tests.promises import shop, warehouse
from tests.services import engine_for
from tocsin.model.records import JOB_STATES, RUN_STATES, as_json
from tocsin.store import tables
from tocsin.testing import ManualClock


@pytest.fixture(params=sorted(folder.name for folder in Path(__file__).parent.glob("format_*")))
def recorded(request, database, empty_database):
    """Fills the database as a release of that format left it, and returns what its calls gave then."""
    parts = defaultdict(list)
    for line in (Path(__file__).parent / f"{request.param}/{database}.jsonl").read_text("utf-8").splitlines():
        part, item = json.loads(line)
        parts[part].append(item)
    with engine_for(empty_database).begin() as conn:
        for statement in parts["schema"]:
            conn.exec_driver_sql(statement)
        for name in [name for name in parts if name.startswith("tocsin_")]:
            conn.execute(table(name, *map(column, parts[name][0])).insert(), parts[name])
        conn.exec_driver_sql(*parts["afterwards"])
    return parts


def test_a_recorded_store_opens_whole(recorded, empty_database, make_app):
    app = make_app(empty_database, clock=ManualClock(shop.RECORDED_AT))
    for name, records in {"jobs": app.jobs(), "runs": app.runs(), "audit": app.audit()}.items():
        now = [
            {key: as_json(record)[key] for key in then} for record, then in zip(records, recorded[name], strict=True)
        ]
        assert now == recorded[name]
    assert {job["state"] for job in recorded["jobs"]} >= set(JOB_STATES)
    assert {run["state"] for run in recorded["runs"]} >= set(RUN_STATES)
    inner = {"timed", "ready", "throttled", "blocked", "lined_up", "gathering", "running", "awaiting_input"}
    assert {row["state"] for row in recorded["tocsin_queue"] if row["namespace"] == "default"} == inner


def test_work_carries_on_from_a_recorded_store(recorded, empty_database, make_app):
    clock = ManualClock(shop.RECORDED_AT)
    app = make_app(empty_database, clock=clock)
    shop.declare(app, broken=False)

    def results(task):
        return [run.result for run in reversed(app.runs(task=task, state="succeeded"))]

    assert app.enqueue("remind", {"note": "again"}, key="later").args == {"note": "later"}
    app.retry(app.runs(task="charge")[0])
    for run in app.runs(state="awaiting_input"):
        app.provide(run, {"approved": True} if run.task == "order" else {"factor": 10})
    app.approve(shop.agent(app).jobs()[0].name, actor="operator")
    clock.advance("1d")
    app.tick()

    assert results("charge") == [1250]
    assert results("export") == [{"page": 7}, "whole"]
    assert results("total") == [30]
    assert results("order") == [{"item": "lamp, shipped", "approved": True}]
    assert sorted(results("remind"), key=str) == [
        ["drink", "user-42", {"chat": 7}],
        ["later", None, None],
        ["noon", None, None],
        ["noon", None, None],
        ["ready", None, None],
    ]
    nights = [run.result for run in reversed(app.runs("nightly", state="succeeded"))]
    assert nights == ["2027-01-01", "2027-01-02", "2027-01-03", "2027-01-06", "2027-01-07"]
    assert [app.get_job(name).state for name in ("paused", "disabled", "done")] == ["paused", "disabled", "done"]


@pytest.mark.parametrize("recorded", ["format_2"], indirect=True)
def test_steps_messages_pauses_and_overrides_carry_on(recorded, empty_database, make_app):
    clock = ManualClock(shop.RECORDED_AT)
    app = make_app(empty_database, clock=clock, namespace=warehouse.NAMESPACE)
    warehouse.declare(app, "a later release")
    vase, lamp = app.runs(tag="customer:7")
    assert "waiting for the lamp" in app.logs(lamp.id)
    app.enqueue("index", {"text": "new"}, key="index", debounce="1m")
    app.send("packed:lamp", "repeated", key="first")
    app.send("packed:vase", "late")
    clock.advance("8h")
    assert sorted(run.result for run in app.tick()) == ["new", "overridden"]
    assert [run.args for run in app.runs(state="skipped")] == [{"text": "expires"}]
    app.resume(queue="orders")
    app.tick()
    assert app.get_run(lamp).result == ["lamp, reserved by the recorded release", "early"]
    assert app.get_run(vase).result == ["vase, reserved by the recorded release", "late"]


def layout(engine):
    found = inspect(engine)
    parts = (found.get_multi_columns(), found.get_multi_pk_constraint(), found.get_multi_indexes())
    return [json.dumps(sorted(part.items()), default=str, sort_keys=True, indent=1).splitlines() for part in parts]


def test_the_migrations_produce_the_declared_tables(empty_database, make_app):
    make_app(empty_database).jobs()
    engine = engine_for(empty_database)
    migrated = layout(engine)
    tables.metadata.drop_all(engine)
    tables.metadata.create_all(engine)
    assert migrated == layout(engine)
