"""Hosts, starts and descriptions in the API and on the pages."""

from tocsin import Retry


def test_the_api_pauses_every_hosts_job_and_forgets_a_host(make_app, clock, store, client, client_as):
    other = make_app(clock=clock, host="web 1")
    other.job("@daily", name="rotate", each_host=True, description="Keeps <b>logs</b> short.")(lambda: None)
    other.tick()
    assert "<p>Keeps &lt;b&gt;logs&lt;/b&gt; short.</p>" in client.get("/job", params={"name": "rotate@web 1"}).text
    assert client.post("/api/v1/jobs/rotate/pause").json()["state"] == "paused"
    for who in "reader", "user-1":
        assert client_as(who).post("/api/v1/hosts/web 1/forget").status_code == 403
    assert client.post("/api/v1/hosts/web 2/forget").status_code == 404
    assert client.post("/api/v1/hosts/web 1/forget").json() == ["rotate@web 1"]


def test_a_runs_starts_are_shown_and_find_it_by_any_of_its_hosts(make_app, clock, store, client):
    for host in "one", "two":
        app = make_app(clock=clock, host=host)
        app.task(name="flaky", retry=Retry(attempts=2, delay="1h"))(lambda host=host: 1 / (host == "two"))
        run = app.enqueue("flaky", key="k")
        app.tick()
        clock.advance("1h")
    starts = client.get(f"/api/v1/runs/{run.id}").json()["starts"]
    assert [(each["host"].partition(":")[0], each["outcome"]) for each in starts] == [
        ("one", "failed"),
        ("two", "succeeded"),
    ]
    assert f">{starts[0]['host']}<" in client.get(f"/runs/{run.id}").text
    assert [len(app.runs(host=host)) for host in ("one", "two", "on")] == [1, 1, 0]
