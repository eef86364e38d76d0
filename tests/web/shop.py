"""A small application with a little of everything that the pages show, and ways to look at them."""

import threading
from contextlib import contextmanager
from html import unescape
from re import findall, sub
from socket import create_server
from types import SimpleNamespace
from typing import Annotated, Literal

import pytest
import uvicorn
from pydantic import BaseModel, Field

from tocsin import Await, Limits, current

TOKEN = "the-operators-token"
LIMITS = Limits(tasks=["remind"], max_jobs=2)
on_each_database = pytest.mark.parametrize("database", ["sqlite", "postgres", "mysql"])


class Answer(BaseModel):
    approved: bool
    comment: str = ""


def open_shop(app, clock):
    """It is Monday 03:00 UTC: `charge` has just failed, a refund awaits input, and a request awaits approval."""
    shop = SimpleNamespace(gateway_is_up=False)

    @app.job("0 * * * *", group="search")
    def reindex() -> list[str]:
        return ["shoes", "hats"]

    @app.task
    def warm(shelf: str) -> None: ...

    @app.job("30 2 * * *", retry=1, group="billing")
    def charge() -> str:
        if not shop.gateway_is_up:
            raise ConnectionError("the gateway is down")
        return "charged"

    @app.task
    def send_email(
        to: Annotated[str, Field(examples=["ada@example.com"])],
        copies: int = 1,
        style: Literal["text", "html"] = "text",
        tags: list[str] | None = None,
    ) -> None: ...

    @app.task
    def refund(order: int):
        return current().input or Await({"amount": 4200}, fields=Answer)

    @app.task
    def remind(note: str) -> str:
        return note

    app.pipe(reindex, map=warm)
    shop.refund = refund.enqueue(order=7).id
    app.tick()
    for _ in range(3):
        clock.advance("1h")
        app.tick()
    shop.failed = app.runs(job="charge", state="failed")[0].id
    shop.indexed = app.runs(job="reindex", state="succeeded")[0].id
    asker = app.caller("user-9", limits=LIMITS, tz="Europe/Paris")
    shop.request = asker.create_job("remind", {"cron": "0 9 * * *"}, {"note": "water the plants"}).name
    return shop


def pages_of(shop):
    runs = [f"/runs/{run_id}" for run_id in (shop.failed, shop.indexed, shop.refund)]
    lists = ["/", "/jobs", "/groups", "/runs", "/queues", "/tasks", "/approvals", "/instances", "/audit"]
    return [*lists, *runs, "/job?name=charge", f"/job?name={shop.request}", "/task?name=send_email"]


def form_pages_of(shop):
    """Those that only an operator has."""
    of_a_job = [f"/job/{verb}?name=charge" for verb in ("edit", "pause", "run")]
    return [*of_a_job, "/job/new", "/job/new?task=send_email"]


def words(response, status=200):
    """What a person reads on a page."""
    assert response.status_code == status, response.text
    return " ".join(unescape(sub(r"<[^>]*>", " ", response.text.partition("<main")[2])).split())


@contextmanager
def served(web):
    """The address of an ASGI application on loopback."""
    server = uvicorn.Server(uvicorn.Config(web, log_config=None, ws="none", timeout_graceful_shutdown=1))
    with create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def links(response, pattern):
    """The addresses of the links whose start tag or text has this."""
    return [
        unescape(href)
        for whole, href in findall(r'(<a [^>]*?href="([^"]*)".*?</a>)', response.text)
        if pattern in whole
    ]


def agreed(question):
    """The fields that a page which asks for confirmation would send."""
    assert 'name="confirmed"' in question.text, words(question, question.status_code)
    fields = {}
    for name, value in findall(r'<input type="hidden" (?:data-own )?name="(\w+)" value="([^"]*)"', question.text):
        fields.setdefault(name, []).append(unescape(value))
    return fields
