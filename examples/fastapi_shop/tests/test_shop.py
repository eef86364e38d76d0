from pathlib import Path

import httpx2
import pytest
from tocsin.testing import override, sandbox

from shop.api import api
from shop.db import Base, engine
from shop.tasks import app, mailer

pytestmark = pytest.mark.anyio


@pytest.fixture
def clock(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with sandbox(app, "2027-01-04T00:00:00Z", store=engine) as clock:
        yield clock


@pytest.fixture
def outbox():
    sent = []

    async def send(mail):
        sent.append(mail)

    with override(app, mailer, lambda: send):
        yield sent


@pytest.fixture
async def client(clock, outbox):
    """It runs no lifespan, so the scheduler is not started, and tasks run when a test ticks."""
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.drop_all)
        await connection.run_sync(Base.metadata.create_all)
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(api), base_url="http://shop") as client:
        for email, zone in [("oslo@example.com", "Europe/Oslo"), ("lima@example.com", "America/Lima")]:
            (await client.post("/customers", json={"email": email, "zone": zone})).raise_for_status()
        yield client
    await engine.dispose()


async def order(client, item, customer_id=1):
    return await client.post("/orders", json={"customer_id": customer_id, "item": item}, headers={"X-Request-Id": "r1"})


async def test_an_order_gets_a_receipt_that_knows_its_request(client, outbox):
    assert (await order(client, "kettle")).status_code == 201
    await app.tick.aio()
    assert outbox == [{"to": "oslo@example.com", "text": "Thank you for ordering: kettle", "request": "r1"}]


async def test_a_declined_order_gets_none(client):
    assert (await order(client, "yacht")).status_code == 402
    assert await app.runs.aio(task="send_receipt") == []


async def test_each_customer_gets_a_digest_in_their_own_morning(client, clock, outbox):
    async def mailed_at(instant):
        outbox.clear()
        clock.set(instant)
        await app.tick.aio()
        return [(mail["to"], mail["text"]) for mail in outbox]

    for item, customer_id in [("kettle", 1), ("cup", 1), ("pan", 2)]:
        await order(client, item, customer_id)
    await app.tick.aio()
    assert await mailed_at("2027-01-04T07:00Z") == [("oslo@example.com", "New orders: kettle, cup")]
    assert await mailed_at("2027-01-04T13:00Z") == [("lima@example.com", "New orders: pan")]
    assert await mailed_at("2027-01-05T07:00Z") == []

    await order(client, "lid", 2)
    await app.tick.aio()
    assert (await client.delete("/customers/2/digest")).status_code == 204
    assert await mailed_at("2027-01-05T13:00Z") == []


async def test_a_caller_follows_an_export_and_no_other_run(client):
    await order(client, "kettle")
    await order(client, "cup")
    path = f"/exports/{(await client.post('/exports')).json()['id']}"
    assert (await client.get(path)).json() == {"state": "pending", "progress": None, "file": None}
    await app.tick.aio()
    shown = (await client.get(path)).json()
    assert (shown["state"], shown["progress"]) == ("succeeded", {"done": 2, "total": 2, "note": None})
    assert Path(shown["file"]).read_text().splitlines() == ["1,1,kettle", "2,1,cup"]
    receipt = (await app.runs.aio(task="send_receipt"))[0]
    assert (await client.get(f"/exports/{receipt.id}")).status_code == 404
