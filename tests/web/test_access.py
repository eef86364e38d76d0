"""Closed by default: who may see and change what."""

import re

import pytest
from fastapi import FastAPI, HTTPException
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from starlette.testclient import TestClient

from tests.web.shop import TOKEN, pages_of
from tocsin import BadInput
from tocsin.web import create_app


def api_routes(client, shop):
    """Every operation in the OpenAPI document, so that a new one is checked too."""
    return [
        (method.upper(), path.format(name="charge", host="web-1", run_id=shop.failed))
        for path, methods in client.get("/api/v1/openapi.json").json()["paths"].items()
        for method in methods
    ]


def forms(client, shop):
    """Where the forms of the pages post to."""
    found = set()
    for page in [*pages_of(shop), "/jobs?group=billing"]:
        found.update(re.findall(r'method="post" action="([^"]+)"', client.get(page).text))
    assert len(found) >= 11
    return sorted(found)


def everything(app):
    return app.jobs(), app.runs(), app.audit()


def test_without_a_token_only_healthz_answers(shop, client, client_as):
    others = [*pages_of(shop), "/metrics", "/api/v1/openapi.json", "/static/dashboard.js", "/no-such-page"]
    routes = api_routes(client, shop) + [("GET", path) for path in others]
    routes += [("POST", path) for path in [*forms(client, shop), "/mcp"]]
    stranger = client_as(None)
    for method, path in routes:
        response = stranger.request(method, path)
        assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer"), path
        assert "charge" not in re.sub(r'\?to=[^"]*', "", response.text)  # where the stranger asked to go
    assert stranger.get("/healthz").json() == {"ok": True}


def test_the_token_as_a_bearer_opens_every_route(shop, web):
    client = TestClient(web, headers={"Authorization": f"bearer {TOKEN}"})
    for path in [*pages_of(shop), "/metrics", "/api/v1/jobs", "/static/dashboard.js"]:
        assert client.get(path).status_code == 200, path
    assert client.post("/job/pause?name=charge").status_code == 200


def test_a_wrong_token_opens_nothing(client_as):
    stranger = client_as(None)
    for wrong in ["", TOKEN[:-1], TOKEN + "x", TOKEN.upper(), "é"]:
        assert stranger.get("/", headers={"Authorization": f"Bearer {wrong}".encode()}).status_code == 401
        assert stranger.get("/", params={"token": wrong}).status_code == 401
        assert stranger.post("/sign-in", data={"token": wrong}).status_code == 401
    assert not stranger.cookies


def test_the_link_trades_its_token_for_a_cookie_that_is_not_the_token(client_as):
    browser = client_as(None)
    response = browser.get(f"/jobs?state=paused&token={TOKEN}")
    assert (response.status_code, response.headers["location"]) == (303, "/jobs?state=paused")
    cookie = response.headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and TOKEN not in cookie
    assert browser.get("/jobs").status_code == 200
    as_bearer = {"Authorization": f"Bearer {browser.cookies['tocsin']}"}
    assert client_as(None).get("/", headers=as_bearer).status_code == 401
    browser.post("/sign-out")
    assert browser.get("/jobs").status_code == 401


def test_the_link_reaches_no_trace(web, monkeypatch):
    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr("opentelemetry.trace._TRACER_PROVIDER", provider)  # the public setter works only once
    TestClient(web).get(f"/?token={TOKEN}")
    traced = [span.to_json() for span in spans.get_finished_spans()]
    assert traced and TOKEN not in "".join(traced)


def test_the_link_leads_to_no_other_site(client_as):
    response = client_as(None).get(f"http://testserver//elsewhere.example/?token={TOKEN}")
    assert response.headers["location"] == "/elsewhere.example/"


def test_a_reader_sees_everything_and_changes_nothing(app, shop, client, client_as):
    reader, before = client_as("reader"), everything(app)
    for page in pages_of(shop):
        response = reader.get(page)
        assert response.status_code == 200 and 'method="post"' not in response.text, page
    for method, path in api_routes(client, shop) + [("POST", path) for path in [*forms(client, shop), "/mcp"]]:
        assert reader.request(method, path).status_code == (200 if method == "GET" else 403), path
    assert everything(app) == before


def test_a_caller_reaches_no_page_and_no_operators_verb(app, shop, client, client_as):
    caller, before = client_as("user-1"), everything(app)
    own = {"/api/v1/jobs", "/api/v1/runs", "/api/v1/tasks", "/api/v1/status"}
    routes = api_routes(client, shop) + [("GET", path) for path in [*pages_of(shop), "/metrics"]]
    for method, path in routes + [("POST", path) for path in forms(client, shop)]:
        response = caller.request(method, path)
        if method == "PATCH" or path == "/api/v1/jobs/preview":  # its own verbs, which want a body
            assert response.status_code == 422
        elif path not in own or (method, path) == ("POST", "/api/v1/runs"):
            assert response.status_code in (403, 404), (method, path)
        assert "gateway" not in response.text and "reindex" not in response.text
    assert everything(app) == before


@pytest.mark.parametrize(
    "headers",
    [
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},  # another port of this host
        {"Origin": "http://elsewhere.example"},
        {"Origin": "null"},
    ],
)
def test_another_sites_request_changes_nothing(app, shop, web, client, headers):
    browser, before = TestClient(web), everything(app)
    browser.get(f"/?token={TOKEN}")
    changes = [route for route in api_routes(client, shop) if route[0] != "GET"]
    for method, path in changes + [("POST", path) for path in [*forms(client, shop), "/sign-in", "/sign-out"]]:
        assert browser.request(method, path, headers=headers).status_code == 403, path
    assert everything(app) == before


def test_a_form_must_name_its_origin_and_a_program_need_not(shop, web):
    client = TestClient(web, headers={"X-As": "operator"})
    assert client.post("/job/pause?name=charge").status_code == 403
    assert client.post("/job/pause?name=charge", headers={"Origin": "http://testserver"}).status_code == 200
    assert client.post("/api/v1/jobs/charge/resume").status_code == 200


def test_changes_are_audited_with_who_made_them(app, shop, client):
    client.post("/job/pause?name=charge")
    client.post("/api/v1/jobs/charge/resume")
    client.post("/job/run?name=charge", headers={"X-Name": "ada"})
    assert [entry.actor for entry in app.audit("charge")] == ["ada", "api", "web"]


def test_with_no_token_and_no_auth_one_is_made_and_printed(app, capsys):
    client = TestClient(create_app(app))
    assert client.get("/").status_code == 401
    assert client.get(re.search(r"/\?token=\S{32}", capsys.readouterr().err)[0]).status_code == 200


def test_with_auth_alone_there_is_no_token(app, capsys):
    async def auth(request):
        if "x-in" not in request.headers:
            raise HTTPException(307, headers={"Location": "/login"})
        return "reader"

    client = TestClient(create_app(app, auth=auth), follow_redirects=False)
    assert client.get("/?token=", headers={"Authorization": "Bearer "}).headers["location"] == "/login"
    assert client.get("/", headers={"X-In": "1"}).status_code == 200
    assert capsys.readouterr().err == ""


def test_an_answer_that_auth_may_not_give_opens_nothing(app):
    with pytest.raises(TypeError, match="auth returned True"):
        TestClient(create_app(app, auth=lambda request: True)).get("/")
    with pytest.raises(BadInput, match="bad auth 'operator'"):
        create_app(app, auth="operator")


def test_under_a_prefix_every_link_and_the_cookie_stay_within_it(shop, web):
    host = FastAPI()
    host.mount("/ops/jobs", web)
    client = TestClient(host)
    assert client.get("/ops/jobs/healthz").status_code == 200
    assert client.get("/ops/jobs/api/v1/jobs").status_code == 401
    assert "Path=/ops/jobs;" in client.get(f"/ops/jobs/?token={TOKEN}").history[0].headers["set-cookie"]
    for page in pages_of(shop):
        links = re.findall(r'(?:href|src|action)="([^"#]+)"', client.get(f"/ops/jobs{page}").text)
        assert links and all(link.startswith("/ops/jobs/") for link in links)
    assert client.get("/ops/jobs/api/v1/jobs?limit=1").links["next"]["url"].startswith("/ops/jobs/api/v1/jobs?")
    assert client.get("/ops/jobs/api/v1/openapi.json").json()["servers"] == [{"url": "/ops/jobs"}]
