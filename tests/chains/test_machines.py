from datetime import datetime
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr

from tocsin import Await, BadInput, Continue, Retry, current


class Order(BaseModel):
    total: int
    approved: bool = False
    trail: list[str] = []


def orders(app, *, ships=True):
    machine = app.machine("order", Order, retry=Retry(2, delay="1m"))

    @machine.state
    def check(order):
        order.trail.append("check")
        return Await(then="ship", fields=["approved"], timeout="3d") if order.total > 100 else "ship"

    def ship(order):
        order.trail.append("ship")
        if order.total == 13 and current().attempt == 1:
            raise OSError("the van is late")

    if ships:
        machine.state(ship)
    return machine


def test_a_machine_takes_its_data_as_fields_as_a_model_from_a_job_or_from_a_pipe(app, clock):
    machine = orders(app)
    machine.enqueue(total=1)
    machine.enqueue(Order(total=2))
    app.declare("nightly", machine, "@daily", args={"total": 3})
    app.pipe(app.task(lambda: [{"total": 4}], name="find"), map=machine)
    app.enqueue("find")
    app.tick()
    clock.advance("1d")
    app.tick()
    results = sorted((run.result for run in app.runs(task="order", state="succeeded")), key=lambda data: data["total"])
    assert results == [{"total": total, "approved": False, "trail": ["check", "ship"]} for total in (1, 2, 3, 4)]


def test_a_machine_resumes_in_the_state_that_it_had_reached(app, make_app, clock):
    orders(app).enqueue(total=13)
    assert app.tick()[0].checkpoint["state"] == "ship"
    clock.advance("1m")
    orders(later := make_app(clock=clock))
    assert later.tick()[0].result["trail"] == ["check", "ship"]


def test_input_is_checked_against_the_data_and_merged_into_it(app):
    run = orders(app).enqueue(total=500)
    app.tick()
    with pytest.raises(BadInput, match="approved"):
        app.provide(run, {"approved": "perhaps"})
    app.provide(run, {"approved": True})
    assert app.tick()[0].result == {"total": 500, "approved": True, "trail": ["check", "ship"]}


def test_retrying_a_wait_that_nobody_answered_waits_again(app, clock):
    run = orders(app).enqueue(total=500)
    app.tick()
    for _ in range(2):
        clock.advance("3d")
        app.tick()
        assert app.get_run(run).reason == "input_timeout"
        app.retry(run)
        assert app.tick()[0].state == "awaiting_input"
    with pytest.raises(BadInput, match="approved"):
        app.provide(run, {"approved": "perhaps"})
    app.provide(run, {"approved": True})
    assert app.tick()[0].result == {"total": 500, "approved": True, "trail": ["check", "ship"]}


def test_a_state_that_a_deploy_removed_is_named_and_the_data_kept(app, make_app, clock):
    run = orders(app).enqueue(total=500)
    app.tick()
    app.provide(run, {"approved": True})
    orders(newer := make_app(clock=clock), ships=False)
    (failed,) = newer.tick()
    assert failed.state == "failed"
    assert "no state 'ship'" in failed.reason
    assert failed.checkpoint["data"]["trail"] == ["check"]
    app.retry(run)
    assert app.tick()[0].result["approved"] is True


def test_states_may_be_coroutines_and_may_wait(make_app, clock):
    app = make_app("memory", clock=clock)
    machine = app.machine("countdown", Order)

    @machine.state
    async def count(order):
        order.total -= 1
        return Continue(count, after="1h") if order.total else None

    machine.enqueue(total=2)
    assert app.tick()[0].state == "pending"
    clock.advance("1h")
    assert app.tick()[0].result["total"] == 0


def test_a_machine_of_coroutines_waits_again_for_a_bare_go_ahead(make_app, clock):
    app = make_app("memory", clock=clock)
    machine = app.machine("gate", Order)

    @machine.state
    async def ask(order):
        return Await(then=done)

    @machine.state
    async def done(order): ...

    run = machine.enqueue(total=1)
    app.tick()
    app.cancel(run)
    app.retry(run)
    assert app.tick()[0].state == "awaiting_input"
    app.provide(run, {})
    assert app.tick()[0].state == "succeeded"


def test_bad_data_is_refused(make_app, clock):
    machine = orders(make_app("memory", clock=clock))
    with pytest.raises(BadInput, match="total"):
        machine.enqueue(total="many")
    with pytest.raises(BadInput, match="did you mean 'approved'"):
        machine.enqueue(total=1, aproved=True)


def test_input_that_a_validator_rejects_is_asked_for_again_on_retry(make_app, clock):
    class Even(BaseModel):
        n: Annotated[int, AfterValidator(lambda n: int("odd") if n % 2 else n)] = 0

    app = make_app("memory", clock=clock)
    machine = app.machine("even", Even)

    @machine.state
    def ask(data):
        return Await(then=end, fields=["n"])

    @machine.state
    def end(data): ...

    run = machine.enqueue()
    app.tick()
    app.provide(run, {"n": 1})
    assert "does not fit Even" in app.tick()[0].reason
    app.retry(run)
    assert app.tick()[0].state == "awaiting_input"
    app.provide(run, {"n": 2})
    assert app.tick()[0].result == {"n": 2}


def test_a_secret_never_reaches_the_next_state_as_stars(make_app, clock):
    class Login(BaseModel):
        token: SecretStr

    app = make_app("memory", clock=clock)
    machine = app.machine("login", Login, max_calls=2)

    @machine.state
    def again(data):
        return again

    machine.enqueue(token="abc")
    assert "as stars" in app.tick()[0].reason


class Line(BaseModel):
    count: int = Field(0, serialization_alias="Count")


class Aliased(BaseModel):
    total: int = Field(0, serialization_alias="Total")
    line: Line = Line()
    is_gift: bool = Field(False, alias="isGift")
    is_ok: bool = Field(False, alias="isOk")
    when: datetime | None = None


@pytest.mark.parametrize("awaited", ["is_ok", "isOk"])
def test_aliases_lose_neither_data_nor_input(make_app, clock, awaited):
    app = make_app("memory", clock=clock)
    machine = app.machine("aliased", Aliased)

    @machine.state
    def ask(data):
        return Await(then=end, fields=[awaited, "when"])

    @machine.state
    def end(data): ...

    run = machine.enqueue(total=5, line={"count": 2}, is_gift=True)
    app.tick()
    with pytest.raises(BadInput, match="when: 'tomorrow' is not"):
        app.provide(run, {awaited: True, "when": "tomorrow"})
    app.provide(run, {awaited: True, "when": "2027-02-01 09:00"})
    expected = {"Total": 5, "line": {"Count": 2}, "isGift": True, "isOk": True, "when": "2027-02-01T09:00:00"}
    assert app.tick()[0].result == expected


def test_a_field_that_no_checkpoint_would_hold_is_refused(make_app):
    class Hidden(BaseModel):
        token: str = Field("", exclude=True)

    with pytest.raises(BadInput, match="'token' has `exclude`"):
        make_app("memory").machine("hidden", Hidden)
