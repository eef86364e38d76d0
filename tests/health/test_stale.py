"""What health says of a job whose host is away, or whose success has yet to be counted."""

from tests.health.support import on_each_database, text_of
from tocsin.ops import reviews


@on_each_database
def test_a_success_that_waits_for_its_review_answers_its_own_occurrence_only(make, clock, monkeypatch):
    planner, worker = make(work=False, notify_on=[]), make(plan=False, notify_on=[])
    for each in (planner, worker):
        each.job("@hourly", name="sync")(lambda: None)
    planner.tick()
    clock.advance("70m")
    planner.tick()
    assert planner.health().overdue == ["sync"]
    monkeypatch.setattr(reviews, "review_succeeded", lambda *_, **__: 0)
    assert [run.state for run in worker.tick()] == ["succeeded"]
    assert (planner.health().overdue, planner.jobs(state="overdue")) == ([], [])
    clock.advance("1h")
    assert planner.health().overdue == ["sync"]


def test_skips_on_a_paused_host_are_not_blamed_on_slots_alone(make, clock):
    app = make(host="web")
    app.job("* * * * *", name="rotate", each_host=True)(lambda: None)
    app.tick()
    app.pause(host="web")
    clock.advance("5m")
    app.tick()
    assert "down or paused" in text_of(app, "job_skipping")
