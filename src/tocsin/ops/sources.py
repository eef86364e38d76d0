"""Where an instance's claims would find runs. Nothing here takes a lock."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from tocsin.model.hosts import without_pid
from tocsin.model.pauses import holds_on
from tocsin.model.queues import OTHERS, Served, slots_for
from tocsin.model.rows import BucketRow, HoldRow
from tocsin.ops import limits
from tocsin.store import buckets, queue
from tocsin.store.claiming.base import Claim, Head
from tocsin.store.session import Session

# A poll reads this many runs at the head of each queue.
WINDOW = 100
ANY_NICENESS = 2**31 - 1


class Claimant(NamedTuple):
    """An instance, as its claims know it."""

    owner: int
    host: str  # with its process id
    tasks: tuple[str, ...]  # sorted
    limited: frozenset[str] = frozenset()  # those of its tasks that limits apply to
    queues: Served | None = None
    takes_suspect: bool = True  # see `rules.crashes`


@dataclass
class Source:
    """What one claim draws on: in one queue, either the tasks that have limits or those that have none."""

    queue: str
    tasks: tuple[str, ...]
    is_limited: bool = False
    by_task: bool = False  # see `Claim`
    niceness: int = 0  # of its most urgent run
    queue_at: int = 0
    is_spent: bool = False  # a claim has come back short since the poll


@lru_cache(maxsize=64)
def plain_tasks(tasks: tuple[str, ...], limited: frozenset[str]) -> tuple[str, ...]:
    return tuple(task for task in tasks if task not in limited)


def without_paused(who: Claimant, holds: Sequence[HoldRow]) -> Claimant:
    paused = {(hold.kind, hold.name) for hold in holds}
    tasks = () if paused & holds_on(host=without_pid(who.host)) else who.tasks
    served = (who.queues or {OTHERS: None}) | {name: 0 for kind, name in paused if kind == "queue"}
    return who._replace(tasks=tuple(task for task in tasks if ("task", task) not in paused), queues=served)


def find_sources(db: Session, claim: Claim, who: Claimant, found: queue.Peek) -> tuple[list[Source], set[str]]:
    """Those with a run that may start, and the queues that are headed by runs which a plain claim cannot take."""
    windows = dict(_windows(db, claim)) if found.has_ready else {}
    throttled = dict(_first_throttled(db, claim, who)) if found.has_throttled else {}
    sources, crowded = list[Source](), set[str]()
    for name in windows.keys() | throttled.keys():
        window = windows.get(name, [])
        if slots_for(who.queues, name):
            plain, limited = _split(db, claim._replace(queue=name), who, window, throttled.get(name))
            sources += [source for source in (plain, limited) if source is not None]
        plain_names = set(plain_tasks(who.tasks, who.limited))
        if _is_crowded(window, sum(head.task in plain_names and head.bucket is None for head in window)):
            crowded.add(name)
    return sources, crowded


def _windows(db: Session, claim: Claim) -> Iterator[tuple[str, list[Head]]]:
    """Each queue that has ready runs, with the first `WINDOW` of them."""
    after = ""
    while heads := queue.heads(db, claim._replace(queue=after)):
        groups = [(name, [*group]) for name, group in groupby(heads, lambda head: head.queue)]
        # The last queue of a full page may have been cut short, so the next page starts with it.
        whole = groups[:-1] if len(heads) == WINDOW and len(groups) > 1 else groups
        yield from whole
        if len(heads) < WINDOW:
            return
        after = whole[-1][0]


def _first_throttled(db: Session, claim: Claim, who: Claimant) -> Iterator[tuple[str, list[BucketRow]]]:
    """Each queue that has throttled runs, with its first buckets that have room."""
    name, running = buckets.next_queue(db, ""), limits.count_running(db)
    while name is not None:
        if slots_for(who.queues, name):
            yield name, limits.open_buckets(db, claim._replace(queue=name), running, who.takes_suspect)
        name = buckets.next_queue(db, name)


def _is_crowded(window: Sequence[Head], ours: int) -> bool:
    """A claim in the queue's own order might have to step over a long backlog that is not for it."""
    return len(window) == WINDOW and ours < WINDOW // 2


def _split(
    db: Session, claim: Claim, who: Claimant, window: Sequence[Head], opened: Sequence[BucketRow] | None
) -> tuple[Source | None, Source | None]:
    """One queue's plain and limited source, where they have a run."""
    takes = set(who.tasks)
    ours = [head for head in window if head.task in takes]
    # A run with a bucket shows that limits may apply, even if we have yet to hear of any for its task.
    limited = frozenset(
        who.limited & takes | {row.task for row in opened or ()} | {h.task for h in ours if h.bucket is not None}
    )

    def source(tasks: tuple[str, ...], is_limited: bool) -> tuple[Source, Head | None]:
        heads = [head for head in ours if (head.task in limited) == is_limited]
        by_task = _is_crowded(window, len(heads))
        if by_task and not heads:
            heads = queue.most_urgent(db, claim._replace(tasks=tasks, limit=1, by_task=True))
        niceness, queue_at = heads[0][1:3] if heads else (ANY_NICENESS, 0)
        return Source(claim.queue, tasks, is_limited, by_task, niceness, queue_at), next(iter(heads), None)

    plain, first = source(plain_tasks(who.tasks, limited), False)
    if first is not None and first.bucket is not None:
        return _split(db, claim, who._replace(limited=limited | {first.task}), window, opened)
    other, first_limited = source(tuple(sorted(limited)), True)
    if opened:
        other.niceness, other.queue_at = min((other.niceness, other.queue_at), (opened[0].niceness, 0))
    return plain if first else None, other if first_limited or opened else None
