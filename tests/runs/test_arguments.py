import enum
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Annotated
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field, SecretStr, computed_field

from tocsin import BadArguments, BadInput, Continue, TooLarge, current


class Colour(enum.Enum):
    RED = "red"


class Line(BaseModel, extra="forbid"):
    unit_price: Decimal = Field(alias="unitPrice")

    @computed_field
    def doubled(self) -> Decimal:
        return 2 * self.unit_price


@dataclass
class Point:
    x: int
    y: int


def nested(depth):
    return [nested(depth - 1)] if depth else 0


def test_arguments_are_rebuilt_as_their_types(memory):
    got = []

    @memory.task
    def take(a: UUID, /, b: datetime, c: list[Line], d: Point, e: Colour, *, f: set[int], g: dict[int, "timedelta"]):
        got.extend([a, b, c, d, e, f, g])

    given = [uuid4(), datetime.now(UTC), [Line(unitPrice="1.10")], Point(1, 2), Colour.RED, {3}, {1: timedelta(1)}]
    take.enqueue(*given[:5], f=given[5], g=given[6])
    memory.tick()
    assert got == given


def test_any_text_survives_the_store(app):
    text = "'; DROP TABLE x; -- %s :name \\ \x00 \r\n 🔔"
    app.task(lambda value: value, name="écho %s").options(key="'🔔' %s").enqueue({text: [text, 2**80, 0.1]})
    (run,) = app.tick()
    assert run.result == run.args["value"] == {text: [text, 2**80, 0.1]}


def test_parameters_may_have_any_name(memory):
    @memory.task
    def odd(self, schema: int, _hidden: int, model_config: int, key: int, connection: int, **others):
        return [self, schema, _hidden, model_config, key, connection, others]

    odd.enqueue(self=0, schema=1, _hidden=2, model_config=3, key=4, connection=5, p0=6)
    assert memory.tick()[0].result == [0, 1, 2, 3, 4, 5, {"p0": 6}]


def test_annotated_keyword_arguments_are_checked_too(memory):
    @memory.task
    def years(**dates: datetime):
        return {name: date.year for name, date in dates.items()}

    with pytest.raises(BadArguments, match="born='long ago'"):
        years.enqueue(born="long ago")
    years.enqueue(born=datetime(1815, 12, 10))
    assert memory.tick()[0].result == {"born": 1815}


def test_a_default_need_not_be_json(memory):
    marker = object()

    @memory.task
    def defaults(thing: object = marker, count: int = Field(default=3, ge=1)):
        return [thing is marker, count]

    defaults.enqueue()
    assert memory.tick()[0].result == [True, 3]


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ({}, "to is missing"),
        ({"to": 5}, "to=5"),
        ({"to": "a", "p0": 1}, "'p0' is not expected"),
        ({"to": "a", "extra": object()}, "not JSON"),
        ({"to": "a", "extra": float("nan")}, "not JSON"),
        ({"to": "\ud800"}, "not JSON"),
        ({"to": SecretStr("hunter2")}, "stars"),
        (["a"], "must be a dict"),
        ({"to": "x" * 300_000}, "max_payload"),
        ({"to": "a", "extra": nested(64)}, "max_depth"),
        ({"to": "a", "extra": nested(500)}, "max_depth"),
    ],
)
def test_bad_arguments_are_refused_when_given(memory, args, cause):
    @memory.task
    def send(to: str, extra=None): ...

    with pytest.raises(BadInput, match=cause):
        memory.enqueue(send, args)
    assert memory.runs() == []


def test_a_call_that_python_would_refuse_is_refused(memory):
    task = memory.task(lambda a: a, name="one")
    with pytest.raises(BadArguments, match="positional"):
        task.enqueue(1, 2)
    with pytest.raises(BadArguments, match="twice"):
        task.enqueue(1, a=2)


def test_another_program_checks_against_the_published_schema(file_store, make_app, clock):
    worker, sender = make_app(clock=clock), make_app(clock=clock)

    @worker.task(priority=4)
    def send(to: Annotated[str, Field(examples=["ada@example.com"])], copies: int = 1, fee: Decimal = Decimal(0)): ...

    worker.tick()
    (published,) = sender.tasks()
    assert published.schema["properties"]["to"]["examples"] == ["ada@example.com"]
    assert (published.schema["required"], published.policy["priority"]) == (["to"], 4)
    for args, cause in [({}, "'to'"), ({"to": "a", "copies": "many"}, "copies"), ({"to": "a", "cc": "b"}, "cc")]:
        with pytest.raises(BadArguments, match=cause):
            sender.enqueue("send", args)
    with pytest.raises(BadArguments, match="valid decimal"):
        sender.enqueue("send", {"to": "a", "fee": "1,50"})
    sender.enqueue("send", {"to": "a", "fee": "1.50"})
    assert [run.state for run in worker.tick()] == ["succeeded"]


def test_size_limits_are_settings(make_app, clock):
    app = make_app("memory", clock=clock, max_payload=20, max_depth=3, max_name=8)
    ways = {
        "result": lambda: "é" * 10,
        "deep": lambda: nested(4),
        "continue": lambda: Continue("x" * 20),
        "save": lambda: current().save("x" * 20),
        "fits": lambda: "x" * 18,
    }
    for name, way in ways.items():
        app.task(way, name=name, retry=1).enqueue()
    with pytest.raises(TooLarge, match="max_payload"):
        app.enqueue("other", {"a": "x" * 20})
    with pytest.raises(TooLarge, match="max_name"):
        app.enqueue("too long a name")
    reasons = {run.task: run.reason for run in app.tick()}
    assert reasons.pop("fits") is None
    assert "max_depth" in reasons.pop("deep")
    assert ["max_payload" in reason for reason in reasons.values()] == [True] * 3


def test_the_largest_payload_fits_every_store(app):
    @app.task
    def echo(text: str):
        current().save(text)
        return text

    text = "🔔" * (64 * 1024 - 3)
    echo.enqueue(text)
    (run,) = app.tick()
    assert run.result == run.checkpoint == text
