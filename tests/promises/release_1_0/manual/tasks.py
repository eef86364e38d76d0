from tocsin import Retry, Scheduler
from tocsin.testing import ManualClock

clock = ManualClock("2027-01-04T00:00:00Z")  # so that this page runs without waiting
app = Scheduler("memory", clock=clock)


@app.task(retry=Retry(attempts=5), timeout="30s")
def send_email(to: str, subject: str = "Hello") -> str:
    return f"{subject}, {to}"


run = send_email.enqueue(to="ada@example.com")
app.tick()
assert app.get_run(run.id).result == "Hello, ada@example.com"

reminder = send_email.options(delay="1h", key="remind-ada")
first = reminder.enqueue("ada@example.com", "Reminder")
assert reminder.enqueue("ada@example.com", "Reminder").id == first.id
assert app.cancel(first.id).state == "cancelled"

from datetime import date
from typing import Annotated

from pydantic import Field

from tocsin import BadArguments


@app.task
def invoice(day: date, copies: Annotated[int, Field(ge=1, examples=[2])] = 1) -> str:
    return f"{copies} for {day:%A}"


app.enqueue("invoice", {"day": "2027-01-04"})
assert app.tick()[0].result == "1 for Monday"

try:
    invoice.enqueue(date(2027, 1, 4), copies=0)
except BadArguments as error:
    assert "copies=0" in str(error)

@app.task(rate="2/m", limit_by="customer")
def sync(customer: str) -> str:
    return customer


app.enqueue_many(sync, [{"customer": name} for name in ["big", "big", "big", "small"]])
assert [run.result for run in app.tick()] == ["big", "big", "small"]
clock.advance("1m")
assert [run.result for run in app.tick()] == ["big"]
