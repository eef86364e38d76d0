"""Sends one HTTP request, and keeps its URL, which may be a secret, out of logs and errors."""

import logging
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from typing import NamedTuple
from urllib.request import getproxies, proxy_bypass

import httpx2

from tocsin.actions.facts import KEPT_OUTPUT
from tocsin.errors import BadInput, TocsinError, summary

MAX_REPLY = 10 * 1024 * 1024

_tls = cache(httpx2.create_ssl_context)
_sending: ContextVar[httpx2.URL | None] = ContextVar("tocsin_url", default=None)


def _is_not_ours(record: logging.LogRecord) -> bool:
    """The client logs each URL in full."""
    url = _sending.get()
    return url is None or not any(value is url for value in record.args or ())


logging.getLogger("httpx2").addFilter(_is_not_ours)


class Reply(NamedTuple):
    status: int
    headers: httpx2.Headers
    body: bytes  # its beginning

    @property
    def ok(self) -> bool:
        return httpx2.codes.is_success(self.status)

    def __str__(self) -> str:
        return f"{self.status} {httpx2.codes.get_reason_phrase(self.status)}".strip()


def parse_url(text: object, base: str = "", what: str = "url") -> httpx2.URL:
    if not isinstance(text, str):
        raise BadInput(f"bad {what}: give text, not a {type(text).__name__}")
    try:
        url = httpx2.URL(base).join(text.strip()) if base else httpx2.URL(text.strip())
        host = url.host
    except (httpx2.InvalidURL, ValueError):
        raise BadInput(f"bad {what}: its host or port cannot be read, or it holds a control character") from None
    if url.scheme not in ("http", "https") or not host:
        raise BadInput(f"bad {what}: it must start with http:// or https:// and a host")
    if url.port is not None and not 0 < url.port < 2**16:
        raise BadInput(f"bad {what}: its port must be from 1 to 65535")
    return url


def origin(url: httpx2.URL) -> str:
    """All of a URL that may be shown: a webhook's path is as secret as a password."""
    return f"{url.scheme}://{url.netloc.decode()}"


async def send(request: httpx2.Request, connect_seconds: float) -> Reply:
    """Over the network. The caller limits how long the reply may take."""
    request.extensions["timeout"] = httpx2.Timeout(None, connect=connect_seconds).as_dict()
    try:
        return await exchange(_client(request.url), request)
    except httpx2.HTTPError as error:
        raise TocsinError(f"no reply from {origin(request.url)}: {summary(error)}") from None


def _client(url: httpx2.URL) -> httpx2.AsyncClient:
    """The client refuses to start if any proxy in the environment is unusable, even one that is not for this URL."""
    with suppress(ImportError, ValueError, httpx2.InvalidURL):
        return httpx2.AsyncClient(verify=_tls())
    proxies = {} if proxy_bypass(url.netloc.decode()) else getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    try:
        address = proxy and (proxy if "://" in proxy else f"http://{proxy}")
        return httpx2.AsyncClient(verify=_tls(), trust_env=False, proxy=address)
    except ImportError:
        why = "is a SOCKS proxy: install socksio"
    except (ValueError, httpx2.InvalidURL):
        why = "is no http://, https:// or socks5:// URL: mend it"
    raise TocsinError(f"the environment's proxy for {origin(url)} {why}, or name the host in NO_PROXY")


async def exchange(client: httpx2.AsyncClient, request: httpx2.Request) -> Reply:
    request.headers.setdefault("User-Agent", "Tocsin")
    request.headers["Accept-Encoding"] = "identity"
    sending = _sending.set(request.url)
    try:
        async with client:
            response = await client.send(request, stream=True)
            body, size = b"", 0
            # What is not kept is still read, up to a point: a server may stop working when its client hangs up.
            async for chunk in response.aiter_raw():
                body += chunk[: KEPT_OUTPUT - len(body)]
                if (size := size + len(chunk)) > MAX_REPLY:
                    break
            await response.aclose()
    finally:
        _sending.reset(sending)
    return Reply(response.status_code, response.headers, body)
