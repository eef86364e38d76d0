"""Every value that an annotation allows arrives equal, or is refused at the call."""

import dataclasses
import enum
from collections import deque
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from ipaddress import IPv4Address
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import AliasChoices, AliasPath, Base64Bytes, BaseModel, Field, RootModel, field_serializer

from tocsin import BadInput


class Colour(enum.Enum):
    RED = "red"
    ONE = 1


class Request(BaseModel):
    dry_run: bool = Field(False, serialization_alias="dryRun")


class Special(Request):
    extra: int = 0


class Awkward(BaseModel):
    read: int = Field(0, validation_alias="Read")
    choice: int = Field(0, validation_alias=AliasChoices("c1", "c2"))
    deep: int = Field(0, validation_alias=AliasPath("outer", "inner"))
    hidden: int = Field(0, exclude=True)
    price: Decimal = Decimal(0)

    @field_serializer("price")
    def rounded(self, price):
        return str(round(price))


@pydantic.dataclasses.dataclass
class Checked:
    dry_run: bool = Field(False, serialization_alias="dryRun")


@dataclasses.dataclass
class Box:
    request: Request
    day: date


class Pair(NamedTuple):
    left: int
    right: Request


class Twin(BaseModel):
    dry_run: bool = False


requests = st.builds(Request, dry_run=st.booleans())
numbers = st.integers()
KINDS = [
    *((kind, st.from_type(kind)) for kind in (int, bool, date, time, timedelta, UUID, Colour, IPv4Address, Fraction)),
    (str, st.text(st.characters(codec="utf-8"))),
    (float, st.floats(allow_nan=False, allow_infinity=False)),
    (Decimal, st.decimals(allow_nan=False, allow_infinity=False)),
    (datetime, st.datetimes()),
    (PurePosixPath, st.just(PurePosixPath("/a/b"))),
    (Literal["a", 1], st.sampled_from(["a", 1])),
    (Request, requests),
    (RootModel[list[Request]], st.lists(requests, max_size=2).map(RootModel[list[Request]])),
    (Checked, st.builds(Checked, dry_run=st.booleans())),
    (Box, st.builds(Box, requests, st.dates())),
    (Pair, st.builds(Pair, numbers, requests)),
    (frozenset[date], st.frozensets(st.dates(), max_size=2)),
    (
        Awkward,
        st.builds(
            lambda n: Awkward(Read=n, c2=n, outer={"inner": n}, hidden=n, price=Decimal(n) / 8), st.integers(-99, 99)
        ),
    ),
]
CONTAINERS = [
    lambda kind, values: (list[kind], st.lists(values, max_size=2)),
    lambda kind, values: (deque[kind], st.lists(values, max_size=2).map(deque)),
    lambda kind, values: (tuple[kind, int], st.tuples(values, numbers)),
    lambda kind, values: (dict[int, kind], st.dictionaries(numbers, values, max_size=2)),
    lambda kind, values: (kind | None, values | st.none()),
]


def send(app, annotation, value):
    """What the handler gets."""
    got = []

    def take(value):
        got.append(value)

    take.__annotations__["value"] = annotation
    app.task(take, name=f"take {len(app.tasks())}").enqueue(value)
    assert [run.errors for run in app.tick()] == [[]]
    return got[0]


@pytest.fixture
def memory(make_app, clock):
    return make_app("memory", clock=clock)


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: getattr(kind[0], "__name__", ""))
def test_any_value_of_a_type_arrives_equal_in_any_container(memory, kind):
    """All of an example's values travel in one run, and all the runs in one tick."""
    kinds = [kind, *(contain(*kind) for contain in CONTAINERS), CONTAINERS[3](*CONTAINERS[0](*kind))]
    sent, got = {}, {}

    def take(number, a, b, c, d, e, f, g):
        got[number] = (a, b, c, d, e, f, g)

    take.__annotations__ = {name: annotation for name, (annotation, _) in zip("abcdefg", kinds, strict=True)}
    task = memory.task(take)

    @settings(max_examples=12, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
    @given(st.tuples(*(values for _, values in kinds)))
    def enqueue(values):
        task.enqueue(len(sent), *values)
        sent[len(sent)] = values

    enqueue()
    memory.tick()
    assert got == sent


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Request, Special(extra=1)),
        (Request | Twin, Twin(dry_run=True)),
        (list[int | str | Decimal], [Decimal("1.5")]),
        (list[int] | set[int], {1}),
        (bytes, b"\xff"),
        (float, float("inf")),
    ],
)
def test_a_value_that_would_arrive_as_another_is_refused(memory, annotation, value):
    with pytest.raises(BadInput, match=r"would not arrive as it was given|not JSON"):
        send(memory, annotation, value)
    assert memory.runs() == []


REPEATED = datetime(2027, 10, 31, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Oslo"))


@pytest.mark.parametrize(
    ("annotation", "value", "arrives"),
    [
        (date, "2027-01-04", date(2027, 1, 4)),
        (Request, {"dry_run": True}, Request(dry_run=True)),
        (Sequence[date], (date(2027, 1, 4),), [date(2027, 1, 4)]),
        (dict, {"day": date(2027, 1, 4)}, {"day": "2027-01-04"}),
        (dict[str, Any], {"pair": (1, 2), "id": Decimal(1)}, {"pair": [1, 2], "id": "1"}),
        (Any, date(2027, 1, 4), "2027-01-04"),
        (object, date(2027, 1, 4), "2027-01-04"),
        (Base64Bytes, b"aGk=", b"hi"),
        (Annotated[date, pydantic.AfterValidator(lambda day: day.replace(day=1))], date(2027, 1, 4), date(2027, 1, 1)),
        (datetime, REPEATED, datetime.fromisoformat("2027-10-31T02:30+01:00")),
    ],
)
def test_conversions_that_an_annotation_asks_for_are_made(memory, annotation, value, arrives):
    assert send(memory, annotation, value) == arrives


def test_a_jobs_arguments_and_a_machines_data_arrive_equal_too(memory):
    seen = []

    @memory.job("@daily", args={"request": Request(dry_run=True)}, run_on_start=True)
    def job(request: Request):
        seen.append(request.dry_run)

    machine = memory.machine("machine", Request)

    @machine.state
    def only(request):
        seen.append(request.dry_run)

    machine.enqueue(Request(dry_run=True))
    memory.tick()
    assert len(seen) >= 2
    assert all(seen)


def test_a_piped_result_arrives_equal(memory):
    seen, request = [], Request(dry_run=True)

    @memory.task
    def source():
        return [request]

    @memory.task
    def each(one: Request | None):
        seen.append(one)
        return {"it": one}

    @memory.task
    def gather(all: list[dict[str, Request]]):
        seen.append(all)

    memory.pipe(source, map=each, then=gather)
    memory.pipe(source, map=(machine := memory.machine("machine", Request)))

    @machine.state
    def only(data):
        assert data == request

    source.enqueue()
    runs = memory.tick()
    assert (runs[0].result, [run.state for run in runs]) == ([{"dryRun": True}], ["succeeded"] * 4)
    assert seen == [request, [{"it": request}]]
