"""Wake-up hints through RabbitMQ, and the connections to it."""

import logging
import os
import socket
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any
from urllib.parse import unquote, urlsplit

from tocsin._util.extras import needs_extra
from tocsin._util.log import log
from tocsin.errors import BadInput, TocsinError

HEARTBEAT_SECONDS = 10  # the broker's own 60 would leave a dead connection unnoticed for minutes
BLOCKED_SECONDS = 30  # a broker that is short of memory or disk blocks publishers, by default for ever
IDLE_SECONDS = 5.0  # an idle publisher sends no heartbeats, so it leaves before one is due
RECONNECT_SECONDS = 1.0
_EXAMPLE = "write it like amqp://user:password@host:5672/vhost"
_in_our_connection = ContextVar("tocsin_amqp", default=False)


class BrokerError(TocsinError):
    """The broker cannot be reached or refused the work."""


def parameters(url: object) -> Any:
    """Checked connection parameters for pika. It connects to nothing, and no message shows the password."""
    if not isinstance(url, str) or not url.strip().lower().startswith(("amqp://", "amqps://")):
        raise BadInput(f"bad AMQP URL: it must start with amqp:// or amqps://; {_EXAMPLE}")
    url = url.strip()
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        parts = None
    if parts is None or "@" in parts.path + parts.query + parts.fragment:
        raise BadInput(f"bad AMQP URL: its host or port cannot be read; {_EXAMPLE}, with / ? # and @ percent-encoded")
    with needs_extra("amqp", "RabbitMQ"):
        import pika
    try:
        found: Any = pika.URLParameters(url)
    except (ValueError, TypeError, SyntaxError, AttributeError, OSError) as error:
        # What pika says it got may be a key's password.
        raise BadInput(f"bad AMQP URL: {str(error).partition(', but got')[0]}") from None
    if parts.path.startswith("//"):  # Celery's spelling of the virtual host "/"
        found.virtual_host = unquote(parts.path[1:])
    if found.heartbeat is None:
        found.heartbeat = HEARTBEAT_SECONDS
    if found.blocked_connection_timeout is None:
        found.blocked_connection_timeout = BLOCKED_SECONDS
    return found


@contextmanager
def open_channel(broker: Any) -> Iterator[Any]:
    """A channel on a new connection to `parameters(url)`. Whatever goes wrong with it is one `BrokerError`."""
    import pika
    from pika.adapters.utils.connection_workflow import AMQPConnectorException
    from pika.exceptions import AMQPError

    failures = (AMQPError, AMQPConnectorException, OSError, UnicodeError)
    with _pika_silenced():
        try:
            socket.getaddrinfo(broker.host, broker.port)  # pika would log this failure from a thread of its own
            connection = pika.BlockingConnection(broker)
            try:
                yield connection.channel()
            finally:
                with suppress(*failures):
                    connection.close()
        except failures as error:
            cause = " ".join(repr(error).split())[:300]
            raise BrokerError(f"RabbitMQ at {broker.host}:{broker.port} failed: {cause}") from None


@contextmanager
def _pika_silenced() -> Iterator[None]:
    """pika logs several tracebacks for each failed connection. The host's own use of it is logged as before."""
    for name in list(logging.root.manager.loggerDict):
        if name.startswith("pika."):
            logging.getLogger(name).addFilter(_is_the_hosts)
    # Its successor exists only from pika 1.5, and our extra stops short of the release that removes it.
    warnings.filterwarnings("ignore", "BlockingConnection is deprecated", DeprecationWarning, __name__)
    token = _in_our_connection.set(True)
    try:
        yield
    finally:
        _in_our_connection.reset(token)


def _is_the_hosts(_record: logging.LogRecord) -> bool:
    return not _in_our_connection.get()


def _declare(channel: Any, exchange: str) -> None:
    channel.exchange_declare(exchange, "fanout", auto_delete=True)


class AmqpBus:
    def __init__(self, url: str, namespace: str) -> None:
        self._broker = parameters(url)
        # A name has at most 255 bytes. Namespaces that differ only after that wake each other, which does no harm.
        self._exchange = f"tocsin.{namespace}".encode()[:255].decode(errors="ignore")
        self._publisher = _Publisher(self._broker, self._exchange)

    def announce(self, topics: str) -> None:
        if self._publisher.process != os.getpid():  # its thread and its lock stayed behind in a fork
            self._publisher = _Publisher(self._broker, self._exchange)
        self._publisher.post(topics.split())

    def listen(self, hear: Callable[[str], None], stop: threading.Event) -> None:
        with open_channel(self._broker) as channel:
            _declare(channel, self._exchange)
            queue = channel.queue_declare("", exclusive=True, auto_delete=True).method.queue
            channel.queue_bind(queue, self._exchange)
            channel.basic_consume(queue, lambda *delivery: hear(delivery[-1].decode(errors="replace")), auto_ack=True)
            hear("work plan")  # for whatever was announced while nobody listened
            # The broker cancels the consumer of a queue that someone deletes.
            while channel.is_open and channel.consumer_tags and not stop.is_set():
                channel.connection.process_data_events(time_limit=0.2)


class _Publisher:
    """Sends from a thread that lives while there is something to send. Topics that pile up go as one message."""

    def __init__(self, broker: Any, exchange: str) -> None:
        self.process = os.getpid()
        self._broker = broker
        self._exchange = exchange
        self._changed = threading.Condition()
        self._topics: set[str] = set()
        self._running = False
        self._failing = False

    def post(self, topics: list[str]) -> None:
        with self._changed:
            self._topics.update(topics)
            self._changed.notify()
            if not self._running:
                with suppress(RuntimeError):  # the interpreter is exiting, or has no more threads
                    threading.Thread(target=self._serve, name="tocsin-bus", daemon=True).start()
                    self._running = True

    def _serve(self) -> None:
        while self._has_work():
            try:
                self._send_until_idle()
            except Exception as error:
                if not self._failing:
                    log.warning("%s; until it is back, workers find new runs by polling", error)
                self._failing = True
                self._take(0)  # polling finds these before another try could deliver them
                time.sleep(RECONNECT_SECONDS)

    def _send_until_idle(self) -> None:
        with open_channel(self._broker) as channel:
            while topics := self._take(IDLE_SECONDS):
                # The exchange goes with its last listener, and publishing to a missing one closes the channel.
                _declare(channel, self._exchange)
                channel.basic_publish(self._exchange, "", topics.encode())
                self._failing = False

    def _has_work(self) -> bool:
        with self._changed:
            self._running = bool(self._topics)
            return self._running

    def _take(self, timeout: float) -> str:
        with self._changed:
            self._changed.wait_for(lambda: self._topics, timeout)
            topics, self._topics = self._topics, set()
        return " ".join(sorted(topics))
