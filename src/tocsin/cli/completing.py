"""Shell completion of the names of jobs, tasks and queues."""

import io
import re
import threading
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout, suppress
from inspect import signature
from typing import Any

from typer import Context
from typer.models import ParameterInfo

from tocsin.cli.targets import for_store, runtime

PATIENCE_SECONDS = 2
_KINDS = {"job": "job", "what": "job", "task": "task", "queue": "queue"}  # by the parameter's name
# Shells put what they are offered on the command line as it is, and some evaluate it.
_PLAIN = re.compile(r"\w[\w@.:/+,-]*")


def with_names(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command on the store complete its parameters that name a job, a task or a queue."""
    for name, parameter in signature(command).parameters.items():
        for info in getattr(parameter.annotation, "__metadata__", ()):
            if name in _KINDS and isinstance(info, ParameterInfo):
                info.autocompletion = _completer(_KINDS[name])
    return command


def _completer(kind: str) -> Callable[..., list[str]]:
    def complete(ctx: Context, incomplete: str) -> list[str]:
        # Whatever goes wrong, and whatever the target prints, must not land in the line that is being typed.
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()), suppress(Exception, SystemExit):
            return [name for name in _names(ctx.params, kind, incomplete) if _PLAIN.fullmatch(name)]
        return []

    return complete


def _names(given: dict[str, Any], kind: str, prefix: str) -> list[str]:
    from tocsin.ops import completion

    app = for_store(given.get("store"), given.get("namespace"), given.get("target"))
    store, found = runtime(app).backend.store, list[str]()

    def ask() -> None:
        with suppress(Exception):
            found.extend(completion.names(store, kind, prefix))

    thread = threading.Thread(target=ask, daemon=True)  # left behind if the store is silent
    thread.start()
    thread.join(PATIENCE_SECONDS)
    return found
