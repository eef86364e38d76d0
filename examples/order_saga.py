"""An order as one function: reserve, charge, wait for the warehouse, and undo it all if a step fails.

tocsin run order_saga.py
tocsin enqueue checkout order=7
tocsin send packed:7 parcel=AB123
tocsin show 1
"""

from pydantic import BaseModel
from sqlalchemy import Connection, text

from tocsin import Fail, Scheduler, StepFailed, WaitTimeout, current, step

app = Scheduler()


class Packed(BaseModel):
    parcel: str


@step(transactional=True)
def reserve(conn: Connection, order: int) -> None:
    conn.execute(text("CREATE TABLE IF NOT EXISTS holds (order_id INTEGER)"))  # a real shop would have it already
    conn.execute(text("INSERT INTO holds VALUES (:order)"), {"order": order})


@step(transactional=True)
def release(conn: Connection, order: int) -> None:
    conn.execute(text("DELETE FROM holds WHERE order_id = :order"), {"order": order})


@step(retry=5)
def charge(order: int) -> str:
    if order == 13:
        raise Fail("the card was declined")
    # A payment service that is given this key charges once, even if a crash makes the step run twice.
    return f"payment-{current().idempotency_key}"


@step(retry=5)
def refund(payment: str) -> None:
    print("refunded", payment)


@step
def ask_for_review(order: int) -> None:
    print("asked for a review of order", order)


@app.task
def checkout(order: int) -> str:
    reserve(order)
    payment = None
    try:
        payment = charge(order)
        packed: Packed = current().receive(f"packed:{order}", timeout="2d", model=Packed)
    except (StepFailed, WaitTimeout):
        if payment is not None:
            refund(payment)
        release(order)
        raise
    current().sleep("3d")
    ask_for_review(order)
    return packed.parcel
