"""The jobs that live instances declare differently. They are worked out when instances come and go, for health."""

from collections.abc import Collection, Sequence

from tocsin.model.definitions import Manifest
from tocsin.model.facts import Difference
from tocsin.model.hosts import host_of
from tocsin.model.rows import InstanceRow, dumps, loads
from tocsin.store import named_locks
from tocsin.store.session import Session

_MARK = "differences"
KEPT = 100


def stored(db: Session) -> list[Difference]:
    return [Difference(*each[:3]) for each in loads(named_locks.get(db, _MARK), [])]


def update(db: Session, now: int, live: Sequence[tuple[InstanceRow, Manifest]], omitted: Collection[str]) -> None:
    """`omitted` are the jobs that the newest planner of their program leaves out, which is a difference too."""
    earlier = stored(db)
    since = {each.job: each.since for each in earlier}
    found = [Difference(job, since.get(job, now), versions) for job, versions in _versions(live, omitted).items()]
    found = sorted(found, key=lambda each: (each.since, each.job))[:KEPT]
    if found != earlier:
        named_locks.put(db, _MARK, dumps(found))


def _versions(live: Sequence[tuple[InstanceRow, Manifest]], omitted: Collection[str]) -> dict[str, list[list[int]]]:
    by_job: dict[str, dict[object, list[int]]] = {}
    programs: dict[str, str] = {}
    hosts: dict[str, str | None] = {}
    with_digests = all(row.format for row, _ in live)  # release 1.0 stores none
    for row, manifest in live if len(live) > 1 else ():
        for name, job in manifest.jobs.items():
            version = job, with_digests and manifest.digests.get(job.task)
            by_job.setdefault(name, {}).setdefault(version, []).append(row.id)
            programs[name], hosts[name] = row.program, host_of(name, job.policy)
    for name in by_job.keys() & omitted:
        lacking = [row for row, each in live if row.plans and row.program == programs[name] and name not in each.jobs]
        if others := [row.id for row in lacking if hosts[name] in (None, row.host_name)]:
            by_job[name][None] = others
    return {name: [*versions.values()] for name, versions in by_job.items() if len(versions) > 1}
