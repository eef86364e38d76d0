"""A command's output: starred, it goes to the run's log, to `Run.output`, and as far as a log can bear to ours."""

import codecs
import logging
import os
import selectors
import time
from typing import IO

from tocsin._util.log import log
from tocsin._util.sizes import one_line
from tocsin.actions.facts import KEPT_OUTPUT
from tocsin.handlers.context import current, current_attempt

LINE_BYTES = 1000
BURST_LINES = 1000
LINES_PER_SECOND = 100


class Output:
    def __init__(self, pipe: IO[bytes]) -> None:
        run = current()
        self.open = True
        self._pipe = pipe
        self._selector = selectors.PollSelector()
        self._selector.register(pipe, selectors.EVENT_READ)
        self._label = f"{run.job or run.task} (run {run.run_id})"
        self._facts = {"job": run.job, "task": run.task, "run_id": run.run_id}
        self._attempt = current_attempt.get()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held_back = ""  # it may be the start of a secret
        self._tail = b""
        self._unlogged = b""
        self._left_out = 0
        self._allowance = BURST_LINES
        self._allowed_at = time.monotonic()

    def read(self, timeout: float) -> None:
        """Takes in what arrives within `timeout`."""
        if not self._selector.select(timeout):
            return
        chunk = os.read(self._pipe.fileno(), KEPT_OUTPUT)
        if not chunk:
            self.open = False
            self._selector.unregister(self._pipe)
        text, self._held_back = self._attempt.secrets.star_so_far(self._held_back + self._decoder.decode(chunk))
        self._take(text)

    def finish(self) -> str:
        """The last of the output."""
        self.read(0)
        self._take(self._attempt.secrets.star(self._held_back + self._decoder.decode(b"", final=True)))
        if self._unlogged:
            self._log(self._unlogged)
        self._log_gap()
        return self._tail.decode(errors="replace")

    def _take(self, text: str) -> None:
        if chunk := text.encode():
            self._attempt.write_log(text, is_output=True)
            self._tail = (self._tail + chunk)[-KEPT_OUTPUT:]
            if log.isEnabledFor(logging.INFO):
                self._log_lines(self._unlogged + chunk)

    def _log_lines(self, data: bytes) -> None:
        if seconds := int(time.monotonic() - self._allowed_at):
            self._allowance = min(BURST_LINES, self._allowance + seconds * LINES_PER_SECOND)
            self._allowed_at += seconds
        start = 0
        while self._allowance:
            newline = data.find(b"\n", start, start + LINE_BYTES)
            end = start + LINE_BYTES if newline < 0 else newline + 1
            if end > len(data):
                self._unlogged = data[start:]
                return
            self._log(data[start:end])
            self._allowance, start = self._allowance - 1, end
        self._unlogged = b""
        self._left_out += len(data) - start

    def _log(self, line: bytes) -> None:
        self._log_gap()
        log.info("%s: %s", self._label, one_line(line.decode(errors="replace")).rstrip(), extra=self._facts)

    def _log_gap(self) -> None:
        if self._left_out:
            log.info("%s: [%s bytes of output not logged]", self._label, f"{self._left_out:,}", extra=self._facts)
            self._left_out = 0
