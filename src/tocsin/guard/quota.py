"""A principal's quota: `max_jobs` places, each good for one run in every `min_period`."""

from tocsin._util.digests import digest
from tocsin._util.times import duration_in_words, from_micros, micros
from tocsin.guard.limits import Limits
from tocsin.guard.refusals import Refused
from tocsin.model.rows import HOUR, SECOND, UNFINISHED, JobRow, dumps, loads
from tocsin.ops.unit_of_work import UnitOfWork
from tocsin.store import named_locks, principals, runs

WITHDRAWAL = 10  # what removing an unanswered request counts for, since a person was alerted to it


class Quota:
    """Holds the principal's lock until the transaction ends, so make it before locking any job."""

    def __init__(self, work: UnitOfWork, principal: str, limits: Limits) -> None:
        self._work = work
        self._principal = principal
        self._limits = limits
        self._period = micros(limits.min_period)
        self._step = HOUR // limits.max_churn
        self._mark = f"principal:{digest(principal, 16)}"
        named_locks.lock(work.db, self._mark)
        work.now = max(work.now, work.db.now())
        stored = loads(named_locks.get(work.db, self._mark), {})
        self._starts: list[int] = stored.get("starts", [])  # of the last runs of the jobs that were lately removed
        self._calm_at: int = max(stored.get("calm_at", 0), work.now)  # when its churn will have been forgotten

    def admit(self, first_run: int, *, pending: bool) -> None:
        limits, held = self._limits, self._held()
        if len(held) >= limits.max_jobs:
            raise Refused(
                "quota_exceeded",
                f"max_jobs is {limits.max_jobs}, and you have {len(held)} that are active, paused or waiting for "
                "approval: remove one, or wait until one is done",
            )
        if pending:
            self.admit_request(held)
        self._refuse_churn()
        self._refuse_unrested(first_run, places=limits.max_jobs - len(held))

    def admit_request(self, held: list[JobRow] | None = None) -> None:
        """For one more job that waits for approval."""
        limits = self._limits
        waiting = sum(job.state == "pending_approval" for job in (self._held() if held is None else held))
        if waiting >= limits.max_pending:
            raise Refused(
                "quota_exceeded",
                f"max_pending is {limits.max_pending}, and you have {waiting} waiting for approval: remove one, wait "
                f"for an answer, or ask for a single run within {duration_in_words(limits.max_horizon)}, "
                "which needs no approval",
            )

    def admit_sooner(self, job: JobRow, first_run: int) -> None:
        """For a job whose next run an update brings forward. Its own last run counts, as does a place that rests."""
        now, own = self._work.now, self._work.runs_of(job)
        turns = [run.started_at or now for run in own if run.state in UNFINISHED and run.scheduled_for <= now]
        turns += [run.started_at for run in own if run.started_at is not None] + self._last_starts([job])
        if job.state == "active" and job.cursor_at is not None:
            turns.append(job.cursor_at)
        if turns and first_run < (rested := max(turns) + self._period):
            raise Refused(
                "too_frequent",
                f"the next run would come within min_period ({duration_in_words(self._limits.min_period)}) of this "
                f"job's last: ask for it at {_next_second(rested)} or later, or give that time as starts_at",
            )
        others = sum(other.name != job.name for other in self._held())
        self._refuse_unrested(first_run, places=max(self._limits.max_jobs - others, 1))

    def count_removal(self, job: JobRow) -> None:
        """Never refuses, since a caller can always stop its work. The job's place still rests after its last run."""
        going = [run.started_at for run in self._work.runs_of(job) if run.started_at is not None]
        starts = [*self._starts, *(sorted(going)[-1:] or self._last_starts([job]))]
        self._starts = [start for start in starts if start > self._work.now - self._period]
        self._count(WITHDRAWAL if job.state == "pending_approval" else 1)

    def count_change(self) -> None:
        self._refuse_churn()
        self._count(1)

    def count_alert(self) -> None:
        """For a change, already counted, that a person is alerted to."""
        self._count(WITHDRAWAL - 1)

    def _held(self) -> list[JobRow]:
        return principals.open_jobs(self._work.db, self._principal, self._work.now)

    def _count(self, changes: int) -> None:
        self._calm_at += changes * self._step
        named_locks.put(self._work.db, self._mark, dumps({"starts": self._starts, "calm_at": self._calm_at}))

    def _refuse_churn(self) -> None:
        """Else a loop that undoes its own changes would fill the audit trail and the alerts."""
        if (allowed_at := self._calm_at - HOUR + self._step) > self._work.now:
            raise Refused(
                "quota_exceeded",
                f"max_churn is {self._limits.max_churn}, and you have removed, resumed or changed that many jobs "
                f"in an hour (an unanswered request counts as {WITHDRAWAL}): "
                f"try again at {_next_second(allowed_at)} or later",
            )

    def _refuse_unrested(self, first_run: int, places: int) -> None:
        """Else a chain of one-shots, or removing and creating again, would run as often as it liked."""
        ended = principals.ended_since(self._work.db, self._principal, self._work.now - self._period)
        starts = sorted([*self._starts, *self._last_starts(ended)], reverse=True)
        if len(starts) >= places and first_run < (rested := starts[places - 1] + self._period):
            raise Refused(
                "too_frequent",
                f"a job that is done or removed keeps its place for min_period "
                f"({duration_in_words(self._limits.min_period)}) after its last run, and no other place is free: "
                f"ask for a first run at {_next_second(rested)} or later",
            )

    def _last_starts(self, jobs: list[JobRow]) -> list[int]:
        """A job whose only run was skipped or cancelled, as by `authorize_run`, has had its turn too."""
        unrun = [job for job in jobs if job.last_run is None and job.reason not in ("rejected", "expired")]
        last_runs = runs.finished(self._work.db, [job.last_run for job in jobs if job.last_run is not None])
        times = (*(run.started_at for run in last_runs), *(job.ended_at for job in unrun))
        return [time for time in times if time is not None]


def _next_second(instant: int) -> str:
    return from_micros(-(-instant // SECOND) * SECOND).isoformat()
