"""A command in a process group of its own, which does not outlive this process."""

import os
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any

# Nothing in this process runs after a SIGKILL, so a small shell stands guard. It reads the group's id from a pipe,
# and ends the group when the pipe closes. It survives a TERM that is sent to every process of a service.
_GUARD = 'trap "" HUP INT TERM; read id || exit; read _; kill -s TERM -- "-$id" && sleep 1; kill -s KILL -- "-$id"'
# The command names its group to the guard itself, so there is no moment at which it runs unguarded.
_LAUNCH = 'echo $$ >&2; exec "$@" 2>&1'

lifelines: set[IO[bytes]] = set()


def _drop_lifelines() -> None:
    """A forked child that kept the pipes open would hide its parent's death."""
    while lifelines:
        lifelines.pop().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_drop_lifelines)


@contextmanager
def guarded(arguments: Sequence[str], **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """Starts the command, with all its output on one pipe. An exception kills the group."""
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        ["/bin/sh", "-c", _GUARD], bufsize=0, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
    ) as guard:
        assert guard.stdin is not None
        lifelines.add(guard.stdin)
        try:
            with subprocess.Popen(
                ["/bin/sh", "-c", _LAUNCH, "sh", *arguments],
                bufsize=0,
                stdout=subprocess.PIPE,
                stderr=guard.stdin,
                start_new_session=True,
                **options,
            ) as process:
                try:
                    yield process
                except BaseException:
                    _signal(process, signal.SIGKILL)
                    raise
        finally:
            guard.kill()
            lifelines.discard(guard.stdin)


def ending(process: "subprocess.Popen[bytes]", patience: float) -> Iterator[None]:
    """Sends TERM to the group, yields for as long as it has members and `patience` lasts, then sends KILL."""
    deadline = time.monotonic() + patience
    _signal(process, signal.SIGTERM)
    _signal(process, signal.SIGCONT)  # a stopped process would not act on it
    while process.poll() is None or _signal(process, 0):
        if time.monotonic() >= deadline:
            _signal(process, signal.SIGKILL)
            return
        yield


def _signal(process: "subprocess.Popen[bytes]", number: int) -> bool:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)
        return True
    return False
