"""Shares an instance's free slots among the sources of runs (G9)."""

from collections import Counter
from collections.abc import Sequence
from itertools import count
from math import ceil
from typing import NamedTuple

from tocsin.model.queues import Served, slots_for
from tocsin.ops.sources import ANY_NICENESS, Source

MAX_REMEMBERED = 10_000


class Share(NamedTuple):
    """What one claim may take."""

    source: Source
    limit: int
    max_niceness: int = ANY_NICENESS
    room: int = 0  # the slots that it is a share of
    fills_queue: bool = False  # `limit` is all that its queue may take


class Sharing:
    """The most urgent source goes first, and among equals that of the queue with the fewest running.

    Quick runs may all have ended by the next claim, so by that alone their source would win for ever, whatever it left
    unused. So claims come in rounds: what one leaves goes to the sources that have not had a turn.
    """

    def __init__(self, queues: Served | None) -> None:
        self._queues = queues
        self._round: dict[tuple[str, bool], int] = {}  # by source that has had a turn: how urgent it still counts as
        self._members: set[tuple[str, bool]] = set()  # the sources that were waiting when the round began
        self._left = 0  # of the round's slots
        self._turns: dict[object, int] = {}  # by queue and by source: the number of its latest claim
        self._numbers = count(1)

    def choose(self, sources: Sequence[Source], running: Counter[str], room: int) -> Share | None:
        def turn(source: Source) -> tuple[int, ...]:
            key, queue = _key(source), source.queue
            niceness = max(source.niceness, self._round.get(key, source.niceness))
            turns = self._turns.get(queue, 0), self._turns.get(key, 0)
            return niceness, key in self._round, running[queue], *turns, source.queue_at

        sources = sorted((each for each in sources if self.free_in(each.queue, running) > 0), key=turn)
        if not (self._round and sources and _key(sources[0]) in self._members - self._round.keys()):
            self._round, self._members = {}, set(map(_key, sources))
            sources.sort(key=turn)
        if not sources:
            return None
        first, nicenesses = sources[0], [turn(source)[0] for source in sources]
        room, free = min(room, self._left) if self._round else room, self.free_in(first.queue, running)
        equals = {source.queue for source in sources[: nicenesses.count(nicenesses[0])]}
        limit = int(min(ceil(room / len(equals)), free))
        return Share(first, limit, nicenesses[1] if sources[1:] else ANY_NICENESS, room, limit == free)

    def free_in(self, queue: str, running: Counter[str]) -> float:
        return slots_for(self._queues, queue) - running[queue]

    def note_claim(self, share: Share, taken: int) -> None:
        source = share.source
        if len(self._turns) > MAX_REMEMBERED:
            self._turns.clear()
        self._turns[source.queue] = self._turns[_key(source)] = next(self._numbers)
        if taken < share.limit:  # whatever it still has is less urgent than this claim allowed
            source.niceness, source.is_spent = min(share.max_niceness + 1, ANY_NICENESS), True
        self._round[_key(source)] = ANY_NICENESS if share.fills_queue and not source.is_spent else source.niceness
        self._left = share.room - taken
        if self._left <= 0:
            self._round.clear()


def _key(source: Source) -> tuple[str, bool]:
    return source.queue, source.is_limited
