"""Forms in Chromium, and a short tour of them on each database, by keyboard, on a phone and behind a proxy."""

import pytest
from playwright.sync_api import expect

from tests.faults.proxy import Proxy
from tests.web.browsing import press, refreshes_until, shows
from tests.web.shop import TOKEN, served
from tests.web.tls import behind_tls
from tocsin.web import create_app


def field(page, name, role="textbox"):
    return page.get_by_role(role, name=name).first


def test_a_double_click_acts_once(app, page, address):
    app.add_job("added", "reindex", "@daily")
    page.on("dialog", lambda question: question.accept())
    for path, button, notice in [
        ("/job?name=added", "Run now", "Queued."),
        ("/task?name=send_email", "Start", "Queued."),
        ("/job?name=added", "Remove", "Removed."),
    ]:
        page.goto(address + path)
        # A real double click may or may not send twice. This is the first request, whose answer a browser drops.
        send = "({form}) => { fetch(form.action, {method: 'POST', body: new URLSearchParams(new FormData(form))}) }"
        with page.expect_request(lambda sent: sent.method == "POST"):
            page.get_by_role("button", name=button, exact=True).evaluate(send)
        press(page, button)
        shows(page, notice)
    assert [entry.action for entry in app.audit(limit=4)] == ["remove", "enqueue", "run_now", "add"]


def test_fields_follow_what_is_typed_and_chosen(app, page, address):
    @app.task
    def mail(subject: str, body: str, urgent, cc: str | None = "boss@example.com", bcc: str | None = None): ...

    page.goto(f"{address}/task?name=mail")
    field(page, "Kind of body", "combobox").select_option("several lines")
    field(page, "body").press_sequentially("a\nb")
    field(page, "Kind of urgent", "combobox").select_option("no")
    field(page, "Kind of cc", "combobox").select_option("none")
    expect(field(page, "cc")).to_have_value("")
    field(page, "bcc").fill("ada@example.com")
    expect(field(page, "Kind of bcc", "combobox")).to_have_value("text")
    field(page, "subject").press_sequentially("Hi\n")
    shows(page, "Queued.")
    expected = {"subject": "Hi", "body": "a\nb", "urgent": False, "cc": None, "bcc": "ada@example.com"}
    assert app.runs(task="mail")[0].args == expected


def previews(page, text):
    page.clock.fast_forward(1000)
    shows(page, text)


def test_previews_follow_what_is_typed(page, address):
    page.goto(f"{address}/job/new?task=remind")
    press(page, "Every other Tuesday")
    previews(page, "Tue 19 Jan 2027, 09:00 UTC")
    field(page, "Time zone", "combobox").fill("Asia/Tokyo")
    previews(page, "Tue 19 Jan 2027, 09:00 JST")
    field(page, "Schedule").fill("61 * * * *")
    previews(page, "61 * * * *")
    page.goto(f"{address}/approvals")
    field(page, "Lasts").fill("30")
    previews(page, "give a unit")
    field(page, "Lasts").fill("30d")
    previews(page, "30d after approval, on Wed 03 Feb 2027")


class Mouse:
    def __init__(self, page):
        self.page = page

    def press(self, name, role="button"):
        press(self.page, name, role)

    def type(self, name, text):
        field(self.page, name).fill(text)

    def choose(self, name, text):
        field(self.page, name, "combobox").select_option(text)


class Keyboard(Mouse):
    def reach(self, control):
        control.wait_for()
        self.page.wait_for_load_state()
        handle = control.element_handle()
        for _ in range(80):
            if handle.evaluate("control => control.matches(':focus-visible')"):
                return
            self.page.keyboard.press("Tab")
        pytest.fail(f"Tab does not lead to {control}")

    def press(self, name, role="button"):
        self.reach(self.page.get_by_role(role, name=name, exact=True).first)
        self.page.keyboard.press("Enter")

    def type(self, name, text):
        self.reach(field(self.page, name))
        self.page.keyboard.press("Control+A")
        self.page.keyboard.insert_text(text)

    def choose(self, name, text):
        self.reach(field(self.page, name, "combobox"))
        self.page.keyboard.type(text)


def tour(app, hands, address):
    """From the list of jobs: create one, slow it down for a while, run it with other arguments, skip and pause it."""
    page = hands.page
    page.on("dialog", lambda question: question.accept())

    def sees(text):
        shows(page, text)
        assert not page.evaluate("document.documentElement.scrollWidth > innerWidth"), text

    page.goto(f"{address}/jobs")
    hands.press("New job", "link")
    hands.choose("Task", "remind")
    hands.press("Continue")
    hands.type("Name", "plants")
    hands.type("Schedule", "Mon..Fri 09:00")
    hands.type("note", "water them")
    hands.press("Create")
    sees("Created.")
    hands.press("Edit", "link")
    hands.type("Schedule", "every 1h")
    hands.type("For such as", "4h")
    hands.press("Save")
    sees("Overridden")
    hands.press("Skip next")
    sees("Skipped.")
    hands.press("Pause…", "link")
    hands.type("Reason", "on holiday")
    hands.press("Pause")
    sees("paused by web: on holiday")
    hands.press("Run with…", "link")
    hands.type("note", "just once")
    hands.press("Run now")
    sees("Queued.")
    assert [run.result for run in app.tick()] == ["just once"]
    assert [entry.action for entry in app.audit("plants")] == ["run_now", "pause", "skip", "update", "add"]


@pytest.mark.parametrize("database", ["postgres", "mysql"])
def test_the_tour_on_a_server(app, page, address):
    tour(app, Mouse(page), address)


def test_the_tour_by_keyboard_alone(app, page, address):
    tour(app, Keyboard(page), address)


def test_the_tour_on_a_phone_behind_a_tls_proxy(app, shop, browser, address, tmp_path):
    phone = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "ignore_https_errors": True}
    with behind_tls(address, tmp_path) as secure, browser.new_context(**phone) as context:
        page = context.new_page()
        page.goto(f"{secure}/runs/{shop.failed}")
        page.get_by_label("Token").fill(TOKEN)
        press(page, "Sign in")
        shows(page, "the gateway is down")
        assert [cookie["secure"] for cookie in context.cookies()] == [True]
        tour(app, Mouse(page), secure)
        assert page.url.startswith(secure)


@pytest.mark.parametrize("database", ["postgres"])
def test_a_form_and_a_page_outlast_an_unreachable_store(store, make_app, browser, monkeypatch):
    monkeypatch.setenv("TOCSIN_WEB_TOKEN", TOKEN)
    with Proxy(store, 5432) as proxy, browser.new_context() as context:
        app, page = make_app(proxy.url), context.new_page()
        app.task(lambda: None, name="work")
        page.clock.install()
        with served(create_app(app)) as address:
            page.goto(f"{address}/job/new?task=work&token={TOKEN}")
            field(page, "Schedule").fill("@daily")
            field(page, "Name").fill("kept")
            with proxy.cut():
                press(page, "Create")
                shows(page, "The store cannot be reached")
            press(page, "Try again")
            shows(page, "Created.")
            with proxy.cut():
                page.reload()
                shows(page, "Service Unavailable")
            refreshes_until(page, "At 00:00 every day")
        assert [job.name for job in app.jobs()] == ["kept"]
