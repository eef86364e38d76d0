"""Scripts for `manage.py shell`, beside a real worker."""

from collections import Counter

from django.db import connection, transaction
from django.test import Client

from mill import tasks
from mill.models import Sack
from tocsin.django import app

KINDS = (tasks.fill, tasks.fill_async, tasks.fill_in_child)


def transactions(alias):
    heard = []
    app.on("job.added")(lambda event: event.job != "mill.count" and heard.append(event.job))
    with transaction.atomic(alias):
        kept = tasks.fill.enqueue("kept")
        app.add_job("kept", tasks.fill, "0 0 1 1 *", {"label": "yearly"})
        with transaction.atomic(alias):
            tasks.fill.enqueue("inner")
            app.add_job("inner", tasks.fill, "0 0 1 1 *", {"label": "yearly"})
            transaction.set_rollback(True, alias)
        assert (app.get_run(kept).state, heard) == ("pending", [])
    with transaction.atomic(alias):
        tasks.fill.enqueue("outer")
        app.pause("kept")
        transaction.set_rollback(True, alias)
    assert app.wait(kept, "60s").state == "succeeded"
    assert {run.args["label"] for run in app.runs(task="mill.fill")} == {"kept", "yearly"}
    assert (heard, {job.name: job.state for job in app.jobs()}) == (
        ["kept"],
        {"kept": "active", "mill.count": "active"},
    )
    app.remove_job("kept")


def load(count):
    """Requests enqueue while the worker is busy."""
    if connection.vendor == "sqlite":
        assert connection.cursor().execute("PRAGMA busy_timeout").fetchone() == (60_000,)
    before, client = Sack.objects.count(), Client(raise_request_exception=False, headers={"host": "localhost"})
    runs = [run for task in KINDS for run in app.enqueue_many(task, [{"label": task.name}] * count)]
    assert client.get("/order?label=failed&fail").status_code == 500
    answers = [client.get("/order?label=ordered") for _ in range(count // 4)]
    assert {answer.status_code for answer in answers} == {200}
    runs += [int(answer.content) for answer in answers]
    ends = Counter((run.state, *run.errors) for run in (app.wait(each, "600s") for each in runs))
    assert ends == {("succeeded",): len(runs)}, ends
    assert Sack.objects.count() == before + len(runs)
    assert app.wait(tasks.in_steps_async.enqueue(), "60s").result == before + len(runs)
    if connection.vendor != "sqlite":
        assert app.wait(tasks.through_a_broken_connection.enqueue(), "60s").state == "succeeded"
    assert "inside atomic()" in app.wait(tasks.save.enqueue(True), "60s").reason
    assert app.wait(tasks.add.enqueue(1, 2).id, "60s").result == 3
