"""What a form shows is what is sent, and what is typed is read as meant or refused with its format."""

import math
import sys
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal
from uuid import UUID

import pytest
from pydantic import BaseModel, Field, Secret, SecretStr

from tests.web.forms import form_of
from tests.web.shop import words
from tocsin import Await, current

ID = "12345678-1234-5678-1234-567812345678"
REQUIRED = object()


class Address(BaseModel):
    city: str
    floor: int = 0


class Login(BaseModel):
    user: str = "ada"
    password: SecretStr = SecretStr("hunter2")


class Tree(BaseModel):
    parent: "Tree | None" = None


@pytest.fixture
def start(app, client):
    """Sends the form of a task with the one parameter `x`. Gives what the task got, or else the refusal."""

    def send(kind, default, typed):
        got = []

        def work(x):
            got.append(x)

        work.__annotations__, work.__defaults__ = {"x": kind}, None if default is REQUIRED else (default,)
        app.task(work)
        page = form_of(client, "/task?name=work", "Start").send(typed)
        app.tick()
        return got[0] if page.status_code == 200 else words(page, 422)

    return send


@pytest.mark.parametrize(
    ("kind", "default", "typed", "meant"),
    [
        (str | None, "boss@example.com", {}, "boss@example.com"),
        (str | None, "boss@example.com", {"value.x": ""}, ""),
        (str | None, "boss@example.com", {"as.x": "none"}, None),
        (str | None, None, {"value.x": "typed"}, "typed"),
        (str, REQUIRED, {"as.x": "empty"}, ""),
        (str, REQUIRED, {"value.x": "007\r\nb "}, "007\nb "),
        (int | None, 5, {"value.x": ""}, None),
        (int, None, {}, None),
        (float, REQUIRED, {"value.x": " .5 "}, 0.5),
        (float, math.inf, {}, math.inf),
        (float, math.inf, {"value.x": "3"}, 3),
        (Decimal, REQUIRED, {"value.x": "12345678901234567.90"}, Decimal("12345678901234567.90")),
        (list[Decimal], REQUIRED, {"value.x": "[12345678901234567.91]"}, [Decimal("12345678901234567.91")]),
        (list[float], REQUIRED, {"value.x": "\ufeff[0.1, 2.0]\r\n"}, [0.1, 2.0]),
        (list[int], Field(default_factory=lambda: [1]), {}, [1]),
        (timedelta, REQUIRED, {"value.x": "10m"}, timedelta(minutes=10)),
        (list[timedelta], REQUIRED, {"value.x": '["1h", "PT1M"]'}, [timedelta(hours=1), timedelta(minutes=1)]),
        (datetime, REQUIRED, {"value.x": "2027-01-04T09:30"}, datetime(2027, 1, 4, 9, 30, tzinfo=UTC)),
        (datetime, datetime(2027, 1, 1), {"value.x": "2027-01-04T09:30"}, datetime(2027, 1, 4, 9, 30)),
        (date, REQUIRED, {"value.x": "2027-01-04 "}, date(2027, 1, 4)),
        (time, REQUIRED, {"value.x": "09:30"}, time(9, 30)),
        (UUID, REQUIRED, {"value.x": f"{ID} "}, UUID(ID)),
        (bool | None, True, {"as.x": "null"}, None),
        (Literal["a", 1], REQUIRED, {"as.x": "1"}, 1),
        (Any, (1, 2), {}, (1, 2)),
        (Any, REQUIRED, {"as.x": "text", "value.x": "12"}, "12"),
        (int | str, REQUIRED, {"as.x": "number", "value.x": "12"}, 12),
        (Address, REQUIRED, {"value.x.city": "Lyon"}, Address(city="Lyon")),
        (Address | None, None, {}, None),
        (Address | None, None, {"value.x.city": "Lyon"}, Address(city="Lyon")),
        (Address, Address(city="Nice", floor=2), {"value.x.floor": "3"}, Address(city="Nice", floor=3)),
        (Login, Login(), {}, Login()),
        (Login, Field(default_factory=Login), {"value.x.user": "bob"}, Login(user="bob")),
        (Secret[int], REQUIRED, {"secret.x": "1234"}, Secret[int](1234)),
        (Tree, REQUIRED, {}, Tree()),
    ],
)
def test_it_is_read_as_meant(start, kind, default, typed, meant):
    assert start(kind, default, typed) == meant


@pytest.mark.parametrize(
    ("kind", "default", "typed", "cause"),
    [
        (int, 5, {"value.x": ""}, "bad x: give a whole number"),
        (float, REQUIRED, {"value.x": "1,5"}, "give a number, such as"),
        (float, REQUIRED, {"value.x": "1e999"}, "too large"),
        (str, REQUIRED, {}, "x is blank"),
        (bool, REQUIRED, {}, "choose one of yes, no"),
        (datetime, REQUIRED, {"value.x": "202701040930"}, "write it like 2027-01-04T09:30"),
        (list[datetime], REQUIRED, {"value.x": "[202701040930]"}, "write it like 2027-01-04T09:30"),
        (timedelta, REQUIRED, {"value.x": "30"}, "give a unit"),
        (list[Address], REQUIRED, {"value.x": '[{"city": "Lyon", "flor": 2}]'}, "did you mean 'floor'"),
        (list[Address | Login], REQUIRED, {"secret.x": '[{"usr": "bob"}]'}, "did you mean 'user'"),
        (list[int], REQUIRED, {"value.x": "[" * 50_000}, "nested too deeply" if sys.version_info < (3, 14) else "JSON"),
        (list[float], REQUIRED, {"value.x": "[NaN]"}, "JSON has no NaN"),
        (Secret[int], REQUIRED, {"secret.x": "hunter2"}, "bad x: give a whole number"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_it_is_refused_with_its_format(start, kind, default, typed, cause):
    assert cause in start(kind, default, typed)


def test_an_untyped_answer_is_never_guessed(app, client):
    @app.task
    def refund(amount: int):
        if current().input is None:
            return Await(fields=["approved"])
        return amount if current().input["approved"] else 0

    run = refund.enqueue(50)
    app.tick()
    form = form_of(client, f"/runs/{run.id}", "Send and continue")
    for word in ("False", "no"):
        assert "choose one of yes, no, number, text" in words(form.send({"value.approved": word}), 422)
    assert '"approved": false' in words(form.send({"as.approved": "no"}))
    assert app.tick()[0].result == 0


@pytest.mark.parametrize("has_the_code", [True, False])
def test_a_refusal_beside_a_secret_is_whole_and_asks_for_the_secret_again(app, make_app, clock, client, has_the_code):
    owner = app if has_the_code else make_app(clock=clock)

    @owner.task
    def deploy(replicas: Annotated[int, Field(le=5)], key: SecretStr | None = None):
        return key.get_secret_value() == "hunter2"

    owner.tick()
    refused = form_of(client, "/task?name=deploy", "Start").send({"value.replicas": "9", "secret.key": "hunter2"})
    limit = "less than or equal to 5" if has_the_code else "'maximum' rule of 5"
    assert f"{limit}. Secrets are not sent back to the page, so type them again" in words(refused, 422)
    assert "hunter2" not in refused.text
    again = form_of(client, refused, "Start")
    assert "key is blank" in words(again.send({"value.replicas": "5"}), 422)
    again.send({"value.replicas": "5", "secret.key": "hunter2"})
    assert [run.result for run in owner.tick()] == [True]


def test_a_tasks_page_has_its_docstring_pickers_and_the_options_of_a_run(app, client):
    @app.task
    def close(day: date, at: datetime = datetime(2027, 1, 4, 9, tzinfo=UTC), wait=None, **more):
        """Closes the books of one day."""

    assert "Closes the books of one day." in words(client.get("/task?name=close"))
    form = form_of(client, "/task?name=close", "Start")
    assert (form.labels["value.day"], form.labels["value.at"]) == ("date", "datetime-local")
    typed = {"value.day": "2027-01-03", "more": '{"n": 1}', "option.tags": "a, b", "option.queue": "books"}
    assert "give a unit" in words(form.send(typed, delay="30"), 422)
    form.send(typed, delay="30m")
    (run,) = app.runs()
    assert (run.args, run.tags, run.queue) == ({"day": "2027-01-03", "n": 1}, ["a", "b"], "books")
    assert run.due_at - run.enqueued_at == timedelta(minutes=30)
    assert "web enqueue" in words(client.get("/audit"))
