"""`concurrency`, `rate` and `limit_by`: whether one more run may start."""

from functools import lru_cache
from hashlib import blake2b

from tocsin._util.times import micros
from tocsin.model.definitions import FIRST
from tocsin.model.policy import Policy, has_own_limits
from tocsin.model.rows import BucketRow, RunRow, dumps, loads

# Starts this close together are remembered as one, at the later time, so that a high rate keeps a short record.
SLICES_PER_WINDOW = 1000


def bucket_of(run: RunRow, policy: Policy, schema: str = "{}") -> str:
    """Names the runs of a task that are counted together. It is a digest, since arguments may be secret."""
    job = run.job if has_own_limits(run.policy) else None
    value = None
    if policy.limit_by and isinstance(args := loads(run.args), dict):
        is_first, default = _parameter(schema, policy.limit_by)
        value = args.get(policy.limit_by, args.get(FIRST, default) if is_first else default)
    if job is None and value is None:
        return ""
    return blake2b(dumps([job, str(value)]).encode(), digest_size=12).hexdigest()


@lru_cache(maxsize=1024)
def _parameter(schema: str, name: str) -> tuple[bool, object]:
    """Whether a pipe fills this parameter, and the value that it has when it is left out."""
    parameters = loads(schema, {}).get("properties", {})
    return name == next(iter(parameters), None), parameters.get(name, {}).get("default")


class LimitCounter:
    """One bucket during one claim."""

    def __init__(self, row: BucketRow, running: int, now: int) -> None:
        self.row = row
        self.refused = False
        self._running = running
        self._now = now
        self._starts: list[list[int]] = loads(row.starts, [])

    def admit(self, policy: Policy) -> bool:
        """Count one more start if the limits allow it; if not, note when the bucket is worth another look."""
        row, now, rate = self.row, self._now, policy.rate
        row.concurrency = policy.concurrency
        if rate is not None:
            window = micros(rate.window)
            self._starts = [pair for pair in self._starts if pair[0] + window > now]
            if sum(count for _, count in self._starts) >= rate.starts:
                row.opens_at, self.refused = self._starts[0][0] + window, True
                return False
        if policy.concurrency is not None and self._running >= policy.concurrency:
            row.opens_at, self.refused = now, True
            return False
        self._running += 1
        if rate is not None:
            grain = max(window // SLICES_PER_WINDOW, 1)
            if self._starts and self._starts[-1][0] // grain >= now // grain:
                self._starts[-1] = [max(self._starts[-1][0], now), self._starts[-1][1] + 1]
            else:
                self._starts.append([now, 1])
            row.stale_at = self._starts[-1][0] + window
        return True

    def close(self) -> BucketRow:
        self.row.starts = dumps(self._starts)
        return self.row
