import runpy

import pytest

from tests.support import ROOT
from tocsin.testing import sandbox, simulate


def example(name):
    return runpy.run_path(str(ROOT / "examples" / name))["app"]


def test_invoicing():
    runs = simulate(example("invoicing.py"), "31d", start="2027-01-01")
    assert [run.task for run in runs] == ["list_customers", "invoice", "invoice", "invoice", "summarise"]
    assert runs[-1].result == "January 2027: 3 invoices, 3760 EUR"


@pytest.mark.parametrize("database", ["sqlite"])
def test_invoicing_by_hand_takes_one_tick_on_the_real_clock(store):
    app = example("invoicing.py")
    app.run_now("list_customers")
    assert app.tick()[-1].result.endswith("3 invoices, 3760 EUR")


def test_extract_and_load():
    app = example("extract_load.py")
    with sandbox(app, start="2026-12-25"):
        app.backfill("extract", "2026-12-01", "2026-12-04")
        app.backfill("load", "2026-12-01", "2026-12-04")
        assert [run.result for run in app.tick() if run.job == "load"] == [1, 1, 1]


def test_order_approval():
    app = example("order_approval.py")
    with sandbox(app):
        run = app.enqueue("order", {"item": "oven", "total": 4200})
        assert app.tick()[0].state == "awaiting_input"
        app.provide(run.id, {"approved": True})
        assert app.tick()[0].result["status"] == "shipped"


def test_order_saga(capsys):
    app = example("order_saga.py")
    with sandbox(app):
        runs = [app.enqueue("checkout", {"order": order}) for order in (7, 8, 13)]
        app.send("packed:7", {"parcel": "AB123"})
        simulate(app, "4d")
        assert [app.get_run(run).result for run in runs] == ["AB123", None, None]
        assert [[step.name for step in app.steps(run)][2:] for run in runs] == [
            ["receive packed:7", "sleep", "ask_for_review"],
            ["receive packed:8", "refund", "release"],
            ["release"],
        ]
    assert capsys.readouterr().out.count("refunded") == 1
