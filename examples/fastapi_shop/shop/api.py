from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any
from uuid import uuid4
from zoneinfo import ZoneInfo

from fastapi import Depends, FastAPI, Header, HTTPException
from pydantic import BaseModel
from sqlalchemy.ext.asyncio import AsyncSession
from tocsin import NotFound

from shop.db import Base, Customer, Order, engine, get_session
from shop.tasks import app, export_orders, request_id, send_digest, send_receipt

# With this scope, the transaction commits before the response is sent.
Session = Annotated[AsyncSession, Depends(get_session, scope="function")]


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    async with app:
        yield
    await engine.dispose()


async def remember_request(x_request_id: Annotated[str | None, Header(max_length=100)] = None) -> None:
    request_id.set(x_request_id or uuid4().hex)


api = FastAPI(lifespan=lifespan, dependencies=[Depends(remember_request)])


class NewCustomer(BaseModel):
    email: str
    zone: ZoneInfo


class NewOrder(BaseModel):
    customer_id: int
    item: str


@api.post("/customers", status_code=201)
async def add_customer(new: NewCustomer, db: Session) -> dict[str, int]:
    db.add(customer := Customer(email=new.email))
    await db.flush()
    await app.add_job.aio(
        f"digest:{customer.id}", send_digest, "0 8 * * *", {"customer_id": customer.id}, tz=new.zone, connection=db
    )
    return {"id": customer.id}


@api.delete("/customers/{customer_id}/digest", status_code=204)
async def unsubscribe(customer_id: int) -> None:
    try:
        await app.remove_job.aio(f"digest:{customer_id}")
    except NotFound:
        raise HTTPException(404, "There is no such digest") from None


@api.post("/orders", status_code=201)
async def add_order(new: NewOrder, db: Session) -> dict[str, int]:
    if await db.get(Customer, new.customer_id) is None:
        raise HTTPException(404, "There is no such customer")
    db.add(order := Order(customer_id=new.customer_id, item=new.item))
    await db.flush()
    await send_receipt.options(connection=db).enqueue.aio(order.id)
    charge(order)  # if it raises, there is neither an order nor a receipt
    return {"id": order.id}


def charge(order: Order) -> None:
    """Your payment provider goes here."""
    if order.item == "yacht":
        raise HTTPException(402, "The card was declined")


@api.post("/exports", status_code=202)
async def start_export() -> dict[str, int]:
    run = await export_orders.options(key="export").enqueue.aio()  # a second click gets the same run
    return {"id": run.id}


@api.get("/exports/{run_id}")
async def show_export(run_id: int) -> dict[str, Any]:
    try:
        run = await app.get_run.aio(run_id)
    except NotFound:
        run = None
    if run is None or run.task != export_orders.name:  # or a caller could read any run
        raise HTTPException(404, "There is no such export")
    return {"state": run.state, "progress": run.progress, "file": run.result}
