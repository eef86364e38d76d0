"""Statements on unfinished runs."""

from collections import Counter
from collections.abc import Collection, Sequence
from operator import itemgetter
from typing import NamedTuple

from sqlalchemy import BigInteger, bindparam, delete, select, text, update

from tocsin.model.rows import AWAITING, LINED_UP, NEVER, SUCCEEDED, RunRow
from tocsin.store.claiming.base import Claim, Head, Success
from tocsin.store.session import Session, chunks, constant, kept_select
from tocsin.store.snapshots import current_ids, may_be_stale
from tocsin.store.tables import history, queue


def _least(column: str, table: str, condition: str) -> str:
    """Not `min`, for which PostgreSQL reads every row while its statistics still say that there are few."""
    return f"(SELECT {column} FROM {table} WHERE namespace = :namespace AND {condition} ORDER BY {column} LIMIT 1)"


_NEXT_TIMER = _least("queue_at", "tocsin_queue", "state = 'timed'")
_NEXT_TIMEOUT = _least("expires_at", "tocsin_queue", f"state = '{AWAITING}' AND expires_at IS NOT NULL")
_EXPIRING = "job IS NULL AND expires_at IS NOT NULL AND started_at IS NULL"
_NEXT_EXPIRY = _least("expires_at", "tocsin_queue", _EXPIRING)
_NEXT_END_OF_HOLD = _least("ends_at", "tocsin_holds", "ends_at IS NOT NULL")
_NEXT_REVIEW = _least("review_at", "tocsin_jobs", "review_at IS NOT NULL")

_NEXT_SUCCESS = _least("queue_at", "tocsin_queue", "state = 'succeeded'")
_NEXT_RECEIVE_TIMEOUT = _least("queue_at", "tocsin_queue", f"state = 'receiving' AND queue_at < {NEVER}")
_NEW_MESSAGE = _least("id", "tocsin_messages", "is_new = 1")
_PEEK = f"""SELECT {_NEXT_TIMER}, {_NEXT_TIMER.replace("SELECT queue_at", "SELECT queue")}, {_NEXT_REVIEW},
    {_least("queue", "tocsin_queue", "state = 'ready'")} IS NOT NULL,
    {_least("opens_at", "tocsin_buckets", "opens_at IS NOT NULL")} IS NOT NULL,
    {_least("kind", "tocsin_holds", "1 = 1")} IS NOT NULL"""

_BY_ID = kept_select(queue).with_hint(queue, "FORCE INDEX (PRIMARY)", "mysql")
_LOCKING = {skip: _BY_ID.order_by(queue.c.id).with_for_update(skip_locked=skip) for skip in (False, True)}
_NOT_LINED_UP = kept_select(queue, queue.c.id).where(queue.c.state != LINED_UP)
_LOCKING_NOT_LINED_UP = kept_select(queue).where(queue.c.state != LINED_UP).with_for_update()
_IN_BRIEF = "id task job kind state scheduled_for started_at finished_at review_by policy notes_json"
_BRIEF_RUNS = kept_select(queue, *(queue.c[name] for name in _IN_BRIEF.split()))
_SUCCESSES = kept_select(queue, queue.c.job).where(queue.c.state == constant(SUCCEEDED))
_SUCCESS_OF_JOB = _SUCCESSES.where(queue.c.job == bindparam("job")).limit(1)
_URGENT_SUCCESSES = (
    _SUCCESSES.where(queue.c.queue_at > bindparam("after"), queue.c.queue_at <= bindparam("by"))
    .order_by(queue.c.queue_at)
    .limit(bindparam("limit", type_=BigInteger))
)


class Peek(NamedTuple):
    timer_at: int | None  # of the next timed run
    timer_queue: str | None
    review_at: int | None
    has_ready: bool
    has_throttled: bool
    has_holds: bool


def get(db: Session, ids: Collection[int]) -> list[RunRow]:
    return [RunRow(*values) for values in db.ask_among(_BY_ID, queue.c.id, sorted(ids))]


def lock(db: Session, ids: Collection[int], *, skip_locked: bool = False) -> list[RunRow]:
    return [RunRow(*values) for values in db.ask_among(_LOCKING[skip_locked], queue.c.id, sorted(ids))]


def ids_of_jobs(db: Session, jobs: Sequence[str]) -> list[int]:
    """Of all these jobs' runs but the lined-up ones."""
    return [*current_ids(db, lambda db: db.ask_among(_NOT_LINED_UP, queue.c.job, jobs))]


def lock_of_jobs(db: Session, jobs: Sequence[str]) -> list[RunRow]:
    if db.dialect.locks_index_first:
        return lock(db, ids_of_jobs(db, jobs))
    found = db.ask_among(_LOCKING_NOT_LINED_UP, queue.c.job, jobs)
    return [RunRow(*values) for values in sorted(found, key=itemgetter(0))]


def lock_lined_up(db: Session, job: str, limit: int | None) -> list[RunRow]:
    lined_up = select(queue.c.id).where(db.ours(queue), queue.c.job == job, queue.c.state == LINED_UP)
    return lock(db, current_ids(db, lambda db: db.rows(lined_up.order_by(queue.c.id).limit(limit))))


def with_key(db: Session, key: str) -> RunRow | None:
    query = db.select(queue, queue.c.dedupe_key == key)
    held = db.load(RunRow, query)
    if db.read_outside and (held or db.retried):
        # A caller's snapshot may miss the run that has the key now, or show one that has finished since.
        finished = select(history.c.id).where(history.c.id.in_([run.id for run in held]))
        current, ended = db.read_outside(lambda now: (now.load(RunRow, query), now.column(finished)))
        held = [run for run in held if run.id not in ended] or current
        if ended and not held and db.retried and may_be_stale(db):
            held = db.load(RunRow, query.with_for_update(read=True))  # the ended run hides the caller's own
    return next(iter(held), None)


def owned_by(db: Session, owner: int, tokens: Sequence[int] | None = None) -> list[RunRow]:
    """What an instance is running, or has reserved for it."""
    query = db.select(queue, queue.c.owner == owner)
    return db.load(RunRow, query if tokens is None else query.where(queue.c.token.in_(tokens)))


def ids_owned_after(db: Session, owner: int, after: int, limit: int) -> list[int]:
    # Sorted here, or a planner would be tempted to walk the whole queue by its key.
    return sorted(id for id in db.column(select(queue.c.id).where(queue.c.owner == owner)) if id > after)[:limit]


def owners(db: Session) -> set[int]:
    # The namespace is not a condition, or a planner would be tempted by an index that lists every waiting run.
    found = db.fetch("SELECT owner, min(namespace) FROM tocsin_queue WHERE owner > 0 GROUP BY owner")
    return {owner for owner, namespace in found if namespace == db.namespace}


def claims(db: Session, ids: Sequence[int]) -> dict[int, tuple[int | None, int]]:
    """By id: the token, and whether someone asked to cancel."""
    columns = select(queue.c.id, queue.c.token, queue.c.cancelling)
    return {
        row[0]: (row[1], row[2]) for piece in chunks(ids) for row in db.rows(columns.where(db.among(queue.c.id, piece)))
    }


def timed_out(db: Session, now: int, limit: int) -> list[RunRow]:
    """The runs that have waited too long, for input or to start."""
    awaiting = db.select(queue, queue.c.state == constant(AWAITING), queue.c.expires_at <= now)
    unstarted = db.select(queue, queue.c.expires_at <= now).where(text(_EXPIRING))
    return [run for query in (awaiting, unstarted) for run in db.load(RunRow, query.limit(limit))]


def next_timeout(db: Session) -> int | None:
    found = db.fetch(f"SELECT {_NEXT_TIMEOUT}, {_NEXT_EXPIRY}, {_NEXT_END_OF_HOLD}")[0]
    return min((at for at in found if at is not None), default=None)


def next_timer(db: Session) -> int | None:
    timer: int | None = db.fetch(f"SELECT {_NEXT_TIMER}")[0][0]
    return timer


def peek(db: Session) -> Peek:
    """One cheap query, which is all that an idle worker asks."""
    return Peek(*db.fetch(_PEEK)[0])


def heads(db: Session, claim: Claim) -> list[Head]:
    return sorted(Head(*values) for values in db.dialect.claiming.heads(db.conn, claim))


def most_urgent(db: Session, claim: Claim) -> list[Head]:
    return sorted(Head(*values) for values in db.dialect.claiming.most_urgent(db.conn, claim)) if claim.tasks else []


def promote(db: Session, now: int, *, newest: bool = False) -> None:
    db.dialect.claiming.promote(db.conn, db.namespace, now, newest=newest)


def claim(db: Session, wanted: Claim) -> list[RunRow]:
    return [RunRow(*values) for values in db.dialect.claiming.claim(db.conn, wanted)]


def succeed(db: Session, successes: Sequence[Success], *, archive: bool) -> int:
    return db.dialect.claiming.succeed(db.conn, successes, archive=archive)


def for_planner(db: Session) -> tuple[int | None, int | None, bool]:
    """By when the most urgent uncounted success needs its job's review, when the next wait for a message times out,
    and whether there are new messages.
    """
    review_by, timeout_at, message = db.fetch(f"SELECT {_NEXT_SUCCESS}, {_NEXT_RECEIVE_TIMEOUT}, {_NEW_MESSAGE}")[0]
    return review_by, timeout_at, message is not None


def jobs_with_successes(db: Session, *, job: str | None = None) -> set[str]:
    """The jobs that have yet to count a success."""
    if job is None:
        return jobs_to_review(db, -NEVER, NEVER, NEVER)
    return {name for (name,) in db.ask(_SUCCESS_OF_JOB, job=job)}


def jobs_to_review(db: Session, after: int, by: int, limit: int) -> set[str]:
    """The most urgent of those, among the jobs that must count it within this span."""
    return {name for (name,) in db.ask(_URGENT_SUCCESSES, after=after, by=by, limit=limit)}


def lone_successes(db: Session, jobs: Sequence[str]) -> dict[str, RunRow]:
    """By job, where a success is its only run here: as much of that as a review reads. The job's lock guards it."""
    found = db.ask_among(_BRIEF_RUNS, queue.c.job, jobs)
    counts, successes = Counter(values[2] for values in found), {}
    for id, task, job, kind, state, at, began, ended, review_by, policy, notes in found:
        if state == SUCCEEDED and counts[job] == 1:
            run = successes[job] = RunRow(id, task, job, kind, state, 0, at, at, at, "{}", began)
            run.finished_at, run.review_by, run.policy, run.notes_json = ended, review_by, policy, notes
    return successes


def move_planned(db: Session, task: str, old: str, new: str) -> None:
    """The unstarted runs of a task's jobs follow it to another queue, unless their job names its own."""
    inherits = queue.c.policy.is_(None) | ~queue.c.policy.contains('"queue":')
    planned = (queue.c.job.is_not(None), queue.c.task == task, queue.c.queue == old, queue.c.started_at.is_(None))
    for piece in chunks(db.column(select(queue.c.id).where(db.ours(queue), *planned, inherits))):
        db.execute(update(queue).where(db.among(queue.c.id, piece)).values(queue=new))


def save_checkpoint(db: Session, run: RunRow, checkpoint: str | None) -> bool:
    """Fenced: false if the claim is no longer ours. It also locks the row until the transaction ends."""
    ours = update(queue).where(queue.c.id == run.id, queue.c.token == run.token)
    return db.execute(ours.values(checkpoint=checkpoint)) == 1


def save_notes(db: Session, run: RunRow) -> None:
    """Of a run that this transaction has locked."""
    db.execute(update(queue).where(queue.c.id == run.id).values(notes_json=run.notes_json))


def add(db: Session, runs: Sequence[RunRow]) -> None:
    db.insert_numbered(queue, runs)


def add_copies(db: Session, like: RunRow, arguments: Sequence[str]) -> None:
    db.insert_copies(queue, like, "args", arguments)


def rewrite(db: Session, runs: Sequence[RunRow]) -> None:
    db.upsert(queue, runs)


def remove(db: Session, runs: Sequence[RunRow]) -> None:
    if len(runs) == 1:
        db.change("DELETE FROM tocsin_queue WHERE id = :id", id=runs[0].id)
        return
    for piece in chunks([run.id for run in runs]):
        db.execute(delete(queue).where(db.among(queue.c.id, piece)))


def archive(db: Session, runs: Sequence[RunRow]) -> None:
    remove(db, runs)
    db.insert(history, runs)


def move_to_history(db: Session, ids: Sequence[int]) -> None:
    """Archive successes just as they are stored."""
    db.dialect.claiming.move_to_history(db.conn, ids)


def restore(db: Session, runs: Sequence[RunRow]) -> None:
    for piece in chunks([run.id for run in runs]):
        db.execute(delete(history).where(db.among(history.c.id, piece)))
    db.insert(queue, runs)
