"""Sends a task to Celery's workers."""

from typing import Any

from tocsin._util.sizes import is_name
from tocsin.actions.facts import run_facts
from tocsin.errors import BadInput, short_repr
from tocsin.handlers.context import current

_OUR_OPTIONS = frozenset({"kwargs", "task_id", "connection", "producer", "retry"})


class Celery:
    """Sends `task` with the run's arguments as its keywords, and returns its id. `options` go to `send_task`."""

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

    def __repr__(self) -> str:
        return f"Celery({self._task!r})"

    def __call__(self, /, **args: Any) -> str:
        # Not the bare run id, which another store may also use in the same result backend.
        task_id = current().idempotency_key
        facts = {f"tocsin_{name}": value for name, value in run_facts().items()}
        options = self._options | {"headers": {**(self._options.get("headers") or {}), **facts}}
        # Unless told otherwise, Celery takes a message for sent once it is written to the socket.
        transport = {"confirm_publish": True, "max_retries": 0}
        options.setdefault("confirm_timeout", 30)
        with self._celery.connection_for_write(transport_options=transport) as connection:
            self._celery.send_task(
                self._task, kwargs=args, task_id=task_id, connection=connection, retry=False, **options
            )
        return task_id
