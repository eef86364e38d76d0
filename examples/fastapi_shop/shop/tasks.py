import csv
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextvars import ContextVar
from pathlib import Path

import httpx2
from sqlalchemy import func, select
from sqlalchemy.ext.asyncio import AsyncSession
from tocsin import Depends, Retry, Scheduler, Skip, current

from shop.db import Customer, Order, engine, get_session

app = Scheduler(engine)  # in the shop's own database, so that a run commits with its order
request_id: ContextVar[str] = ContextVar("request_id", default="-")
app.propagate(request_id)

Send = Callable[[dict[str, str]], Awaitable[None]]


@app.setup
async def mailer() -> AsyncIterator[Send]:
    """One HTTP client for each process that runs tasks."""
    async with httpx2.AsyncClient(timeout=10) as client:

        async def send(mail: dict[str, str]) -> None:
            if url := os.environ.get("SHOP_MAIL_URL"):
                # The key lets the mail service drop a repeat, as a run may be attempted more than once.
                headers = {"Idempotency-Key": current().idempotency_key}
                (await client.post(url, json=mail, headers=headers)).raise_for_status()
            else:
                print("mail:", mail)

        yield send


@app.task(retry=Retry(attempts=5), timeout="1m")
async def send_receipt(order_id: int, db: AsyncSession = Depends(get_session), send: Send = Depends(mailer)) -> None:
    order = await db.get_one(Order, order_id)
    customer = await db.get_one(Customer, order.customer_id)
    await send({"to": customer.email, "text": f"Thank you for ordering: {order.item}", "request": request_id.get()})


@app.task(timeout="1m")
async def send_digest(customer_id: int, db: AsyncSession = Depends(get_session), send: Send = Depends(mailer)) -> None:
    orders = (await db.scalars(select(Order).filter_by(customer_id=customer_id, in_digest=False))).all()
    if not orders:
        raise Skip("no new orders")
    customer = await db.get_one(Customer, customer_id)
    for order in orders:
        order.in_digest = True  # rolled back if the mail fails
    await send({"to": customer.email, "text": "New orders: " + ", ".join(order.item for order in orders)})


@app.task(concurrency=1)
async def export_orders(db: AsyncSession = Depends(get_session)) -> str:
    run, total, done = current(), await db.scalar(select(func.count(Order.id))), 0
    path = Path(f"orders-{run.run_id}.csv")
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        async for order in await db.stream_scalars(select(Order).order_by(Order.id)):
            writer.writerow([order.id, order.customer_id, order.item])
            done += 1
            run.progress(done, total)
    return path.name
