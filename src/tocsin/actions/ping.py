"""The `ping` policy: tells a monitor such as Healthchecks when a job's run starts and how it ends."""

import asyncio
import atexit
import threading
from collections import deque
from collections.abc import Callable

import httpx2

from tocsin._util.log import log
from tocsin.actions import http_client
from tocsin.errors import TocsinError
from tocsin.model.findings import Finding
from tocsin.model.records import Event

SUFFIXES = {"run.started": "/start", "run.succeeded": "", "run.failed": "/fail"}
PING_SECONDS = 10.0
EXIT_SECONDS = 5.0
MAX_PENDING = 10_000
# Healthchecks answers these with status 200.
_IGNORED = (b"OK (not found)", b"OK (rate limited)")


class Pinger:
    """A listener of the events in `SUFFIXES`. Each monitor has its own queue, so one that hangs delays no other."""

    def __init__(self, url_of: Callable[[str], str | None]) -> None:
        self._url_of = url_of
        self._pending: dict[str, deque[tuple[str, httpx2.URL]]] = {}
        self._changed = threading.Condition()
        self._failures: dict[str, str] = {}  # of each job whose latest ping failed
        # Before any scheduler starts, so that at exit this comes after its last runs have ended.
        atexit.register(self._linger)

    def __call__(self, event: Event) -> None:
        if event.job is None or event.run is None or not (text := self._url_of(event.job)):
            return
        has_waited = any(start.outcome == "waiting" for start in event.run.starts)
        if event.name == "run.started" and (event.run.attempt > 1 or event.run.checkpoint is not None or has_waited):
            return
        url = http_client.parse_url(text)
        if suffix := SUFFIXES[event.name]:
            path, mark, query = url.raw_path.partition(b"?")
            url = url.copy_with(raw_path=path.rstrip(b"/") + suffix.encode() + mark + query)
        monitor = http_client.origin(url)
        with self._changed:
            idle = monitor not in self._pending
            self._pending.setdefault(monitor, deque(maxlen=MAX_PENDING)).append((event.job, url))
        if idle:
            try:
                threading.Thread(target=self._drain, args=[monitor], name="tocsin-ping", daemon=True).start()
            except RuntimeError:  # the interpreter is exiting
                self._drain(monitor)

    def findings(self) -> list[Finding]:
        return [
            Finding(f"the ping of {job!r} failed: {why}; check its URL and the monitor", "ping_failed", job)
            for job, why in self._failures.copy().items()
            if self._url_of(job)
        ]

    def _drain(self, monitor: str) -> None:
        while ping := self._next(monitor):
            job, url = ping
            try:
                asyncio.run(_send(url))
                self._failures.pop(job, None)
            except Exception as error:
                why = f"no reply from {monitor} in {PING_SECONDS:g} s" if isinstance(error, TimeoutError) else error
                self._failures[job] = str(why)
                log.warning("the ping of %s failed: %s", job, why)

    def _next(self, monitor: str) -> tuple[str, httpx2.URL] | None:
        with self._changed:
            if self._pending[monitor]:
                return self._pending[monitor].popleft()
            del self._pending[monitor]
            self._changed.notify_all()
            return None

    def _linger(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._pending, EXIT_SECONDS)


async def _send(url: httpx2.URL) -> None:
    async with asyncio.timeout(PING_SECONDS):
        reply = await http_client.send(httpx2.Request("GET", url), PING_SECONDS)
    if not reply.ok:
        raise TocsinError(f"{http_client.origin(url)} answered {reply}")
    if (body := reply.body.strip()) in _IGNORED:
        raise TocsinError(f"{http_client.origin(url)} ignored it, and answered {body.decode()}")
