"""Starts and stops a scheduler's instance: by a call, a signal, a failure or the process's exit."""

import asyncio
import atexit
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from typing import TYPE_CHECKING

from tocsin import ops
from tocsin._util.log import log
from tocsin._util.signal_handlers import handling
from tocsin.engine.events import EventPublisher

if TYPE_CHECKING:
    from tocsin.engine.instance import EngineInputs, Instance


LISTENER_SECONDS = 5  # how long stopping waits for listeners on the host's loop


class Lifecycle:
    def __init__(self, inputs: "Callable[[], EngineInputs]", events: EventPublisher) -> None:
        self.failed = False  # a task with `exit_on_failure` has failed
        self._inputs = inputs
        self._events = events
        self._instance: Instance | None = None
        self._lock = threading.RLock()  # held while starting or stopping
        self._stop_requests: SimpleQueue[None] | None = None

    @property
    def instance(self) -> "Instance | None":
        """The one that is running. A forked child inherits the object but none of its threads."""
        instance = self._instance
        return instance if instance is not None and instance.process == os.getpid() else None

    def start(self, loop: asyncio.AbstractEventLoop | None) -> None:
        from tocsin.engine.instance import Instance

        with self._lock:
            if self.instance:
                return
            inputs = self._inputs()
            if inputs.transactions.store.location.in_memory and inputs.transactions.store.clock.manual is None:
                log.warning("the store is in memory: jobs and runs will be lost when this process ends")
            self._events.loop, self.failed = loop, False
            instance = Instance(inputs, loop, on_failure=self._stop_after_failure)
            instance.open()
            self._instance = instance  # before any run begins, as a handler may ask whether the scheduler is started
            try:
                with instance.shutdown.on_error():
                    instance.start()
            except BaseException:
                self._instance = None
                raise
            atexit.register(self._stop_at_exit)
            self.republish()  # what was registered meanwhile

    def stop(self, only: "Instance | None" = None) -> None:
        with self._lock:
            if only not in (None, self.instance):
                return
            if instance := self.instance:
                try:
                    instance.shutdown.run()
                    self._events.drain(LISTENER_SECONDS)
                finally:
                    self._instance = self._events.loop = None
                    atexit.unregister(self._stop_at_exit)
            if self._stop_requests is not None:
                self._stop_requests.put(None)

    def stop_in_background(self, only: "Instance | None" = None) -> None:
        threading.Thread(target=self.stop, args=[only], name="tocsin-stopping").start()

    def republish(self) -> None:
        """Have a running instance store its changed declarations now."""
        if instance := self.instance:
            instance.heartbeat.wake()

    def report(self) -> "ops.health.OwnReport":
        return instance.report() if (instance := self.instance) else ops.health.OwnReport()

    @contextmanager
    def stop_requests(self) -> Iterator["SimpleQueue[None]"]:
        """A queue that gets an item on SIGINT, on SIGTERM and after `stop`."""
        requests: SimpleQueue[None] = SimpleQueue()  # unlike an Event, safe to use from a signal handler
        received = []

        def on_signal(number: int, _frame: object) -> None:
            received.append(number)
            if len(received) > 1 and self._instance is not None:
                self._instance.shutdown.skips_grace = True
            requests.put(None)

        with handling((signal.SIGINT, signal.SIGTERM), on_signal) as previous:
            self._stop_requests = requests
            try:
                yield requests
            finally:
                self._stop_requests = None
                if received and previous.get(signal.SIGINT) is signal.default_int_handler:
                    # A late Ctrl-C ends the process as a late SIGTERM does, rather than raise inside some exit hook.
                    atexit.register(signal.signal, signal.SIGINT, signal.SIG_DFL)

    def _stop_after_failure(self, instance: "Instance") -> None:
        """The failure may come before `start` has returned."""
        if not self.failed:
            self.failed = True
            log.error("stopping, because a task with exit_on_failure has failed")
            instance.dispatcher.stop()
            self.stop_in_background(only=instance)

    def _stop_at_exit(self) -> None:
        if instance := self.instance:
            instance.shutdown.run(exiting=True)
