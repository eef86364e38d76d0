"""Calls a URL."""

import asyncio
import json
import re
import string
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from hashlib import sha256
from typing import Any
from urllib.parse import quote, urlencode

import httpx2
from standardwebhooks import Webhook

from tocsin._util.sizes import Sizes, encode
from tocsin._util.times import Duration, duration_in_words, parse_duration
from tocsin.actions import http_client
from tocsin.actions.asgi import LOCAL_URL, LocalClient
from tocsin.errors import BadInput, TocsinError, short_repr, unknown
from tocsin.handlers.context import current, current_attempt
from tocsin.handlers.handler import ActionTraits, traits_of
from tocsin.handlers.signals import Continue, Fail, RetryAfter

METHODS = ("POST", "GET", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS")
MAX_TOKEN = 4096
CONNECT_SECONDS = 30.0
_HEADER_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_HEADER_VALUE = re.compile(r"[\t -~]*")
_LEFT_AS_IS = " " + string.punctuation.replace("%", "")


class Http:
    """Calls `url` with the run's facts and arguments. With `app`, an ASGI application, the call is made in process."""

    def __init__(
        self,
        url: str,
        method: str = "POST",
        headers: Mapping[str, str] | None = None,
        secret: str | None = None,
        app: Any = None,
        *,
        timeout: Duration = "5m",
        retry_timeouts: bool = False,
    ) -> None:
        self._url = http_client.parse_url(url, "" if app is None else LOCAL_URL)
        self._method = method.strip().upper() if isinstance(method, str) else method
        if self._method not in METHODS:
            raise BadInput(unknown("method", method, METHODS))
        self.request_line = f"{self._method} {self._url.path}"  # without the host, which may differ by place
        self._headers = _checked_headers(headers)
        self._signer = None if secret is None else _signer(secret)
        self._timeout = parse_duration(timeout, "timeout")
        if not self._timeout:
            raise BadInput(f"bad timeout {short_repr(timeout)}: give more than zero")
        if not isinstance(retry_timeouts, bool):
            raise BadInput(f"bad retry_timeouts {short_repr(retry_timeouts)}: give true or false")
        self._retry_timeouts = retry_timeouts
        self._local = None if app is None else LocalClient(app)

    def __repr__(self) -> str:
        return f"Http({http_client.origin(self._url)!r})"

    async def __call__(self, /, **args: Any) -> Any:
        if self._local is not None and not await self._local.ready():
            # This costs no attempt, and lets an instance whose host is up take the run.
            return Continue(current().checkpoint, after=1)
        request = self._request(*self._target(args))
        if self._local is None:
            return _outcome(await self._send(request), f"{request.method} {http_client.origin(request.url)}")
        return _outcome(await self._local.send(request, self._timeout), f"{request.method} {request.url.path}")

    def _target(self, args: Mapping[str, Any]) -> tuple[str, httpx2.URL, Mapping[str, Any]]:
        """The method, the URL and the arguments to send."""
        return self._method, self._url, args

    async def _send(self, request: httpx2.Request) -> http_client.Reply:
        seconds = self._timeout.total_seconds()
        try:
            async with asyncio.timeout(seconds):
                return await http_client.send(request, min(CONNECT_SECONDS, seconds * 0.9))
        except TimeoutError:
            why = f"the call to {http_client.origin(request.url)} timed out after {duration_in_words(self._timeout)}"
            if self._retry_timeouts:
                raise TocsinError(why) from None
            raise Fail(f"{why}; the server may still be working, so only retry_timeouts would retry it") from None

    def _request(self, method: str, url: httpx2.URL, args: Mapping[str, Any]) -> httpx2.Request:
        run = current()
        token, in_query = run.checkpoint, method in ("GET", "HEAD")
        body = b"" if in_query else encode(args).encode()
        # A retry repeats the key, but the next step of a continuation is no repeat.
        key = run.idempotency_key + ("" if token is None else f"-{sha256(encode(token).encode()).hexdigest()[:16]}")
        headers = httpx2.Headers({} if in_query else {"Content-Type": "application/json"})
        headers.update(self._headers)
        headers["X-Cron-Job"] = quote(run.job or run.task, safe=_LEFT_AS_IS)
        headers["X-Cron-Scheduled-At"] = run.scheduled_for.isoformat()
        headers["X-Cron-Run"] = str(run.run_id)
        headers["X-Cron-Attempt"] = str(run.attempt)
        headers["X-Cron-Key"] = key
        if self._signer is not None:
            now = datetime.now(UTC)
            headers["webhook-id"] = key
            headers["webhook-timestamp"] = str(int(now.timestamp()))
            headers["webhook-signature"] = self._signer.sign(key, now, body.decode())
        parameters = (dict(args) if in_query else {}) | ({} if token is None else {"continuation": token})
        return httpx2.Request(method, _with_query(url, parameters), headers=headers, content=body)


traits_of.register(Http, lambda one: ActionTraits(defaults={"max_calls": 100}, does=one.request_line))


def _with_query(url: httpx2.URL, parameters: Mapping[str, Any]) -> httpx2.URL:
    """The URL's own query stays byte for byte, as it may be signed."""
    pairs = [
        (name, item if isinstance(item, str) else encode(item))
        for name, value in parameters.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    ]
    try:
        return url.copy_with(query=b"&".join(filter(None, [url.query, urlencode(pairs).encode()])) or None)
    except httpx2.InvalidURL:
        raise Fail("the arguments are too long for a URL: send them with POST") from None


def _outcome(reply: http_client.Reply, call: str) -> Any:
    text = reply.body.decode(errors="replace")
    attempt = current_attempt.get()
    attempt.report(text, None)
    if text and not reply.ok:  # the next attempt's reply takes its place as the output
        attempt.write_log(attempt.secrets.star(text), is_output=True)
    why = f"{call} answered {reply}"
    if reply.status in (408, 429) or reply.status >= 500:
        delay = _retry_after(reply.headers.get("Retry-After", ""))
        raise TocsinError(why) if delay is None else RetryAfter(delay, why)
    if not reply.ok:
        raise Fail(why + ("; redirects are not followed" if httpx2.codes.is_redirect(reply.status) else ""))
    if token := reply.headers.get("X-Continuation"):
        if len(token) > MAX_TOKEN:
            raise Fail(f"{why} with an X-Continuation of {len(token):,} characters, over the limit of {MAX_TOKEN:,}")
        return Continue(token)
    # The work is done, so a reply that cannot be stored as a result must not fail the run.
    with suppress(ValueError, RecursionError):
        if "json" in reply.headers.get("Content-Type", "").lower():
            sizes = app.settings.sizes if (app := current_attempt.get().app) else Sizes()
            return json.loads(sizes.json(json.loads(text), "the reply"))
    return None


def _retry_after(value: str) -> timedelta | None:
    """A year stands for any longer wait, which the policy's `max_delay` cuts down anyway."""
    try:
        if value.isdecimal():
            seconds = float(value)
        else:
            date = parsedate_to_datetime(value)
            seconds = (date.replace(tzinfo=date.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
    except (ValueError, OverflowError):
        return None
    return timedelta(seconds=min(max(seconds, 0), 365 * 86400))


def _checked_headers(headers: object) -> dict[str, str]:
    if not isinstance(headers, Mapping | None):
        raise BadInput(f"bad headers: give a dict of names and values, not a {type(headers).__name__}")
    for name, value in (headers or {}).items():
        if not isinstance(name, str) or not _HEADER_NAME.fullmatch(name):
            raise BadInput(
                f"bad header name {short_repr(str(name).partition(':')[0])}: use letters, digits and hyphens"
            )
        if not isinstance(value, str) or not _HEADER_VALUE.fullmatch(value.strip()):
            raise BadInput(f"bad value of the header {name!r}: give one line of ASCII text")
    return {name: value.strip() for name, value in (headers or {}).items()}


def _signer(secret: str) -> Webhook:
    if isinstance(secret, str) and secret.strip().startswith(("whsk_", "whpk_")):
        raise BadInput("bad secret: whsk_ and whpk_ are keys for asymmetric signatures; give a whsec_ secret")
    try:
        return Webhook(secret.strip())
    except Exception:  # the library has no common base for its errors
        raise BadInput("bad secret: give base64 text, with or without whsec_ before it") from None
