"""Searching runs, jobs and the audit trail, and changing all that a search finds."""

import re

import pytest

from tests.web.shop import agreed, links, on_each_database, words
from tocsin.ops import job_search
from tocsin.store import audit, search


def listed(page):
    assert page.status_code == 200
    return [int(number) for number in re.findall(r">#(\d+)<", page.text)]


@pytest.fixture
def app(store, make_app, clock):
    app = make_app(clock=clock, host="web-1")
    app.task(lambda: 1 / 0, name="charge", retry=1)
    app.task(lambda: None, name="mail")
    return app


@on_each_database
def test_runs_are_found_by_each_filter(app, clock, client):
    app.add_job("Clôture Été", "mail", "@yearly")
    old = app.run_now("Clôture Été").id
    app.tick()
    clock.advance("1d")
    failed = app.enqueue("charge", tags=["order:7"], key="k-7", queue="bank").id
    app.tick()
    waiting = app.enqueue("mail").id
    for query, ids in {
        "": [waiting, failed, old],
        "search=+ÉTÉ+": [old],
        "search=zerodiv": [failed],
        "job=clôt": [old],
        "task=HARG": [failed],
        "since=12h": [waiting, failed],
        "until=2027-01-04 12:00": [old],
        "tag=order:7&key=k-7&queue=bank&host=web-1&state=failed": [failed],
        "host=web-1&queue=default": [old],
        "search=mail&state=succeeded": [old],
        "tag=order": [],
    }.items():
        assert listed(client.get(f"/runs?{query}", follow_redirects=True)) == ids, query
    assert "must be given whole" in words(client.get("/runs?tag=order"))


@pytest.mark.parametrize("time", ["yesterday", "30"])
def test_a_time_that_cannot_be_read_is_named_and_the_search_is_kept(client, time):
    page = client.get(f"/runs?since={time}&search=bank")
    assert f"bad since '{time}'" in words(page, 422) and 'value="bank"' in page.text


def test_filters_keep_one_another(app, client):
    app.add_job("nightly", "mail", "@daily", group="post")
    app.enqueue("charge", tags=["a"], queue="bank")
    runs = client.get("/runs?search=char&state=pending")
    for link in [*links(runs, ">a<"), *links(runs, ">bank<"), *links(runs, ">charge<")]:
        assert "state=pending&search=char&" in link
    assert links(runs, ">Failed<") == ["/runs?search=char&state=failed"]
    narrowed = client.get("/runs?task=charge&tag=a")
    assert 'name="task" value="charge"' in narrowed.text and links(narrowed, "× task") == ["/runs?tag=a"]
    assert {*links(client.get("/jobs?search=night"), ">post")} == {"/jobs?search=night&group=post"}


@on_each_database
def test_a_search_reads_a_part_at_a_time_and_misses_nothing(app, clock, client, monkeypatch):
    monkeypatch.setattr(search, "SCANNED", 4)
    monkeypatch.setattr(audit, "SCANNED", 4)
    rare = []
    for number in range(14):
        name = "charge" if number in (0, 5, 6) else "mail"
        run = app.enqueue(name, delay="1h" if number == 5 else None)
        app.pause(queue=f"{name}-{number}")
        rare += [run.id] * (name == "charge")
        app.tick()
        clock.advance(number % 2)  # some are listed at the same instant
    for path, item, expected in [("/runs", r">#(\d+)<", rare[::-1]), ("/audit", r">queue charge-(\d+)<", [6, 5, 0])]:
        pages = [client.get(f"{path}?search=charge")]
        assert "matches so far" in words(pages[0])
        while further := links(pages[-1], "Search further back"):
            pages.append(client.get(*further))
        assert [int(found) for page in pages for found in re.findall(item, page.text)] == expected


@on_each_database
def test_the_counts_of_jobs_follow_the_filters_and_no_group_is_missing(app, clock, client, monkeypatch):
    monkeypatch.setattr(job_search, "NAMED", 5)
    app.add_jobs({"name": f"job-{n:02}", "task": "mail", "schedule": "@daily", "group": f"g{n:02}"} for n in range(55))
    app.add_job("Clôture Été", "charge", "@hourly", group="Comptabilité")
    app.run_now("Clôture Été")
    app.tick()
    app.pause("job-41")
    for query, chips in {
        "search=été": "All 1 Failing 1 Active 1 Groups Comptabilité 1 Job",
        "search=COMPTA": "All 1 Failing 1 Active 1 Groups Comptabilité 1 Job",
        "search=job-4&state=paused": "All 10 Active 9 Paused 1 Groups g41 1 Job",
        "search=nothing": "All 0 No job matches",
        "group=g54": "All 1 Active 1 Groups g54 1 Comptabilité 1",
        "state=failing": "Paused 1 Groups Comptabilité 1 Job",
    }.items():
        assert chips in words(client.get(f"/jobs?{query}")), query
    first = client.get(*links(client.get("/jobs"), "More…"))
    second = client.get(*links(first, "Next page"))
    assert len({*links(first, "group="), *links(second, "group=")}) == 56
    clock.advance("66m")
    assert "All 1 Failing 1 Overdue 1 Active 1" in words(client.get("/jobs?search=été"))


def test_an_overdue_job_says_so_and_a_removed_one_is_no_longer_failing(app, clock, client):
    app.add_job("late", "mail", "@hourly")
    app.add_job("broken", "charge", "@daily")
    app.run_now("broken")
    app.tick()
    clock.advance("66m")
    assert "late overdue" in words(client.get("/jobs")) and "late overdue" in words(client.get("/job?name=late"))
    assert "failing broken" in words(client.get("/"))
    app.remove_job("broken")
    app.pause(task="mail")
    assert "broken" not in words(client.get("/")) and "late active" in words(client.get("/jobs"))


def test_the_audit_trail_is_searched_by_any_part(app, client):
    app.add_job("Clôture Été", "mail", "@daily")
    app.pause(queue="bulk", actor="Ada", reason="the relay is down")
    for query, has, lacks in [
        ("job=été", "Clôture", "bulk"),
        ("search=ada", "bulk", "Clôture"),
        ("search=RELAY", "bulk", "Clôture"),
        ("search=nothing", "No entry matches", "Nobody"),
        ("job=Clôture Été&search=pause", "No entry matches", "bulk"),
    ]:
        page = words(client.get(f"/audit?{query}", follow_redirects=True))
        assert has in page and lacks not in page, query


def test_all_that_match_are_counted_and_retried_only_once_that_is_agreed(app, clock, client, client_as):
    app.enqueue("charge")
    app.tick()
    clock.advance("1d")
    app.enqueue_many("charge", [{}] * 60)
    app.cancel(app.enqueue("charge"))
    app.tick()
    path = "/matching-runs/retry?task=charge&since=1h"
    question = client.post(path)
    assert "Retry 61 runs? 60 failed, 1 cancelled" in words(question) and not app.runs(state="pending")
    clock.advance("2h")  # "1h" still means what it did
    app.enqueue("charge")
    app.tick()
    assert client_as("reader").post(path, data=agreed(question)).status_code == 403
    [landing] = {client.post(path, data=agreed(question)).headers["location"] for _ in range(2)}
    assert "Queued again" in words(client.get(landing))
    assert [len(app.runs(state=state)) for state in ("pending", "failed")] == [61, 2]
    assert [entry.action for entry in app.audit()] == ["retry_many", "cancel"]
    assert "no run that matches is left" in words(client.post("/matching-runs/retry?task=mail"), 409)
    assert "choose a state" in words(client.post("/matching-runs/cancel"), 422)


def test_cancelling_all_that_match_spares_the_planned_runs_that_the_list_leaves_out(app, client):
    app.add_job("nightly", "mail", "@daily")
    app.enqueue("mail")
    path = "/matching-runs/cancel?task=mail"
    client.post(path, data=agreed(client.post(path)))
    assert [(run.job, run.state) for run in app.runs()] == [("nightly", "pending"), (None, "cancelled")]


def test_a_selection_passes_over_what_cannot_take_the_change(app, client, client_as):
    failed = [app.enqueue("charge", key=key).id for key in "abc"]
    app.tick()
    holder = app.enqueue("charge", key="b").id
    path = "/selected-runs/retry?task=charge"
    question = client.post(path, data={"run": [*failed[:2], holder, 999]})
    assert "Retry 2 runs?" in words(question) and "The other 2 cannot" in words(question)
    assert "Done for some" in words(client.post(path, data=agreed(question), follow_redirects=True))
    assert [app.get_run(each).state for each in failed] == ["pending", "failed", "failed"]
    assert "tick the runs" in words(client.post(path), 409)
    assert "checkbox" not in client_as("reader").get("/runs").text


def test_a_search_for_a_tag_leads_to_its_runs(app, client):
    run = app.task(lambda: None, name="invoice").options(tags=["customer:1"]).enqueue()
    page = client.get("/runs?search=customer:1&task=invoice").text
    address = re.search(r'href="([^"]*)">Look for it as a tag', page)[1].replace("&amp;", "&")
    assert "task=invoice" in address and f"#{run.id}<" in client.get(address).text
