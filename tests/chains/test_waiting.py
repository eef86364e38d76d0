import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field

from tocsin import Await, BadInput, Conflict, current


class Answer(BaseModel):
    ok: bool
    until: date | None = None
    refund: Decimal | None = Field(None, gt=0, decimal_places=2)
    cash: Decimal = Field(0, multiple_of=Decimal("0.05"))


def ask(fields=("ok",), timeout=None):
    run = current()
    if run.input is None:
        return Await({"step": 2}, fields=Answer if fields == "model" else fields, timeout=timeout)
    return [run.checkpoint, run.input]


def park(app, **args):
    app.task(ask).enqueue(**args)
    (run,) = app.tick()
    assert run.state == "awaiting_input"
    return run


def test_a_parked_run_outlives_its_process_and_is_never_pruned(app, make_app, clock):
    run = park(app)
    clock.advance("400d")
    later = make_app(clock=clock)
    later.task(ask)
    assert later.tick() == []
    later.provide(run.id, {"ok": True}, actor="ada")
    assert [run.result for run in later.tick()] == [[{"step": 2}, {"ok": True}]]
    assert [(entry.actor, entry.action, entry.run_id) for entry in later.audit()] == [("ada", "provide", run.id)]


def test_a_parked_run_holds_neither_a_slot_nor_its_job(store, make_app, clock):
    app = make_app(clock=clock, slots=1)
    app.job("@hourly")(ask)
    for _ in range(4):
        app.tick()
        clock.advance("1h")
    assert len(app.runs("ask", state="awaiting_input")) == 3


def test_the_wait_times_out(app, clock):
    run = park(app, timeout="1h")
    clock.advance("59m")
    app.tick()
    assert app.get_run(run).state == "awaiting_input"
    clock.advance("1m")
    app.tick()
    assert (app.get_run(run).state, app.get_run(run).reason) == ("failed", "input_timeout")
    with pytest.raises(Conflict):
        app.provide(run, {"ok": True})


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({}, "'ok' is a required"),
        ({"ok": "maybe"}, "maybe"),
        ({"ok": True, "okk": 1}, "okk"),
        ([1], "dict"),
        ({"ok": True, "cash": "1.03"}, "cash: '1.03': .* multiple of 0.05"),
        ({"ok": True, "cash": "1e999999999"}, "cash: '1e999999999'"),
        ({"ok": True, "until": "soon"}, "until: 'soon' is not a 'date'"),
        ({"ok": True, "refund": "12,50"}, "refund: '12,50': .* valid decimal"),
        ({"ok": True, "refund": "NaN"}, "refund: 'NaN': .* finite"),
        ({"ok": True, "refund": "-5"}, "refund: '-5': .* greater than 0"),
        ({"ok": True, "refund": "1.005"}, "refund: '1.005': .* 2 decimal places"),
        ({"ok": True, "refund": 1.005}, "refund: 1.005: .* 2 decimal places"),
    ],
)
def test_bad_input_is_refused_and_the_run_waits_on(make_app, clock, values, message):
    app = make_app("memory", clock=clock)
    run = park(app, fields="model")
    with pytest.raises(BadInput, match=message):
        app.provide(run, values)
    app.provide(run, {"ok": False, "until": date(2027, 2, 1), "refund": Decimal("12.50"), "cash": 1.15})
    assert app.tick()[0].result[1] == {"ok": False, "until": "2027-02-01", "refund": "12.50", "cash": 1.15}


def test_of_two_simultaneous_answers_one_wins_and_the_other_is_told(app, make_app, clock):
    run, together = park(app), threading.Barrier(2)

    def answer(value):
        client = make_app(clock=clock)
        client.get_run(run)
        together.wait()
        try:
            return client.provide(run, {"ok": value}) and value
        except Conflict as error:
            return str(error)

    with ThreadPoolExecutor(2) as pool:
        winner, loser = sorted(pool.map(answer, "ab"), key=len)
    assert "provided already" in loser
    assert app.tick()[0].result[1] == {"ok": winner}
