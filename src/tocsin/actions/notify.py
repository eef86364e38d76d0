"""Sends alerts to an Apprise URL, which is a secret."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from hashlib import scrypt
from urllib.parse import unquote

from tocsin._util.extras import needs_extra
from tocsin.errors import BadInput, TocsinError
from tocsin.handlers.handler import Handler
from tocsin.model.alerting import RECOVERIES
from tocsin.model.records import Alert
from tocsin.model.retry import Retry

NOTIFIERS = "tocsin.notify."  # how the names of these tasks start
# These log the URL, or whatever part of it they do not take for a secret.
_TALKATIVE = ("apprise", "urllib3.connection", "urllib3.connectionpool")
_WORD = re.compile(r"[^\W_]+")

_complaints: ContextVar[list[str] | None] = ContextVar("tocsin_apprise", default=None)


@cache
def notifier(url: str) -> Handler:
    """A task whose name is the same in every program that has this URL, and gives nothing of it away."""
    with needs_extra("alerts", "a URL in notify"):
        import apprise

    scheme, service = url.partition("://")[0].lower()[:30], apprise.Apprise()
    with _kept_from_the_log():
        known = service.add(url)
    if not known:
        raise BadInput(f"bad notify URL {scheme}://…: Apprise does not know that service, or the rest is incomplete")

    def send(alert: Alert) -> None:
        body = alert.text + (f" (the latest of {alert.count} for the task {alert.task})" if alert.count > 1 else "")
        see = alert.url or (alert.run_id and f"tocsin show {alert.run_id}")
        for label, value in (("Host: ", alert.host), ("See: ", see), ("\n", alert.output)):
            body += f"\n{label}{value}" if value else ""
        title = f"Tocsin: {alert.text.splitlines()[0].partition(': ')[0]}"
        kind = apprise.NotifyType.SUCCESS if alert.event in RECOVERIES else apprise.NotifyType.WARNING
        with _kept_from_the_log() as complaints:
            sent = service.notify(body, title, kind, body_format=apprise.NotifyFormat.TEXT)
        if not sent:
            cause = f": {_without(url, complaints[0])}" if complaints else ""
            raise TocsinError(f"the {scheme} service did not take the alert{cause}")

    # A slow hash, since the URL may hold a guessable password.
    digest = scrypt(url.encode(), salt=b"tocsin", n=2**14, r=8, p=1, dklen=6).hex()
    return Handler(send, f"{NOTIFIERS}{scheme}.{digest}", {"retry": Retry(5), "priority": 100})


@contextmanager
def _kept_from_the_log() -> Iterator[list[str]]:
    """Gives the warnings of this use of Apprise. The program's own use of these libraries is logged as ever."""
    for name in _TALKATIVE:
        logging.getLogger(name).addFilter(_is_not_ours)
    complaints: list[str] = []
    token = _complaints.set(complaints)
    try:
        yield complaints
    finally:
        _complaints.reset(token)


def _is_not_ours(record: logging.LogRecord) -> bool:
    complaints = _complaints.get()
    if complaints is not None and record.levelno >= logging.WARNING:
        complaints.append(record.getMessage())
    return complaints is None


def _without(url: str, text: str) -> str:
    """Any word of the URL may be the secret: some services have their token in the place of the host."""
    rest = url.partition("://")[2]
    secret = set(_WORD.findall(f"{rest} {unquote(rest)}".lower()))
    return re.sub(r"…(?:\W?…)+", "…", _WORD.sub(lambda word: "…" if word[0].lower() in secret else word[0], text))
