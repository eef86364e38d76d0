from tocsin import Scheduler
from tocsin.testing import ManualClock

app = Scheduler("memory", clock=ManualClock())


@app.task
def customers() -> list[int]:
    return [1, 2, 3]


@app.task
def invoice(customer: int) -> int:
    return 100 * customer


@app.task
def summarise(amounts: list[int]) -> int:
    return sum(amounts)


app.pipe(customers, map=invoice, then=summarise)
customers.enqueue()
assert app.tick()[-1].result == 600

@app.job("0 1 * * *")
def extract() -> None: ...


@app.job("30 1 * * *", needs=["extract"])
def load() -> None: ...

from tocsin import Await, current


@app.task
def refund(amount: int):
    if current().input is None:
        return Await({"asked": amount}, fields=["approved"], timeout="3d")
    return amount if current().input["approved"] else 0


run = refund.enqueue(50)
assert app.tick()[0].state == "awaiting_input"
app.provide(run.id, {"approved": True})
assert app.tick()[0].result == 50

from pydantic import BaseModel


class Order(BaseModel):
    total: int
    approved: bool = False


order = app.machine("order", Order, retry=5)


@order.state
def check(data: Order):
    return ship if data.total < 1000 else Await(then=ship, fields=["approved"])


@order.state
def ship(data: Order):
    data.approved = data.approved or data.total < 1000


order.enqueue(total=40)
assert app.tick()[0].result == {"total": 40, "approved": True}
