"""What the dashboard and the command line read beyond the public calls."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tocsin._util.secrets import Path
from tocsin.errors import StoreError
from tocsin.model import records
from tocsin.model.conversions import audit_record, job_record, run_record
from tocsin.model.facts import Waiting
from tocsin.model.findings import Finding, is_problem
from tocsin.model.rows import DAWN, HoldRow
from tocsin.ops import capacity, each_host, job_search, logs, overview, queries, run_view, secrets
from tocsin.ops.health import health, without_store
from tocsin.ops.reviews import up_to_date
from tocsin.scheduler import checks
from tocsin.scheduler.base import Base, runtime_of
from tocsin.scheduler.search_calls import run_filter
from tocsin.store.session import Session


class Queries:
    """Typed, read-only questions about a scheduler and its store."""

    def __init__(self, app: Base) -> None:
        self._runtime = runtime_of(app)
        self._read = self._runtime.backend.read
        self.settings = self._runtime.settings

    @property
    def store_name(self) -> str:
        return self._runtime.backend.store.location.name

    def check_store(self) -> None:
        """Raises if it is missing or cannot be reached."""
        self._runtime.backend.store.open()

    def local_problems(self) -> list[Finding]:
        """Those of this process's own instance."""
        return [*filter(is_problem, self._runtime.lifecycle.report().findings)]

    def job_health(self, name: str) -> records.Health:
        own = self._runtime.lifecycle.report()
        try:
            return self._read(lambda db: health(db, own, name))
        except StoreError as error:
            return without_store(str(error), own)

    def now(self) -> int:
        return self._read(Session.now)

    def instances(self) -> list[records.Instance]:
        return self._read(overview.instance_records)

    def holds(self) -> list[tuple[str, str]]:
        """The kind and name of each paused queue, task and host."""
        return self._read(overview.held)

    def count_running(self, kind: str, name: str) -> int:
        """The runs under way in a queue, of a task or on a host."""
        return self._read(lambda db: overview.count_running(db, kind, name))

    def figures(self) -> overview.Figures:
        own = self._runtime.lifecycle.report()
        return self._read(lambda db: overview.figures(db, own))

    def attention(self, since: int, limit: int) -> overview.Attention:
        return self._read(lambda db: overview.attention(db, since, limit))

    def job_metrics(self, limit: int) -> list[overview.JobMetrics]:
        return self._read(lambda db: overview.job_metrics(db, limit))

    def task_totals(self, since: int) -> tuple[list[str], list[overview.TaskTotals]]:
        return self._read(lambda db: overview.task_totals(db, since))

    def schemas(self, tasks: Collection[str]) -> dict[str, dict[str, Any]]:
        return self._read(lambda db: overview.schemas_of(db, tasks))

    def jobs_meant_by(self, name: str) -> list[records.Job]:
        """The job of that name, or each host's."""
        return self._read(lambda db: [*map(job_record, up_to_date(db, lambda: each_host.meant_by(db, name)))])

    def schema_of_job(self, name: str) -> dict[str, Any]:
        task = self.jobs_meant_by(name)[0].task
        return self.schemas([task]).get(task, {})

    def secret_paths(self) -> dict[str, list[Path]]:
        """By task, where any version of it has had secret arguments."""
        return self._read(secrets.remembered)

    def job(self, name: str) -> overview.JobView:
        return self._read(lambda db: overview.job_view(db, name))

    def jobs(self, **filters: Any) -> list[overview.JobView]:
        return self._read(lambda db: overview.job_views(db, **filters))

    def add_recent_runs(self, views: Sequence[overview.JobView], each: int, since: int = DAWN) -> None:
        self._read(lambda db: overview.add_recent_runs(db, views, each, since))

    def groups(self, wanted: job_search.JobFilter, after: str, limit: int) -> list[tuple[str, int]]:
        return self._read(lambda db: job_search.group_page(db, wanted, after, limit))

    def count_in_group(self, group: str) -> int:
        return len(self._read(lambda db: queries.job_names(db, group=group)))

    def job_page(self, wanted: job_search.JobFilter, after: str | None, limit: int, groups: int) -> job_search.JobPage:
        return self._read(lambda db: job_search.page(db, wanted, after, limit, groups))

    def run(self, run_id: int) -> run_view.RunView:
        return self._read(lambda db: run_view.run_view(db, checks.run_number(run_id)))

    def steps(self, run_id: int, through: int | None = None) -> run_view.Steps | None:
        return self._read(lambda db: run_view.steps_of(db, checks.run_number(run_id), through))

    def end_of_log(self, run_id: int, attempt: int, size: int) -> logs.LogEnd:
        return self._read(lambda db: logs.read_end(db, run_id, attempt, size))

    def run_page(
        self, filters: Mapping[str, Any], before: int | None, limit: int
    ) -> tuple[list[records.Run], tuple[int, int] | None]:
        """If the search stopped short, also the `enqueued_at` and the id of the last run that it read."""
        wanted, last = run_filter(self._runtime, filters), None if before is None else checks.run_number(before)
        rows, edge = self._read(lambda db: queries.run_page(db, wanted, last, limit))
        return [*map(run_record, rows)], edge

    def instant(self, value: str, what: str) -> int | None:
        """A duration means that long ago."""
        return checks.moment(self._runtime, value, what, -1)

    def audit_page(
        self, text: str, job: str | None, before: int | None, limit: int
    ) -> tuple[list[records.AuditEntry], int | None]:
        """If the search stopped short, also the id of the last entry that it read."""
        rows, edge = self._read(lambda db: queries.audit_search(db, text, job, before, limit))
        return [*map(audit_record, rows)], edge

    def hold(self, kind: str, name: str) -> HoldRow | None:
        return self._read(lambda db: capacity.hold(db, kind, name))

    def waiting(self) -> list[Waiting]:
        return self._read(capacity.waiting)

    def queue_names(self) -> list[str]:
        return sorted(self._read(capacity.queue_names))

    def queues(self) -> list[capacity.QueueView]:
        return self._read(capacity.queue_views)

    def pools(self) -> list[capacity.PoolView]:
        return self._read(capacity.pool_views)

    def hosts(self) -> list[capacity.HostView]:
        return self._read(capacity.host_views)

    def task_standing(self) -> capacity.TaskStanding:
        return self._read(capacity.task_standing)
