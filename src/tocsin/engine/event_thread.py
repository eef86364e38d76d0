"""Takes events off the engine's threads."""

import threading
from collections.abc import Sequence
from queue import SimpleQueue

from tocsin._util.log import log
from tocsin.engine.events import EventPublisher
from tocsin.ops.unit_of_work import PendingEvent


class EventThread:
    """Publishes on a thread of its own, so that a slow listener or log handler holds up no run."""

    def __init__(self, publisher: EventPublisher) -> None:
        self.publisher = publisher
        self._queue: SimpleQueue[tuple[Sequence[PendingEvent], int] | threading.Event | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._deliver, name="tocsin-events", daemon=True)
        self._may_be_behind = False

    def start(self) -> None:
        self._thread.start()

    def publish(self, events: Sequence[PendingEvent], now: int) -> None:
        if wanted := [item for item in events if self.publisher.wants(item.name)]:
            self._queue.put((wanted, now))
            self._may_be_behind = True

    def flush(self, timeout: float) -> None:
        if self._may_be_behind and self._thread.is_alive() and self._thread is not threading.current_thread():
            self._may_be_behind = False
            self._queue.put(delivered := threading.Event())
            if not delivered.wait(timeout):
                self._may_be_behind = True

    def close(self, timeout: float) -> None:
        self.flush(timeout)
        self._queue.put(None)

    def _deliver(self) -> None:
        while (item := self._queue.get()) is not None:
            if isinstance(item, threading.Event):
                item.set()
                continue
            try:
                self.publisher.publish(*item)
            except BaseException:
                log.exception("an event could not be published")
