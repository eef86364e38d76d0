"""A run's steps on its page, and the forms on them."""

import pytest

from tests.web.forms import form_of
from tests.web.shop import links, words
from tocsin import Retry, StepFailed, current, step


@pytest.fixture
def ran():
    return []


@pytest.fixture
def checkout(app, ran):
    @step
    def reserve() -> dict:
        ran.append("reserve")
        return {"hold": "<i>7"}

    @step(retry=Retry(attempts=2, delay=0))
    def charge(declined: bool) -> None:
        if declined and "release" not in ran:
            raise ConnectionError("declined")

    @step
    def release() -> None:
        ran.append("release")

    @app.task
    def checkout(declined: bool = False):
        reserve()
        try:
            charge(declined)
        except StepFailed:
            release()
            raise
        return [current().receive("packed", timeout="2d") for _ in range(2)]

    return checkout


def test_a_retry_from_a_step_says_what_is_kept_and_acts_once(app, client, client_as, checkout, ran):
    run = checkout.enqueue(declined=True)
    app.tick()
    page = client.get(f"/runs/{run.id}")
    assert 'reserve succeeded now , took 0ms Retry from here {"hold": "<i>7"}' in words(page) and "<i>" not in page.text
    assert "charge failed 2 attempts" in words(page) and "ConnectionError: declined" in words(page)
    assert "Retry from" not in words(client_as("reader").get(f"/runs/{run.id}"))
    assert "may have undone earlier steps" in words(form_of(client, page, "Retry").send(), 409)
    stale, form = (form_of(client, page, "Retry from here") for _ in range(2))
    form.action = form.action.replace("/steps/1/", "/steps/2/")
    question = form.send()
    assert "from charge? Kept, and not run again: reserve. Discarded: charge (failed), release." in words(question)
    assert app.get_run(run).state == "failed"
    assert "Queued again" in words(form_of(client, question, "Retry from this step").send())
    app.tick()
    app.cancel(run)
    assert "has been retried since" in words(stale.send(), 409)
    assert ran == ["reserve", "release"]


def test_a_message_from_the_page_answers_only_the_wait_that_was_seen(app, clock, client, checkout):
    first = checkout.enqueue()
    app.tick()
    clock.advance("1m")
    second = checkout.enqueue()
    app.tick()
    assert f"Run #{first.id} has waited longer" in words(client.get(f"/runs/{second.id}"))
    app.cancel(second)
    assert "Waits for a message on packed times out in 1d 23h" in words(client.get(f"/runs/{first.id}"))
    ada, bob, late = (form_of(client, f"/runs/{first.id}", "Send the message") for _ in range(3))
    assert "choose one of" in words(ada.send(), 422)
    assert "Message sent" in words(ada.send({"as.message": "no"}))
    assert "was not sent" in words(bob.send({"as.message": "yes"}), 409)
    app.tick()
    assert "was not sent" in words(late.send({"as.message": "yes"}), 409)
    form_of(client, f"/runs/{first.id}", "Send the message").send({"as.message": "number", "value.message": "3"})
    app.tick()
    assert app.get_run(first).result == [False, 3]


def test_many_steps_are_shown_a_page_at_a_time(app, client):
    square = step(name="square")(lambda number: number**2)
    child = app.task(lambda: 1, name="child")

    @app.task
    def long():
        current().gather([child.call()])
        [square(number) for number in range(60)]
        current().sleep("3d")

    run = long.enqueue()
    app.tick()
    latest = client.get(f"/runs/{run.id}")
    assert "13 to 62 of 62" in words(latest) and "Waits for the end of a sleep" in words(latest)
    earlier = words(client.get(*links(latest, "Earlier steps")))
    assert "1 to 12 of 62" in earlier and "square (call 11) succeeded" in earlier and f"0ms #{run.id + 1}" in earlier
