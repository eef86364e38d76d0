from tocsin import Alert, Fail, Scheduler
from tocsin.testing import ManualClock

app = Scheduler("memory", clock=ManualClock(), notify=["page"])


@app.task
def page(alert: Alert) -> str:
    return f"{alert.text} (x{alert.count})"


@app.task
def backup() -> None:
    raise Fail("the disk is full")


backup.enqueue()
assert app.tick()[-1].result == "backup failed: the disk is full (x1)"

app.add_job("nightly", backup, "@daily", actor="deploy")
app.pause("nightly", actor="on-call")
assert [(entry.actor, entry.action) for entry in app.audit(job="nightly")] == [("on-call", "pause"), ("deploy", "add")]
