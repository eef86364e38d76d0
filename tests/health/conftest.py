import re
import threading
from functools import cache

import pytest
from starlette.testclient import TestClient

from tests.cli.conftest import tocsin  # noqa: F401 - a fixture
from tests.web.test_monitoring import scrape
from tocsin.web import create_app


@pytest.fixture
def database():
    """The rule is the same on every database. Where the reads differ, a test names all three."""
    return "sqlite"


@pytest.fixture
def make(store, make_app, clock):
    """Makes schedulers whose alerts all go to `make.alerts`, and whose lease outlasts any step of the clock."""

    def make(**settings):
        app = make_app(
            **{"clock": clock, "lease": "1d", "grace": "0s", "notify": "page", "notify_on": "all"} | settings
        )
        app.task(lambda alert: make.alerts.append(alert), name="page")
        return app

    make.alerts = []
    make.events = lambda: [alert.event for alert in make.alerts]
    return make


@pytest.fixture
def gate(make_app):
    """An event for handlers to hang on, which is set before the schedulers stop."""
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture
def operator():
    @cache
    def client_of(app):
        return TestClient(create_app(app, auth=lambda request: "operator"), headers={"Sec-Fetch-Site": "same-origin"})

    return client_of


@pytest.fixture
def shown(operator):
    """The codes that health gives, once the API, the metrics and the overview are seen to agree with it."""

    def check(app):
        health, client = app.health(), operator(app)
        codes = {finding.code for finding in (*health.problems, *health.warnings)}
        assert {finding["code"] for finding in client.get("/api/v1/status").json()["findings"]} == codes
        metrics = scrape(client)
        for level, findings in (("problems", health.problems), ("warnings", health.warnings)):
            counted = {name.split()[1] for name, value in metrics.items() if value and name.startswith(level)}
            assert counted == {finding.code for finding in findings}
        assert metrics["healthy"] == health.ok
        colour = "failed" if health.problems else "warning" if health.warnings else "succeeded"
        assert re.search(r'class="verdict (\w+)', client.get("/").text)[1] == colour
        return codes

    return check
