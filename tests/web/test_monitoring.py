"""`/metrics` and `/healthz`."""

import threading

from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import text
from starlette.testclient import TestClient

from tests.support import free_port, wait_for
from tests.web.shop import LIMITS, on_each_database, words
from tocsin import Retry
from tocsin.web import create_app


def scrape(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    return {
        " ".join([sample.name.removeprefix("tocsin_"), *(value for _, value in sorted(sample.labels.items()))]): (
            sample.value
        )
        for sample in samples
    }


@on_each_database
def test_metrics_tell_of_outcomes_times_backlog_and_jobs(app, clock, shop, client):
    app.task(lambda: clock.advance("2m") and None, name="slow").enqueue()
    assert scrape(client).items() >= {"recent_runs failed charge": 1, "recent_runs succeeded warm": 2}.items()
    clock.advance("10m")
    assert scrape(client).items() >= {"backlog_runs": 1, "backlog_age_seconds": 600}.items()
    app.tick()  # made before the window opened, and finished within it
    expected = {
        "recent_runs succeeded slow": 1,
        "recent_runs failed charge": 0,
        "recent_lateness_seconds max slow": 600,
        "recent_duration_seconds mean slow": 120,
        "backlog_runs": 0,
        "runs_awaiting_input": 1,
        "jobs active": 2,
        "jobs pending_approval": 1,
        "jobs_failing": 1,
        "jobs_overdue": 0,
        "instances": 0,
        "healthy": 0,
    }
    found = scrape(client)
    assert {name: found[name] for name in expected} == expected
    clock.advance("1h")
    assert scrape(client)["jobs_overdue"] == 1


def test_a_retried_run_does_not_count_as_punctual(app, clock, client):
    results = [0, 1, 1]
    flaky = app.task(lambda: 1 / results.pop(0), name="flaky", retry=Retry(2, delay="10s"))
    for _ in range(2):
        flaky.enqueue()
        clock.advance("1m")
        app.tick()
    expected = {"recent_runs succeeded flaky": 2, "recent_lateness_seconds mean flaky": 60}
    assert scrape(client).items() >= expected.items()


def test_a_long_history_cuts_off_only_what_was_listed_before_the_window(app, clock, client, monkeypatch):
    monkeypatch.setattr("tocsin.ops.overview.COUNTED_RUNS", 3)
    monkeypatch.setattr("tocsin.store.overview.LOOKED_BACK", 3)
    app.task(lambda: 1 / 0, name="fails", retry=1).enqueue()
    works = app.task(lambda: None, name="works")
    for pause in ["10m", *["1s"] * 5]:
        works.enqueue()
        clock.advance(pause)
    app.tick()
    assert scrape(client).items() >= {"recent_runs succeeded works": 5, "recent_runs failed fails": 1}.items()
    assert "Succeeded 3 last 3 runs Failed 1" in words(client.get("/"))


def test_labels_are_bounded(app, client):
    for number in range(130):
        app.task(lambda: None, name=f'task "{number:03}"\\').enqueue()
    app.tick()
    found = scrape(client)
    assert sum(name.startswith("recent_runs succeeded") for name in found) == 101
    assert (found["recent_runs succeeded (other)"], found['recent_runs succeeded task "000"\\']) == (30, 1)


def test_with_the_store_away_everything_says_so_and_tells_no_secret(make_app):
    port = free_port()
    app = make_app(f"postgresql://tocsin:hunter2@127.0.0.1:{port}/jobs")
    roles = {"reader": "reader", "tenant": app.caller("user-1", limits=LIMITS)}
    client = TestClient(create_app(app, auth=lambda request: roles.get(request.headers.get("x-as"))))
    assert "failed" in words(page := client.get("/", headers={"X-As": "reader"}), 503) and "hunter2" not in page.text
    assert client.get("/metrics", headers={"X-As": "reader"}).json()["code"] == "store_unreachable"
    for response in client.get("/healthz"), client.get("/api/v1/jobs", headers={"X-As": "tenant"}):
        assert response.status_code == 503 and str(port) not in response.text


def test_healthz_fails_while_this_processs_engine_cannot_work(make_app, store, engine):
    app = make_app(lease="2s")
    client = TestClient(create_app(app, auth=lambda request: None))

    def rename(old, new):
        with engine.begin() as conn:
            conn.execute(text(f"ALTER TABLE {old} RENAME TO {new}"))

    with app:
        assert client.head("/healthz").status_code == 200
        rename("tocsin_jobs", "away")
        wait_for(lambda: "instance is in trouble" in client.get("/healthz").text)
        rename("away", "tocsin_jobs")
        wait_for(lambda: client.get("/healthz").status_code == 200)


def test_healthz_fails_while_this_processs_engine_is_stuck(make_app, store, monkeypatch):
    app, released = make_app(), threading.Event()
    client = TestClient(create_app(app, auth=lambda request: None))
    monkeypatch.setattr("tocsin.engine.planner.Planner.step", lambda _: released.wait(60) and 60)
    with app:
        assert client.get("/healthz").status_code == 200
        with monkeypatch.context() as impatient:
            impatient.setattr("tocsin.engine.service.STUCK_SECONDS", 0.2)
            wait_for(lambda: any("planner has been stuck" in problem for problem in app.health().problems))
            assert client.get("/healthz").status_code == 503
            released.set()
            wait_for(lambda: client.get("/healthz").status_code == 200)
