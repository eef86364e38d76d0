from tocsin import Scheduler, current

app = Scheduler(tz="Europe/Paris")


@app.job("30 2 * * *")
def reconcile() -> str:
    return f"{current().scheduled_for:%d %b %H:%M}"

from tocsin.testing import context

with context(scheduled_for="2027-01-05T02:30", tz="Europe/Paris") as run:
    assert reconcile() == "05 Jan 02:30"
    current().save({"page": 2})
assert run.checkpoint == {"page": 2}

from tocsin.testing import simulate

runs = simulate(app, "3d", start="2027-03-27")  # the clocks go forward on the 28th
assert [run.result for run in runs] == ["27 Mar 02:30", "28 Mar 03:00", "29 Mar 02:30"]

from tocsin.testing import sandbox

with sandbox(app, start="2027-01-04") as clock:
    app.tick()
    clock.advance("3d")  # three days of downtime
    assert [run.result for run in app.tick()] == ["06 Jan 02:30"]
    assert app.runs(state="skipped")[0].missed == 2

@app.task
def digest(customer: int) -> str:
    return f"{customer}: {current().scheduled_for:%a %H:%M %Z}"


with sandbox(app, start="2027-01-01"):
    app.add_job("digest-7", digest, "0 9 * * MON", {"customer": 7}, tz="Asia/Tokyo")
    assert [run.result for run in simulate(app, "2w", jobs=["digest-7"])] == ["7: Mon 09:00 JST"] * 2

from sqlalchemy import create_engine

engine = create_engine("sqlite:///test.db")
with sandbox(app, store=engine):
    with engine.begin() as conn:
        digest.options(connection=conn).enqueue(7)
    assert [run.task for run in app.tick()] == ["digest"]

from tocsin import Retry
from tocsin.testing import ManualClock

clock = ManualClock("2027-01-04T00:00:00Z")
worker = Scheduler("memory", clock=clock)


@worker.task(retry=Retry(attempts=2, delay="10m"))
def flaky() -> int:
    if current().attempt == 1:
        raise ConnectionError("try later")
    return 42


flaky.enqueue()
assert worker.tick()[0].state == "pending"
clock.advance("10m")
assert worker.tick()[0].result == 42
