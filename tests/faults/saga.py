"""The harness's workflow. Release 1.0 has no steps, so it must not import this."""

import asyncio
import time
import uuid
from contextlib import suppress

from sqlalchemy import text

from tests.faults.journal import true_time
from tocsin import Fail, StepFailed, WaitTimeout, current, step


def add(app, journal, attempt, retry):
    """A saga's starts are not journalled as attempts, since a wait gives its attempt's number back."""

    @step(transactional=True)
    def book(conn, number):
        row = {"run": current().run_id, "step": number, "writer": uuid.uuid4().hex}
        conn.execute(text("INSERT INTO ledger VALUES (:run, :step, :writer)"), row)
        return row["writer"]

    @step
    def charge(began):
        journal.write("step began", run=current().run_id, step="charge", since=began())
        time.sleep(0.1)
        return uuid.uuid4().hex

    @step
    async def ship(began):
        journal.write("step began", run=current().run_id, step="ship", since=began())
        await asyncio.sleep(0.1)
        raise Fail(uuid.uuid4().hex)

    @app.task(retry=retry)
    def warehouse(ticket: str):
        with attempt(given=ticket) as name:
            topic = ticket.removesuffix("-warehouse")
            app.send(topic, topic, key="packed")
            return {"by": name}

    @app.task(retry=retry)
    async def saga(ticket: str):
        run, began = current(), true_time()

        def returned(name, value):
            journal.write("step returned", run=run.run_id, step=name, value=value)

        returned("reserve", await book.aio(0))
        returned("charge", await charge.aio(lambda: began))
        asking = run.gather.aio([warehouse.call(f"{ticket}-warehouse")])
        messages = (await asyncio.gather(run.receive.aio(ticket), asking))[:1]
        with suppress(WaitTimeout):
            messages.append(await run.receive.aio(ticket, timeout=0.2))
        try:
            await ship(lambda: began)
        except StepFailed as error:
            returned("ship", error.reason)
            returned("release", await book.aio(1))
        return {"by": None, "messages": messages}
