"""A page of jobs, with counts by state and by group that follow its other filters."""

from typing import Any, NamedTuple

from tocsin.model.records import JOB_STATES
from tocsin.ops.overview import JobView, count_troubles, job_views
from tocsin.ops.queries import state_filter
from tocsin.rules.review import OVERDUE_AFTER
from tocsin.store import jobs, overview
from tocsin.store.session import Session

# No index finds a text, so the jobs are read for it once. Only if more than this many have it, each count reads again.
NAMED = 5_000


class JobFilter(NamedTuple):
    search: str | None
    state: str | None  # or one of `JOB_TROUBLES`
    group: str | None = None


class JobPage(NamedTuple):
    jobs: list[JobView]
    counts: dict[str, int]  # by state and by kind of trouble
    groups: list[tuple[str, int]]


def page(db: Session, wanted: JobFilter, after: str | None, limit: int, groups: int) -> JobPage:
    text = _text_filter(db, wanted.search)
    if wanted.search is None and wanted.group is None:
        counts = overview.jobs_by_state(db) | count_troubles(db)
    else:
        counts = overview.count_matching(db, JOB_STATES, db.now() - OVERDUE_AFTER, group_name=wanted.group, **text)
    return JobPage(
        job_views(db, state=wanted.state, group_name=wanted.group, after=after, limit=limit, **text),
        counts,
        overview.groups(db, "", groups, **text, **state_filter(db, wanted.state)),
    )


def group_page(db: Session, wanted: JobFilter, after: str, limit: int) -> list[tuple[str, int]]:
    return overview.groups(db, after, limit, **_text_filter(db, wanted.search), **state_filter(db, wanted.state))


def _text_filter(db: Session, text: str | None) -> dict[str, Any]:
    if text is None:
        return {}
    names = jobs.with_text(db, text, NAMED + 1)
    return {"search": text} if len(names) > NAMED else {"among": names}
