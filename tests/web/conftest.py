import pytest
from fastapi import FastAPI
from playwright.sync_api import expect, sync_playwright
from starlette.testclient import TestClient

from tests.services import program
from tests.web.shop import LIMITS, TOKEN, open_shop, served
from tocsin.web import create_app


@pytest.fixture
def database():
    """Most of the web layer is the same on every database. What is not says so with `on_each_database`."""
    return "sqlite"


@pytest.fixture
def shop(app, clock):
    return open_shop(app, clock)


@pytest.fixture
def web(app, monkeypatch):
    """The application, with a token, and an `auth` that believes the header X-As."""
    monkeypatch.setenv("TOCSIN_WEB_TOKEN", TOKEN)

    def auth(request):
        who = request.headers.get("x-as")
        request.state.actor = request.headers.get("x-name")
        return app.caller(who, limits=LIMITS, context={"chat": 7}) if who and who.startswith("user-") else who

    return create_app(app, auth=auth)


@pytest.fixture
def client_as(web):
    """A client that is "operator", "reader", a principal such as "user-1", or `None`, on one of the pages."""

    def make(who):
        headers = {"Sec-Fetch-Site": "same-origin"} | ({"X-As": who} if who else {})
        return TestClient(web, headers=headers, follow_redirects=False)

    return make


@pytest.fixture
def client(client_as):
    return client_as("operator")


@pytest.fixture(scope="module")
def browser():
    path = program("chromium", "chromium-browser", "google-chrome")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--no-proxy-server"])


@pytest.fixture
def prefix():
    return "/ops/tocsin"


@pytest.fixture
def address(shop, web, prefix):
    host = FastAPI()
    host.mount(prefix, web)
    with served(host if prefix else web) as origin:
        yield origin + prefix


@pytest.fixture
def page(browser, address):
    """Signed in by the link. The test fails on a script's error, a blocked resource or a request to another place."""
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.clock.install()
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda sent: sent.url.startswith(address) or faults.append(sent.url))
        page.goto(f"{address}/?token={TOKEN}")
        yield page
    assert faults == []
