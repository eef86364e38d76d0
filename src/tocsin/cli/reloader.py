"""`run --reload`: runs the program in a child process, and starts it again when its code changes."""

import os
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

from tocsin._util.extras import needs_extra
from tocsin._util.log import log
from tocsin._util.signal_handlers import handling
from tocsin.cli.supervisor import start_child

POLL_MILLISECONDS = 100


class Reloader:
    """Watches the Python files under the current folder and beside the targets."""

    def __init__(self, arguments: list[str], targets: Sequence[str]) -> None:
        self._arguments = arguments
        files = (target.partition(".py:")[0] + ".py" * (".py:" in target) for target in targets)
        self._files = {Path(file).resolve() for file in files if os.path.isfile(file)}  # noqa: PTH113
        self._process: subprocess.Popen[bytes] | None = None
        self._is_outdated = True
        self._stopping = False

    def serve(self) -> None:
        with needs_extra("reload", "--reload"):
            from watchfiles import Change, PythonFilter, watch

        is_code = PythonFilter(extra_extensions=[".toml"])

        def matters(change: Change, path: str) -> bool:
            # A running program reads its other files again by itself.
            is_config = path.endswith(".toml") or Path(path) in self._files
            return is_code(change, path) if path.endswith(".py") else is_config and self._process is None

        folders = {Path.cwd(), *(file.parent for file in self._files if file.suffix == ".py")}
        # A process that imports a file saved twice in one second could otherwise find the bytecode of the first.
        os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
        with handling((signal.SIGINT, signal.SIGTERM), lambda number, _: self._stop(number)):
            for changes in watch(
                *folders,
                watch_filter=matters,
                rust_timeout=POLL_MILLISECONDS,
                yield_on_timeout=True,
                ignore_permission_denied=True,
            ):
                if changes and not self._stopping:
                    log.info("%s has changed: restarting", os.path.relpath(min(path for _, path in changes)))
                    self._is_outdated = True
                    self._signal(signal.SIGTERM)
                self._tend()
                if self._stopping and self._process is None:
                    return

    def _tend(self) -> None:
        if self._process is not None and (code := self._process.poll()) is not None:
            with self._process:  # closes the pipe
                self._process = None
            if not self._is_outdated and not self._stopping:
                log.warning("the program has %s: waiting for a change", "failed" if code else "ended")
        if self._process is None and self._is_outdated and not self._stopping:
            self._process, self._is_outdated = start_child(1, self._arguments), False
            if self._stopping:  # the signal came while it was being started
                self._signal(signal.SIGTERM)

    def _stop(self, number: int) -> None:
        self._stopping = True
        self._signal(number if os.name == "posix" else signal.SIGTERM)

    def _signal(self, number: int) -> None:
        if self._process is not None:
            self._process.send_signal(number)
