"""A run's log and progress over the API."""

import logging
from pathlib import Path

from tests.support import wait_for
from tocsin import current
from tocsin.actions import Shell


def test_a_reader_follows_a_commands_output_from_an_offset(app, client_as):
    reader = client_as("reader")
    command = Shell("echo one; while [ ! -e go ]; do sleep 0.02; done; echo two")
    with app:
        run = app.task(command, name="backup").enqueue()
        path = f"/api/v1/runs/{run.id}/logs"
        first = wait_for(lambda: (page := reader.get(path).json())["text"] and page)
        Path("go").touch()
        app.wait(run, 30)
    second = reader.get(path, params={"after": first["next"]}).json()
    assert [(page["text"], page["has_ended"]) for page in (first, second)] == [("one\n", False), ("two\n", True)]
    assert reader.get(path, params={"after": second["next"]}).json()["text"] == ""
    for query, cause in {"after=x": "bad after", "attempt=0": "bad attempt"}.items():
        assert cause in reader.get(f"{path}?{query}").json()["detail"]
    assert reader.get("/api/v1/runs/999/logs").status_code == 404


def test_only_an_operator_reads_what_a_handler_logged(app, client_as):
    @app.task(logs=True)
    def export():
        logging.getLogger("shop").info("a customer's address")
        current().progress(1, 2, "rows")

    path = f"/api/v1/runs/{export.enqueue().id}"
    app.tick()
    assert "a customer's address" in client_as("operator").get(f"{path}/logs").json()["text"]
    assert [client_as(who).get(f"{path}/logs").status_code for who in ("reader", "user-1", None)] == [403, 403, 401]
    assert client_as("reader").get(path).json()["progress"] == {"done": 1, "total": 2, "note": "rows"}
    assert "1 of 2: rows" in client_as("reader").get(path.removeprefix("/api/v1")).text
