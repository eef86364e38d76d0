from contextvars import ContextVar

import pytest
from pydantic import BaseModel, SecretStr

from tocsin import Await, BadInput, Conflict, Continue, Fail, Run, StepFailed, current, step

tenant = ContextVar("tenant", default=None)


def family(app, broken=()):
    calls = []

    @app.task
    def square(number: int):
        calls.append(number)
        if number in broken:
            raise Fail("broken")
        return number**2

    @app.task(concurrency=1)
    def parent(count: int, return_errors: bool = False):
        results = current().gather([square.call(number) for number in range(count)], return_errors)
        return [each.run_id if isinstance(each, StepFailed) else each for each in results]

    return parent, calls


def test_gather_gives_the_results_in_order(app):
    parent, _ = family(app)
    many, none = parent.enqueue(5), parent.enqueue(0)
    app.tick()
    assert [app.get_run(run).result for run in (many, none)] == [[0, 1, 4, 9, 16], []]
    assert sorted(run.id for run in app.runs(parent=many.id)) == app.steps(many)[0].runs


def test_a_failed_child_fails_the_parent_and_is_retried_with_it(app):
    broken = {1}
    parent, calls = family(app, broken)
    run = parent.enqueue(3)
    app.tick()
    child = app.steps(run)[0].runs[1]
    assert app.get_run(run).reason == f"StepFailed: step 'gather' failed: run {child} of 'square' failed: broken"
    broken.clear()
    app.retry(run)
    app.tick()
    assert (app.get_run(run).result, sorted(calls)) == ([0, 1, 4], [0, 1, 1, 2])


def test_return_errors(local):
    run = family(local, {1})[0].enqueue(3, True)
    local.tick()
    assert local.get_run(run).result == [0, local.steps(run)[0].runs[1], 4]


def test_cancelling_a_parent_cancels_its_descendants_and_a_retry_brings_them_back(app):
    @app.task
    def tree(depth: int):
        return sum(current().gather([tree.call(depth - 1)] * 2)) if depth else current().receive("leaf")

    run = tree.enqueue(2)
    app.tick()
    app.cancel(run)
    assert [each.state for each in app.runs()] == ["cancelled"] * 7
    app.retry(run)
    for number in range(4):
        app.send("leaf", number)
    app.tick()
    assert app.get_run(run).result == 6


def test_parents_on_two_workers_are_each_woken(store, make_app):
    workers = [make_app(slots=6) for _ in range(2)]
    parent, _ = (family(worker)[0] for worker in workers)
    runs = [parent.enqueue(4) for _ in range(8)]
    for worker in workers:
        worker.start()
    assert [workers[0].wait(run, 60).result for run in runs] == [[0, 1, 4, 9]] * 8


def test_children_are_pruned_only_with_their_parent(store, make_app, clock):
    app = make_app(clock=clock, retention="1d")
    quick, slow = app.task(lambda: 1, name="quick"), app.task(lambda: current().sleep("3d"), name="slow")
    run = app.task(lambda: current().gather([quick.call(), slow.call()]), name="parent").enqueue()
    for _ in range(4):
        app.tick()
        clock.advance("1d")
    assert app.get_run(run).result == [1, None]
    clock.advance("1d")
    app.tick()
    assert app.runs() == []


def test_children_and_on_failure_inherit_propagated_variables(local):
    local.propagate(tenant)
    seen = []
    child = local.task(lambda: seen.append(tenant.get()), name="child")

    @local.task(on_failure=local.task(lambda run: seen.append(tenant.get()), name="after"))
    def parent():
        current().gather([child.call()])
        raise Fail

    token = tenant.set("acme")
    parent.enqueue()
    tenant.reset(token)
    local.tick()
    assert seen == ["acme", "acme"]


def saga(app, *, undoes):
    calls, keys, broken = [], [], {"charge"}

    def make(name):
        def body():
            calls.append(name)
            keys.append(current().idempotency_key)
            if name in broken:
                raise Fail("declined")

        return step(name=name)(body)

    look, reserve, charge, release = map(make, ["look", "reserve", "charge", "release"])

    @app.task
    def checkout():
        look()
        reserve()
        try:
            charge()
        except StepFailed as error:
            if undoes:
                release()
            raise Fail("no sale") from error

    run = checkout.enqueue()
    assert app.tick()[0].state == "failed"
    broken.clear()
    return run, calls, keys


def test_a_retry_goes_on_from_the_failed_step(app):
    run, calls, keys = saga(app, undoes=False)
    app.retry(run)
    assert (app.tick()[0].state, calls) == ("succeeded", ["look", "reserve", "charge", "charge"])
    assert keys[2] == keys[3]


@pytest.mark.parametrize("from_step", ["reserve", 2])
def test_after_an_undo_a_retry_needs_from_step(local, from_step):
    run, calls, keys = saga(local, undoes=True)
    with pytest.raises(Conflict, match="'release' has run after it"):
        local.retry(run)
    assert local.retry_many(task="checkout") == 0
    local.retry(run, from_step=from_step)
    assert [each.name for each in local.steps(run)] == ["look"]
    assert (local.tick()[0].state, calls[4:]) == ("succeeded", ["reserve", "charge"])
    assert len(set(keys)) == len(keys)


def test_a_failure_that_was_dealt_with_stays_when_a_later_step_is_retried(local):
    calls = []

    @step
    def attempt(name):
        calls.append(name)
        if len(calls) < 3:
            raise Fail

    @local.task
    def flow():
        with pytest.raises(StepFailed):
            attempt("optional")
        attempt("needed")

    run = flow.enqueue()
    local.tick()
    assert local.retry_many(task="flow") == 1
    assert (local.tick()[0].state, calls) == ("succeeded", ["optional", "needed", "needed"])
    assert [each.state for each in local.steps(run)] == ["failed", "succeeded"]


def test_from_step_must_name_one_step_since_the_last_continue(local):
    first, again = step(name="first")(lambda: None), step(name="again")(lambda: None)

    @local.task
    def flow():
        if current().checkpoint is None:
            return Continue([first()])
        again()
        again()
        raise Fail

    run = flow.enqueue()
    local.tick()
    for wanted, kind, why in [
        ("again", BadInput, r"give a position \(2, 3\)"),
        ("agian", BadInput, "did you mean 'again'"),
        (9, BadInput, "no step at position 9"),
        (True, BadInput, "bad from_step"),
        ("first", Conflict, "left step 'first' behind"),
    ]:
        with pytest.raises(kind, match=why):
            local.retry(run, wanted)
    assert len(local.steps(run)) == 3


def test_on_failure_gets_each_failed_run(app):
    told = []

    @app.task
    def clean_up(run: Run):
        told.append((type(run), run.args["order"], run.state, run.reason, current().run_id > run.id))

    @app.task(on_failure=clean_up)
    def flow(order: int, card: SecretStr | None = None):
        if order:
            raise Fail("no stock")

    for order in range(4):
        app.enqueue(flow, {"order": order, "card": "4242-4242"})
    app.tick()
    assert sorted(told, key=lambda each: each[1]) == [(Run, order, "failed", "no stock", True) for order in (1, 2, 3)]
    assert "4242" not in str([run.args for run in app.runs(task="clean_up")])


@pytest.mark.parametrize("database", ["postgres"])
def test_on_failure_is_stored_by_the_transaction_that_fails_the_run(app, engine):
    run = app.task(lambda: 1 / 0, name="flow", retry=1, on_failure="elsewhere").enqueue()
    app.tick()
    with engine.connect() as conn:
        writers = [
            conn.exec_driver_sql(f"SELECT xmin::text FROM tocsin_{table} WHERE id = {each.id}").scalar_one()
            for table, each in [("history", run), ("queue", app.runs(task="elsewhere")[0])]
        ]
    assert writers[0] == writers[1]


def test_on_failure_as_a_default_does_not_loop(make_app, clock):
    app, told = make_app("memory", clock=clock, defaults={"on_failure": "clean_up", "retry": 1}), []

    @app.task
    def clean_up(run):
        told.append(run.reason)
        raise ValueError

    app.task(lambda: Await(timeout="1h"), name="flow").enqueue()
    app.tick()
    clock.advance("1h")
    app.tick()
    assert told == ["input_timeout"]


class Order(BaseModel):
    approved: bool | None = None
    trail: list[str] = []


def test_a_machine_goes_on_at_on_timeout(app, clock):
    machine = app.machine("order", Order)

    @step
    def note(word: str) -> str:
        return word

    @machine.state
    def ask(order):
        order.trail.append(note("ask"))
        return Await(fields=["approved"], timeout="1h", then=ship, on_timeout=give_up)

    @machine.state
    def ship(order):
        order.trail.append(note("ship"))

    @machine.state
    def give_up(order):
        order.trail.append(note("give up"))

    answered, ignored = machine.enqueue(), machine.enqueue()
    app.tick()
    app.provide(answered, {"approved": True})
    clock.advance("1h")
    app.tick()
    assert [app.get_run(run).result["trail"] for run in (answered, ignored)] == [["ask", "ship"], ["ask", "give up"]]
