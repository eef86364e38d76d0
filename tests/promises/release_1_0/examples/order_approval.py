"""An order that waits for a person's approval when it is large.

tocsin run examples/order_approval.py   # then, in another terminal:
tocsin enqueue order item=oven total=4200
tocsin provide 1 approved=true
"""

from pydantic import BaseModel

from tocsin import Await, Scheduler

app = Scheduler(name="orders")


class Order(BaseModel):
    item: str
    total: int
    approved: bool = False
    status: str = "new"


order = app.machine("order", Order)


@order.state
def check(data: Order):
    return ship if data.total < 1000 else Await(then=decide, fields=["approved"], timeout="3d")


@order.state
def decide(data: Order):
    if data.approved:
        return ship
    data.status = "declined"
    return None


@order.state
def ship(data: Order):
    data.status = "shipped"
    print(f"shipped the {data.item}")
