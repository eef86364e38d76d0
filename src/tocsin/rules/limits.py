"""`concurrency`, `rate`, `limit_by` and pools: whether one more run may start."""

from functools import lru_cache

from tocsin._util.digests import digest
from tocsin._util.times import micros
from tocsin.model.definitions import FIRST
from tocsin.model.policy import Policy, has_own_limits
from tocsin.model.rows import DEFAULT_QUEUE, BucketRow, RunRow, dumps, loads
from tocsin.rules.crashes import is_suspect

# Starts this close together are remembered as one, at the later time, so that a high rate keeps a short record.
SLICES_PER_WINDOW = 1000


def bucket_of(run: RunRow, policy: Policy, schema: str) -> str:
    """Names the runs of a task that wait in one line when throttled. It is a digest, as arguments may be secret.

    The part before any "/" says which runs are counted together. Those that wait for different things, such as two
    queues or hosts, get different endings, so that neither stands in the other's way.
    """
    job, value = run.job if has_own_limits(run.policy) else None, _limit_value(run, policy, schema)
    counted = "" if job is None and value is None else _digest([job, str(value)], 12)
    apart = [run.queue, policy.pool, is_suspect(run), *filter(None, [run.only_host])]
    return counted if apart == [DEFAULT_QUEUE, None, False] else f"{counted}/{_digest(apart, 3)}"


def counted_part(bucket: str | None) -> str:
    return (bucket or "").partition("/")[0]


def pool_bucket_of(run: RunRow, policy: Policy, schema: str) -> str | None:
    """Names the runs, of any task, that are counted together in a pool."""
    value = _limit_value(run, policy, schema)
    return policy.pool and _digest([policy.pool, None if value is None else str(value)], 12)


def _limit_value(run: RunRow, policy: Policy, schema: str) -> object:
    if not policy.limit_by or not isinstance(args := loads(run.args), dict):
        return None
    is_first, default = _parameter(schema, policy.limit_by)
    return args.get(policy.limit_by, args.get(FIRST, default) if is_first else default)


def _digest(value: object, size: int) -> str:
    return digest(dumps(value), size)


@lru_cache(maxsize=1024)
def _parameter(schema: str, name: str) -> tuple[bool, object]:
    """Whether a pipe fills this parameter, and the value that it has when it is left out."""
    parameters = loads(schema, {}).get("properties", {})
    return name == next(iter(parameters), None), parameters.get(name, {}).get("default")


class LimitCounter:
    """One bucket's running runs and recent starts, during one claim."""

    def __init__(self, row: BucketRow, running: int, now: int) -> None:
        self._row = row
        self._running = running
        self._now = now
        self._starts: list[list[int]] = loads(row.starts, [])

    def closed_until(self, limits: Policy) -> int | None:
        """None if one more run may start; otherwise when it is worth asking again."""
        if limits.rate is not None:
            window = micros(limits.rate.window)
            self._starts = [pair for pair in self._starts if pair[0] + window > self._now]
            if sum(count for _, count in self._starts) >= limits.rate.starts:
                return self._starts[0][0] + window
        return self._now if limits.concurrency is not None and self._running >= limits.concurrency else None

    def count_start(self, limits: Policy) -> None:
        self._running += 1
        if limits.rate is not None:
            now, window = self._now, micros(limits.rate.window)
            grain = max(window // SLICES_PER_WINDOW, 1)
            if self._starts and self._starts[-1][0] // grain >= now // grain:
                self._starts[-1] = [max(self._starts[-1][0], now), self._starts[-1][1] + 1]
            else:
                self._starts.append([now, 1])
            self._row.stale_at = self._starts[-1][0] + window

    def save(self) -> None:
        self._row.starts = dumps(self._starts)
