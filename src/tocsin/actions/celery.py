"""Sends a task to Celery's workers."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from tocsin._util.log import log
from tocsin._util.sizes import is_name
from tocsin.actions.facts import run_facts
from tocsin.errors import BadInput, TocsinError, short_repr, summary
from tocsin.handlers.context import current

REPLY_SECONDS = 30
_OUR_OPTIONS = frozenset({"kwargs", "task_id", "connection", "producer", "retry"})
_importing = threading.Lock()


class Celery:
    """Sends `task` with the run's arguments as its keywords, and returns its id. `options` outrank the task's."""

    def __init__(self, celery_app: Any, task: str, **options: Any) -> None:
        if not callable(getattr(celery_app, "send_task", None)):
            raise BadInput(f"bad celery_app: give a Celery application, not a {type(celery_app).__name__}")
        self._task = getattr(task, "name", task)
        if not is_name(self._task):
            raise BadInput(f"bad Celery task {short_repr(task)}: give its name, such as 'shop.send_report'")
        for option in options.keys() & _OUR_OPTIONS:
            raise BadInput(f"Celery sets {option!r} itself; a task's keywords are the job's args=")
        self._celery = celery_app
        self._options = options
        self._has_imported = False

    def __repr__(self) -> str:
        return f"Celery({self._task!r})"

    def __call__(self, /, **args: Any) -> str:
        # Not the bare run id, which another store may also use in the same result backend.
        task_id = current().idempotency_key
        facts = {f"tocsin_{name}": value for name, value in run_facts().items()}
        options = self._options | {"headers": {**(self._options.get("headers") or {}), **facts}}
        options.setdefault("confirm_timeout", REPLY_SECONDS)
        # As in beat: only the task itself knows its own options, such as its time limits.
        task = self._registered()
        send = task.apply_async if task else partial(self._celery.send_task, self._task)
        with self._connected() as connection:
            send(kwargs=args, task_id=task_id, connection=connection, retry=False, **options)
        return task_id

    def _registered(self) -> Any:
        with _importing:
            if self._task not in self._celery.tasks and not self._has_imported:
                self._has_imported = True
                try:
                    self._celery.loader.import_default_modules()
                except Exception as error:  # the workers' code need not be installed here
                    log.warning("%r is sent without its own options, as an import failed: %s", self, summary(error))
        return self._celery.tasks.get(self._task)

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        from kombu.exceptions import KombuError

        # RabbitMQ's transport reads the first two, and Redis's the others.
        timeouts = ("read_timeout", "write_timeout", "socket_timeout", "socket_connect_timeout")
        transport = dict.fromkeys(timeouts, REPLY_SECONDS) | dict(self._celery.conf.broker_transport_options or {})
        # Unless told otherwise, Celery takes a message for sent once it is written to the socket.
        transport |= {"confirm_publish": True, "max_retries": 0}
        with self._celery.connection_for_write(transport_options=transport) as connection:
            try:
                if connection.alt:  # try each broker of a list
                    connection.ensure_connection(max_retries=len(connection.alt), interval_start=0, interval_step=0)
                yield connection
            except (KombuError, *connection.connection_errors, *connection.channel_errors) as error:
                raise TocsinError(f"the broker {connection.as_uri()} failed: {summary(error)}") from None
