"""Sends alerts to an Apprise URL, which is a secret."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from hashlib import scrypt
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlencode

from tocsin._util.extras import needs_extra
from tocsin.errors import BadInput, TocsinError
from tocsin.handlers.handler import Handler
from tocsin.model.alerting import MAILER, RECOVERIES
from tocsin.model.records import Alert
from tocsin.model.retry import Retry

if TYPE_CHECKING:
    import apprise

_OPTIONS = {"retry": Retry(5), "priority": 100}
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
        count = f"{alert.count} in all" if alert.event == "run.skipped" else f"the latest of {alert.count}"
        body = alert.text + (f" ({count} for the task {alert.task})" if alert.count > 1 else "")
        see = alert.url or (alert.run_id and f"tocsin show {alert.run_id}")
        for label, value in (("Host: ", alert.host), ("See: ", see), ("\n", alert.output)):
            body += f"\n{label}{value}" if value else ""
        title = f"Tocsin: {alert.text.splitlines()[0].partition(': ')[0]}"
        if alert.event == "health.degraded":  # its sentence may begin with no more than the instance's name
            title += f" ({alert.task})"
        kind = apprise.NotifyType.SUCCESS if alert.event in RECOVERIES else apprise.NotifyType.WARNING
        _deliver(service, url, title, body, kind)

    # A slow hash, since the URL may hold a guessable password.
    digest = scrypt(url.encode(), salt=b"tocsin", n=2**14, r=8, p=1, dklen=6).hex()
    return Handler(send, f"{NOTIFIERS}{scheme}.{digest}", _OPTIONS)


@cache
def mailer(url: str) -> Handler:
    """The task that mails a command's output as cron does, through the server that `url` names."""
    with needs_extra("alerts", "the setting mail"):
        import apprise

    def service_for(addresses: Sequence[str]) -> "apprise.Apprise | None":
        service = apprise.Apprise()
        query = urlencode({"to": ",".join(addresses), "format": "text"})
        with _kept_from_the_log():
            return service if service.add(f"{url}{'&' if '?' in url else '?'}{query}") else None

    if (probe := service_for(["postmaster@example.com"])) is None:
        raise BadInput("bad setting mail: Apprise finds the URL incomplete; it may need a sender, as in ?from=ADDRESS")
    domain = getattr(probe[0], "from_addr")[1].rpartition("@")[2]  # noqa: B009 - only the mail plugin has it

    def send(alert: Alert, to: list[str]) -> None:
        addresses = [address if "@" in address else f"{address}@{domain}" for address in to]
        title, body = f"Cron <{alert.host}> {alert.text}", alert.output or ""
        _deliver(service_for(addresses) or apprise.Apprise(), url, title, body, apprise.NotifyType.INFO)

    return Handler(send, MAILER, _OPTIONS)


def _deliver(service: "apprise.Apprise", url: str, title: str, body: str, kind: "apprise.NotifyType") -> None:
    with _kept_from_the_log() as complaints:
        sent = service.notify(body, title, kind, body_format="text")
    if not sent:
        cause = f": {_without(url, complaints[0])}" if complaints else ""
        raise TocsinError(f"the {url.partition('://')[0].lower()} service did not take the alert{cause}")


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
