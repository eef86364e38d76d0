import threading
from collections import Counter

import pytest

from tests.support import wait_for
from tocsin import BadInput, Conflict, Fail, NotFound, current
from tocsin.ops import pruning


def one(runs):
    (run,) = runs
    return run


@pytest.fixture
def numbers(app):
    """numbers → square for each → total, where `broken` holds the elements that fail."""
    broken = set()

    @app.task
    def numbers(values):
        return values

    @app.task
    def square(n: int):
        if n in broken:
            raise Fail("no")
        return n * n

    @app.task
    def total(squares: list[int]):
        return squares

    app.pipe(numbers, map=square, then=total)
    numbers.broken = broken
    return numbers


def test_a_result_goes_to_the_first_argument_with_the_occurrence_and_zone(app, clock):
    @app.job("0 9 * * *", tz="Asia/Tokyo")
    def source():
        return {"a": 1}

    @app.task
    def destination(data: dict, label: str = "x"):
        return [data, label, current().scheduled_for.isoformat()]

    app.pipe(source, destination)
    app.tick()
    clock.advance("25h")
    first, second = app.tick()
    assert (second.kind, second.parent, second.args) == ("piped", first.id, {"data": {"a": 1}})
    assert second.result == [{"a": 1}, "x", "2027-01-05T09:00:00+09:00"]


@pytest.mark.parametrize("values", [[3, 1, 2], []])
def test_a_map_gathers_in_order(app, numbers, values):
    source = numbers.enqueue(values)
    app.tick()
    assert one(app.runs(task="total")).result == [n * n for n in values]
    assert len(app.runs(parent=source)) == len(values) + 1


def test_a_spread_gives_each_task_its_element(app):
    pair = app.task(lambda values: values, name="pair")
    app.task(lambda word: word.upper(), name="shout")
    app.task(lambda n: n + 1, name="bump")
    app.task(lambda both: both, name="join")
    app.pipe(pair, spread=["shout", "bump"], then="join")
    pair.enqueue(["a", 1])
    assert app.tick()[-1].result == ["A", 2]

    source = pair.enqueue([1, 2, 3])
    app.tick()
    assert app.get_run(source).result == [1, 2, 3]
    assert "spread has 2 tasks" in one(app.runs(parent=source, state="failed")).reason


def test_a_failed_element_fails_the_gathering_run_and_retrying_it_retries_both(app, numbers):
    numbers.broken.update({2, 3})
    numbers.enqueue([1, 2, 3])
    app.tick()
    third, second = app.runs(task="square", state="failed")
    total = one(app.runs(task="total"))
    assert total.state == "failed"
    assert total.reason in (f"run {run.id} of 'square' failed" for run in (second, third))
    with pytest.raises(Conflict, match="retry that run"):
        app.retry(total)

    numbers.broken.clear()
    app.retry(third)
    assert app.get_run(total).state == "pending"
    app.tick()
    assert app.get_run(total).reason == f"run {second.id} of 'square' failed"
    app.retry(second)
    app.tick()
    assert app.get_run(total).result == [1, 4, 9]


def test_a_gathering_run_that_was_cancelled_stays_so(app, numbers):
    app.pipe(source := app.task(lambda: [1], name="source"), map="elsewhere", then="total")
    source.enqueue()
    app.tick()
    total, member = one(app.runs(task="total")), one(app.runs(task="elsewhere"))
    app.cancel(total)
    app.cancel(member)
    app.retry(member)
    assert app.get_run(total).state == "cancelled"


def test_a_map_over_no_list_keeps_the_result_and_says_why(app, numbers):
    source = numbers.enqueue("abc")
    app.tick()
    assert (app.get_run(source).state, app.get_run(source).result) == ("succeeded", "abc")
    assert "map needs a list" in one(app.runs(parent=source)).reason


def test_a_rejected_element_fails_alone(app, numbers):
    source = numbers.enqueue([1, "two"])
    app.tick()
    assert app.get_run(source).result == [1, "two"]
    assert "'two'" in one(app.runs(task="square", state="failed")).reason
    assert one(app.runs(task="square", state="succeeded")).result == 1


def test_size_limits_apply_to_each_element_and_to_their_number(make_app, clock):
    app = make_app("memory", clock=clock, max_payload=50, max_runs=10)
    source = app.task(lambda n: ["x" * 20] * n, name="source")
    app.pipe(source, map=app.task(lambda text: text, name="each"), then=app.task(lambda texts: len(texts), name="all"))
    source.enqueue(10)
    assert app.tick()[-1].result == 10
    source.enqueue(11)
    assert "max_runs" in one(app.tick()).reason


@pytest.mark.parametrize("database", ["mysql"])
def test_a_list_too_large_for_the_server_fails_its_run_and_says_so(store, engine, make_app, clock):
    with engine.connect() as conn:
        third = conn.exec_driver_sql("SELECT @@max_allowed_packet").scalar_one() // 3
    app = make_app(clock=clock, max_payload=2 * third)
    source = app.task(lambda size: ["x" * size] * 3, name="source")
    app.pipe(source, map=app.task(lambda _: "x" * third, name="each"), then=app.task(lambda _: None, name="all"))
    source.enqueue(third)
    source.enqueue(1)
    app.tick()
    failed = {run.task: run.reason for run in app.runs(state="failed")}
    assert failed.keys() == {"source", "all"}
    assert all("too much for the server's max_allowed_packet" in reason for reason in failed.values())


def test_bad_pipes_are_refused_when_declared(make_app):
    app = make_app("memory")
    a, b, c = (app.task(lambda x: x, name=name) for name in "abc")
    app.pipe(a, map=b, then=c)
    for pipe, message in [
        (lambda: app.pipe(c, a), "cycle: "),
        (lambda: app.pipe(b, b), "cycle: b -> b"),
        (lambda: app.pipe("elsewhere", a), "where its source is registered"),
        (lambda: app.pipe(a, b, map=c), "exactly one"),
        (lambda: app.pipe(a, b, then=c), "then="),
        (lambda: app.pipe(a, app.task(lambda: None, name="bare")), "takes no argument"),
    ]:
        with pytest.raises(BadInput, match=message):
            pipe()


def test_the_destination_may_be_a_program_that_has_not_started_yet(app, make_app, clock):
    app.pipe(source := app.task(lambda: 4, name="source"), "remote")
    source.enqueue()
    app.tick()
    other = make_app(name="other", clock=clock)
    other.task(lambda n: n + 1, name="remote")
    assert one(other.tick()).result == 5


def test_other_runs_go_before_the_elements_of_a_map(store, make_app, clock):
    app, order = make_app(clock=clock, slots=1), []
    other = app.task(lambda: order.append("other"), name="other")

    @app.task
    def each(n):
        order.append(n)
        if n == 0:
            other.enqueue()

    app.pipe(source := app.task(lambda: [0, 1, 2], name="source"), map=each)
    source.enqueue()
    app.tick()
    assert order == [0, "other", 1, 2]


def test_a_group_is_pruned_as_one(app, numbers, clock):
    numbers.broken.add(2)
    source = numbers.enqueue([1, 2])
    app.tick()
    clock.advance("20d")
    numbers.broken.clear()
    app.retry(one(app.runs(task="square", state="failed")))
    app.tick()
    clock.advance("20d")
    app.tick()
    assert len(app.runs()) == 4
    clock.advance("11d")
    app.tick()
    assert app.runs() == []
    with pytest.raises(NotFound):
        app.get_run(source)


def test_a_map_is_stored_whole_and_in_order_over_several_statements(app, numbers, monkeypatch):
    monkeypatch.setattr("tocsin.store.session.CHUNK", 2)
    numbers.enqueue([5, 4, 3, 2, 1])
    app.tick()
    assert one(app.runs(task="total")).result == [25, 16, 9, 4, 1]


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_results_that_are_too_large_to_gather_are_not_even_read(app, monkeypatch):
    monkeypatch.setattr("tocsin.store.groups.LARGEST_VALUE", 2 * 2**20)
    monkeypatch.delattr("tocsin.store.groups.results")
    source = app.task(lambda: [0] * 10, name="source")
    app.pipe(source, map=app.task(lambda _: "x" * 200_000, name="large"), then="total")
    source.enqueue()
    app.tick()
    assert "take 2,000,020 bytes, too much for the store's limit" in one(app.runs(task="total")).reason


def test_a_group_that_is_retried_just_as_it_is_pruned_stays_whole(app, numbers, clock, monkeypatch):
    numbers.broken.add(2)
    numbers.enqueue([1, 2])
    app.tick()
    numbers.broken.clear()
    clock.advance("31d")
    prunable = pruning._prunable

    def retry_after_looking(*arguments, **options):
        found = prunable(*arguments, **options)
        for failed in app.runs(task="square", state="failed"):
            app.retry(failed)
        return found

    monkeypatch.setattr(pruning, "_prunable", retry_after_looking)
    app.tick()
    app.tick()
    assert one(app.runs(task="total")).result == [1, 4] and len(app.runs()) == 4


def test_a_group_that_starts_from_another_is_pruned_too(app, clock):
    for name in "abcde":
        app.task(lambda given=None: [1, 2], name=name)
    app.pipe("a", map="b", then="c")
    app.pipe("c", map="d", then="e")
    app.enqueue("a")
    assert len(app.tick()) == 7
    clock.advance("31d")
    app.tick()
    assert app.runs() == []


def test_workers_that_finish_the_last_elements_together_gather_once(store, make_app):
    together, gathered, rounds = threading.Barrier(3, timeout=30), Counter(), 8

    def worker():
        app = make_app(slots=1)
        app.task(lambda round: [round] * 3, name="source")
        app.task(lambda round: (together.wait(), round)[1], name="each")
        app.task(lambda rounds: gathered.update([tuple(rounds)]), name="gather")
        app.pipe("source", map="each", then="gather")
        app.start()
        return app

    apps = [worker() for _ in range(3)]
    for round in range(rounds):
        apps[0].enqueue("source", {"round": round})
        wait_for(lambda round=round: len(apps[0].runs(task="gather", state="succeeded")) > round)
    assert gathered == {(round,) * 3: 1 for round in range(rounds)}
    assert len(apps[0].runs()) == 5 * rounds
