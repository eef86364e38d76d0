"""How an instance spends its time: live, or stepped by `tick()`."""

from typing import NamedTuple

from tocsin.store.database import Store


class Pacing(NamedTuple):
    is_live: bool  # false under `tick()`, which runs what is due and never waits for what is not
    poll: float  # the longest pause between two polls of the store
    follows_real_time: bool  # so sleeping brings a timed run nearer
    claims_ahead: bool  # see `ops.claims.claim_at`

    @classmethod
    def of(cls, store: Store, *, is_live: bool) -> "Pacing":
        real_clock = store.clock.manual is None
        # While it waited for its instant, a claim made ahead would hold SQLite's only write lock.
        return cls(
            is_live, store.poll_seconds if real_clock else 0.02, is_live and real_clock, not store.has_one_writer
        )
