from tocsin import Every, Once, Scheduler, Tasks, current
from tocsin.testing import ManualClock

clock = ManualClock("2027-01-04T00:00:00Z")  # so that this page runs without waiting
app = Scheduler("memory", clock=clock)


@app.job("0 2 * * *", tz="Europe/Paris")
def reconcile() -> str:
    return f"settled until {current().scheduled_for:%a %H:%M}"


assert app.tick() == []
clock.advance("1h")
assert app.tick()[0].result == "settled until Mon 02:00"

@app.task
def report(customer: int) -> None: ...


app.declare("house_report", report, "@monthly", {"customer": 1})
app.add_job("report_42", report, Every("6h"), {"customer": 42}, group="reports")
app.add_job("trial_ends_42", "report", Once("2027-02-01T09:00"), {"customer": 42})
app.remove_job("trial_ends_42")

billing = Tasks("billing")


@billing.job("@weekly")
def cleanup() -> None: ...


app.include(billing)
assert [job.name for job in app.jobs(group="billing")] == ["billing.cleanup"]

clock.advance("3d")
app.tick()
(stretch,) = app.runs(job="reconcile", state="skipped")
assert (stretch.reason, stretch.missed) == ("missed", 2)

filled = app.backfill("reconcile", "2027-01-03", "2027-01-08")
assert [run.scheduled_for.day for run in filled] == [3, 5, 6]
app.tick()
assert app.stats("reconcile").runs == 5
