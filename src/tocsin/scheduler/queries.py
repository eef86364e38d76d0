"""What the dashboard and the command line read beyond the public calls."""

from collections.abc import Collection, Sequence
from typing import Any

from tocsin._util.secrets import Path
from tocsin.errors import StoreError
from tocsin.model import records
from tocsin.model.findings import Finding, is_problem
from tocsin.model.rows import DAWN
from tocsin.ops import each_host, overview, queries, secrets
from tocsin.ops.health import health, without_store
from tocsin.ops.reviews import up_to_date
from tocsin.scheduler.base import Base, runtime_of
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
        return self._read(lambda db: [*map(records.job_record, up_to_date(db, lambda: each_host.meant_by(db, name)))])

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

    def groups(self, limit: int) -> list[tuple[str, int]]:
        return self._read(lambda db: overview.groups(db, limit))

    def count_in_group(self, group: str) -> int:
        return len(self._read(lambda db: queries.job_names(db, group=group)))

    def job_counts(self) -> tuple[dict[str, int], dict[str, int]]:
        """By state, and by kind of trouble."""
        return self._read(overview.jobs_by_state), self._read(overview.count_troubles)
