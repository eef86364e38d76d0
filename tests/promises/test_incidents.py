"""What an operator can change while release 1.0 shares the store."""

import pytest

from tests.promises.test_finishing import PROGRAM, migrate
from tocsin import Conflict

ASKING = """
from tocsin import Await
app.task(name="ask")(lambda: Await(fields=["ok"]))
app.job("@yearly", name="declared")(lambda text="": text)
"""
REFUSED = [
    lambda app: app.update_job("declared", priority=1),
    lambda app: app.update_job("added", priority=1, until="1h"),
    lambda app: app.update_job("added", queue="mail"),
    lambda app: app.run_now("added", args={"text": "other"}),
    lambda app: app.pause("added", until="1h"),
    lambda app: app.pause_all(until="1h"),
]


@pytest.mark.parametrize("database", ["sqlite"])
def test_only_what_1_0_would_undo_waits_for_the_finish(old, empty_database, make_app):
    old.run("app.add_job('added', 'echo', '@yearly'); app.enqueue('ask'); app.tick()", PROGRAM + ASKING)
    app = make_app(empty_database)
    before = app.jobs(), app.runs(), app.audit()
    for call in REFUSED:
        with pytest.raises(Conflict, match="tocsin migrate --finish"):
            call(app)
    assert (app.jobs(), app.runs(), app.audit()) == before

    app.update_job("added", args={"text": "edited"})
    app.pause_all(reason="a drill")
    [asking] = app.runs(task="ask")
    app.provide(asking, {"ok": True}, question=asking.question)
    snippet = "app.run_now('added'); print([r.result for r in app.tick() if r.job]"
    snippet += ", app.add_job('j', 'echo', '@daily').reason)"
    assert old.run(snippet, PROGRAM + ASKING) == "['edited'] all jobs are paused: a drill\n"
    with pytest.raises(Conflict, match="another question"):  # though 1.0 asked it
        app.provide(asking, {"ok": True}, question=asking.question)

    migrate(empty_database, "--finish")
    for call in REFUSED:
        call(app)
