"""The calls that find runs, and that change all which they find."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from tocsin import ops
from tocsin._util.aio import awaitable
from tocsin._util.times import Duration, Instant, parse_instant, parse_zone, to_micros
from tocsin.errors import BadInput, Conflict, NotFound, unknown
from tocsin.handlers.tasks import AnyTask, task_name
from tocsin.model.conversions import run_record
from tocsin.model.records import RUN_STATES, Run, RunState
from tocsin.scheduler import checks
from tocsin.scheduler.base import Base
from tocsin.scheduler.runtime import Runtime

if TYPE_CHECKING:
    from tocsin.store.runs import RunFilter


class Filters(TypedDict, total=False):
    """As `runs` takes them."""

    job: checks.JobName | None
    task: AnyTask | str | None
    state: RunState | None
    parent: int | Run | None
    queue: str | None
    tag: str | None
    key: str | None
    host: str | None
    since: Instant | Duration | None
    until: Instant | Duration | None
    search: str | None


class SearchCalls(Base):
    @awaitable
    def runs(
        self,
        job: checks.JobName | None = None,
        task: AnyTask | str | None = None,
        state: RunState | None = None,
        limit: int = 100,
        before: int | Run | Instant | None = None,
        *,
        parent: int | Run | None = None,
        queue: str | None = None,
        tag: str | None = None,
        key: str | None = None,
        host: str | None = None,
        since: Instant | Duration | None = None,
        until: Instant | Duration | None = None,
        search: str | None = None,
    ) -> list[Run]:
        """Newest first, planned ones included. `before` is the last run of the page before, or an instant.

        `since` and `until` bound `enqueued_at`, both included; a duration means that long ago.
        """
        given = Filters(job=job, task=task, state=state, parent=parent, queue=queue, tag=tag, key=key, host=host)
        by_time = isinstance(before, datetime) or (isinstance(before, str) and not before.strip().isdigit())
        zone = parse_zone(self._runtime.settings.tz)
        query = partial(
            ops.queries.run_listing,
            wanted=run_filter(self._runtime, {**given, "since": since, "until": until, "search": search}),
            before_time=to_micros(parse_instant(before, zone, "before")) if by_time else None,
            before_run=None if before is None or by_time else checks.run_number(before),
            limit=checks.count(limit, "limit"),
        )
        return [run_record(row) for row in self._backend.read(query)]

    @awaitable
    def retry_many(self, *, dry_run: bool = False, actor: str | None = None, **filters: Unpack[Filters]) -> int:
        """Retry the failed, cancelled and skipped runs that match and can be retried. Returns how many."""
        return self._change_many(ops.bulk.RETRY, filters, dry_run, actor)

    @awaitable
    def cancel_many(self, *, dry_run: bool = False, actor: str | None = None, **filters: Unpack[Filters]) -> int:
        """Cancel the unfinished runs that match, planned ones included. Returns how many."""
        return self._change_many(ops.bulk.CANCEL, filters, dry_run, actor)

    def _change_many(
        self, action: "ops.bulk.Action", filters: Mapping[str, Any], dry_run: bool, actor: str | None
    ) -> int:
        for name in filters.keys() - Filters.__annotations__.keys():
            raise BadInput(unknown("filter", name, Filters.__annotations__))
        wanted = run_filter(self._runtime, filters)
        if wanted == run_filter(self._runtime, {}):
            raise BadInput(f"{action.name} needs at least one filter, such as a task or a state")
        found = [] if dry_run else self._backend.read(partial(action.find, wanted=wanted))
        total = self._backend.read(partial(action.count_all, wanted=wanted)) if dry_run else len(found)
        if not total and wanted.job is not None:
            self.runs(wanted.job, limit=1)  # tells a misspelt name from a job with nothing to change
        if not found:
            return total
        # First, so that a call that is cut short is on record too.
        self._backend.transact(partial(ops.bulk.audit, action=action, wanted=wanted, count=total, actor=actor))
        count = 0
        for ids in ops.bulk.batches(found):
            with suppress(Conflict, NotFound):  # of a run that goes alone
                count += self._backend.transact(partial(ops.bulk.change, action=action, wanted=wanted, ids=ids))
        return count


def run_filter(runtime: Runtime, given: Mapping[str, Any]) -> "RunFilter":
    from tocsin.store.runs import RunFilter

    task, parent, search = given.get("task"), given.get("parent"), given.get("search")
    return RunFilter(
        job=checks.job_filter(given.get("job")),
        task=None if task is None else checks.name(task_name(task), "task"),
        state=checks.word(given.get("state"), "state", RUN_STATES),
        parent=None if parent is None else checks.run_number(parent),
        queue_name=checks.name(given.get("queue"), "queue"),
        tag=checks.name(given.get("tag"), "tag"),
        key=checks.name(given.get("key"), "key"),
        host=checks.name(given.get("host"), "host"),
        since=checks.moment(runtime, given.get("since"), "since", -1),
        until=checks.moment(runtime, given.get("until"), "until", -1),
        search=checks.search(search),
    )
