"""What the health rule judges. `ops.health` reads it from the store."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tocsin.model.definitions import Manifest
from tocsin.model.findings import Finding
from tocsin.model.policy import Policy
from tocsin.model.rows import HoldRow, InstanceRow, JobRow, RunRow


class Waiting(NamedTuple):
    """The runs of one task in one queue that are due, and wait only for a worker or a limit."""

    queue: str
    task: str
    runs: int
    since: int
    host: str | None = None  # the only one that may run them


class Incident(NamedTuple):
    """The runs of one job or task that failed, or were dropped, in the last day and have not been made good."""

    latest: RunRow
    runs: int


class Difference(NamedTuple):
    """A job that instances declare differently."""

    job: str
    since: int
    versions: list[list[int]]  # the ids of the instances that agree


@dataclass
class Facts:
    """Each list of jobs or runs is cut short, so that reading them stays quick when everything is in trouble."""

    now: int
    instances: list[InstanceRow] = field(default_factory=list)
    self_reports: dict[int, list[Finding]] = field(default_factory=dict)  # by instance: what it finds with itself
    manifests: dict[int, Manifest] = field(default_factory=dict)  # by live instance; read only if work has waited
    all_paused: str | None = None  # says so, with any end and reason
    holds: list[HoldRow] = field(default_factory=list)
    overdue: list[str] = field(default_factory=list)
    suspended: list[RunRow] = field(default_factory=list)  # runs with steps that may keep an overdue job's turn
    jobs: list[JobRow] = field(default_factory=list)  # those that may be in trouble
    jobs_read_at: int = 0  # a planner may have moved them on since `now`
    waiting: list[Waiting] = field(default_factory=list)
    running: list[tuple[RunRow, Policy]] = field(default_factory=list)  # those that have a `warn_after`
    incidents: list[Incident] = field(default_factory=list)
    undelivered: list[RunRow] = field(default_factory=list)  # alerts that failed, and were the last to their target
    differences: list[Difference] = field(default_factory=list)
    only_job: str | None = None  # the facts are those that bear on this job

    @property
    def live(self) -> list[InstanceRow]:
        return [row for row in self.instances if row.is_live(self.now)]
