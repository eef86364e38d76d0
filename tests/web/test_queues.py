"""Queues, tags, pauses and warnings in the API and on the pages."""

import pytest

from tests.web.shop import words

API = "/api/v1"


@pytest.fixture
def app(store, make_app, clock):
    app = make_app(clock=clock, host="web-1", queues="mail:2,*")
    app.task(name="mail", queue="mail")(lambda to="": to)
    app.task(name="divide")(lambda: 1 / 0)
    app.tick()
    return app


def test_a_new_run_takes_every_option(app, client, clock):
    def post(task, **body):
        response = client.post(f"{API}/runs", json={"task": task, **body})
        assert response.status_code == 201, response.text
        return response.json()["id"]

    once = post("divide", retry={"attempts": 1}, timeout="5s", queue="math", tags=["a", "b"])
    stale = post("mail", delay=60, expires="30s")
    [debounced] = {post("mail", args={"to": to}, key="k", debounce="1h", max_wait="1m") for to in ("ada", "bob")}
    clock.advance("1m")
    app.tick()
    run = client.get(f"{API}/runs/{once}").json()
    assert (run["state"], run["queue"], run["tags"]) == ("failed", "math", ["a", "b"])
    assert (app.get_run(stale).reason, app.get_run(debounced).result) == ("expired", "bob")
    for query, ids in [("queue=math", [once]), ("tag=b", [once]), ("tag=b&queue=mail", [])]:
        assert [run["id"] for run in client.get(f"{API}/runs?{query}").json()] == ids


@pytest.mark.parametrize(
    "bad",
    [{"queue": "a,b"}, {"tags": "a"}, {"retry": {"on": ["OSError"]}}, {"retry": 0}, {"timeout": 0}, {"max_wait": 1}],
)
def test_a_bad_option_stores_nothing(app, client, bad):
    assert client.post(f"{API}/runs", json={"task": "mail", **bad}).json()["code"] == "bad_input"
    assert app.runs() == []


@pytest.mark.parametrize(("kind", "name"), [("queue", "mail"), ("task", "mail"), ("host", "web-1")])
def test_pausing_holds_runs_and_is_a_warning(app, client, client_as, kind, name):
    for who in ("reader", "user-1"):
        assert client_as(who).post(f"{API}/pause", json={kind: name}).status_code == 403
    assert client.post(f"{API}/pause", json={kind: name, "all": True}).json()["code"] == "bad_input"
    assert client.post(f"{API}/pause", json={kind: name}).status_code == 204
    app.enqueue("mail")
    assert app.tick() == []
    status = client.get(f"{API}/status").json()
    [text] = status["warnings"]
    assert {"level": "warning", "code": f"{kind}_paused", "subject": name, "text": text} in status["findings"]
    described = client.get(f"{API}/openapi.json").json()["components"]["schemas"]
    assert {*described["Health"]["required"]} == status.keys()
    assert client.post(f"{API}/resume", json={kind: name}).status_code == 204
    assert len(app.tick()) == 1
    assert client.get(f"{API}/status").json()["warnings"] == []


def test_listings_show_and_filter_by_queue_and_tag(app, client):
    plain = app.enqueue("divide")
    assert "Queue" not in words(client.get("/runs")).partition("All so far")[2] + words(client.get(f"/runs/{plain.id}"))
    tagged = app.enqueue("mail", tags=["<b>&7"])
    listing = client.get("/runs")
    assert "divide default pending" in words(listing) and "<b>&7" in words(listing)
    assert "<b>&" not in listing.text and 'href="/runs?tag=%3Cb%3E%267"' in listing.text
    assert "Queue mail Tags <b>&7" in words(client.get(f"/runs/{tagged.id}"))
    for query in ({"tag": " <b>&7 ", "queue": ""}, {"queue": "mail"}):
        found = words(client.get("/runs", params=query))
        assert "mail mail pending" in found and "divide" not in found


def test_warnings_turn_the_overview_amber(store, make_app, client):
    with make_app(queues="mail:2,*") as live:
        client.app.state.scheduler = live
        assert "mail:2,*" in words(client.get("/instances"))
        assert 'class="verdict succeeded"' in client.get("/").text
        for number in range(7):
            live.pause(queue=f"q{number}")
        home = client.get("/")
        assert 'class="verdict warning">7 warnings' in home.text
        assert "the queue 'q0' is paused" in words(home) and "and 2 more" in words(home)


def test_the_overview_shows_a_findings_command_as_code(app, clock, client):
    app.pause(queue="<i>mail")
    app.add_job("late", "divide", "@hourly", succeed_within="1m")
    clock.advance("2h")
    home = client.get("/").text
    assert "<code>tocsin runs late</code>" in home and "<code>tocsin resume --queue &#39;&lt;i&gt;mail" in home
    assert "`" not in home and "<i>" not in home
