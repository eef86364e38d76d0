"""A log that owes nothing to Tocsin: each process appends what it does, and when, to one file."""

import json
import os
import time
from contextlib import contextmanager
from types import SimpleNamespace

from tests.support import lines


def true_time():
    """The machine's, whatever `time.time` has been made to say."""
    return time.clock_gettime(time.CLOCK_REALTIME)


class Journal:
    def __init__(self, path):
        self.path = path

    def write(self, event, **facts):
        line = json.dumps({"event": event, "at": true_time(), "pid": os.getpid()} | facts)
        with self.path.open("ab", buffering=0) as file:  # one write, so lines never mix and a kill loses none
            file.write(f"{line}\n".encode())

    @contextmanager
    def during(self, event, **facts):
        """The entry is for the time from its `since` to its `at`."""
        since = true_time()
        yield
        self.write(event, since=since, **facts)

    def read(self, *events, **facts):
        """The entries of these events, or of all."""
        entries = [e for e in map(json.loads, lines(self.path)) if not events or e["event"] in events]
        return [SimpleNamespace(**e) for e in entries if facts.items() <= e.items()]
