"""The program that adds what format 2 can hold, in a namespace of its own. It too must never need changing."""

import logging

from tocsin import Recurrence, current, step

NAMESPACE = "warehouse"


def declare(app, release):
    """A step that ran under an earlier `release` shows so in its result."""

    @step
    def reserve(item: str) -> str:
        return f"{item}, reserved by {release}"

    @app.task(logs=True, queue="orders")
    def checkout(item: str) -> list:
        held = reserve(item)
        logging.getLogger("warehouse").warning("waiting for the %s", item)
        current().sleep("1h") if item == "lamp" else None
        return [held, current().receive(f"packed:{item}")]

    app.pool("disk", concurrency=1)

    @app.task(pool="disk")
    def index(text: str) -> str:
        return text

    app.declare("count", index, Recurrence("FREQ=DAILY", start="2027-01-04T09:00"), {"text": "as declared"})


def fill(app):
    app.enqueue_many("checkout", [{"item": "lamp"}, {"item": "vase"}], tags=["customer:7"])
    app.tick()
    app.send("packed:lamp", "early", key="first")
    app.update_job("count", args={"text": "overridden"}, reason="a recount", actor="operator")
    app.pause(queue="orders", reason="stocktaking", actor="operator")
    app.enqueue("index", {"text": "old"}, key="index", debounce="1m")
    app.enqueue("index", {"text": "expires"}, delay="1m", expires="1h")
