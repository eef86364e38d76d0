"""What an instance knows of its own lease."""

import os
import secrets
import time
from math import inf

from tocsin._util.times import micros
from tocsin.model.rows import InstanceRow, dumps
from tocsin.model.settings import Settings

# Work stops when this share of the lease has passed with no renewal, which leaves the rest for it to wind down.
TRUSTED_SHARE = 0.8


def random_id() -> int:
    return secrets.randbits(53) or 1  # small enough to pass through JSON as a number


class Lease:
    """The heartbeat writes it. The dispatcher and the watchdog read it, to start and stop work."""

    def __init__(self, settings: Settings) -> None:
        length, host = micros(settings.lease), f"{settings.host_name}:{os.getpid()}"
        plans, works = int(settings.plan), int(settings.work)
        self.row = InstanceRow(
            random_id(),
            0,
            settings.name,
            host,
            plans,
            works,
            settings.slots,
            started_at=0,
            heartbeat_at=0,
            lease=length,
            shortest_lease=length,
        )
        self.row.queues = None if settings.queues is None else dumps(settings.queues)
        self.renewed_at = -inf  # by `time.monotonic()`
        self.lapses = 0  # how often it has run out, or may have

    def time_left(self, lease: float) -> float:
        """For how many more seconds work under a lease of that length is certainly ours."""
        return self.renewed_at + TRUSTED_SHARE * lease - time.monotonic()
