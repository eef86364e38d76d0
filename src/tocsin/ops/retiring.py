"""Which declared jobs are retired, and telling a deploy from two programs that share a name."""

from collections.abc import Collection, Mapping, Sequence

from tocsin._util.log import log
from tocsin.model.definitions import Manifest
from tocsin.model.hosts import host_of
from tocsin.model.rows import MINUTE, InstanceRow, JobRow
from tocsin.ops import jobs as job_ops
from tocsin.ops.unit_of_work import UnitOfWork

Live = Sequence[tuple[InstanceRow, Manifest]]

LONGEST_DEPLOY = 15 * MINUTE
NAMED = 5
_ADVICE = "If each host has jobs of its own, give `--each-host`; if these are two programs, give each its own `--name`"


def omissions(
    jobs: Mapping[str, JobRow], live: Live, joining: InstanceRow | None, own: Collection[str], edited: Collection[str]
) -> dict[str, int]:
    """Each job's flag `omitted`, given that `joining` declares `own` and has just added or removed `edited`.

    A program's newest planner decides. A host's own jobs are for the instances on that host alone, and since other
    hosts may do all the planning, a worker will do.
    """
    flags = {name: job.omitted for name, job in jobs.items() if job.state != "retired"}
    if joining is None:
        return flags
    peers = [row for row, _ in live if row.program == joining.program]
    neighbours = [row for row in peers if row.host_name == joining.host_name]
    deciders = {
        None: [row.id for row in peers if row.plans],
        joining.host_name: [row.id for row in neighbours if row.plans] or [row.id for row in neighbours],
    }
    for name in flags:
        ids = deciders.get(host_of(name, jobs[name].policy), [])
        if jobs[name].program == joining.program and joining.id in (ids if name in edited else ids[-1:]):
            flags[name] = int(name not in own)
    return flags


def is_outdated(job: JobRow, omitted: int, is_declared: bool, died_on: str | None) -> bool:
    """Whether `settle` would change it."""
    has_died = '"declarer_died"' in (job.notes_json or "")
    return omitted != job.omitted or (has_died if is_declared else bool(omitted or (died_on and not has_died)))


def settle(
    work: UnitOfWork, job: JobRow, omitted: int, is_declared: bool, died_on: str | None, live: Live, *, is_edited: bool
) -> None:
    """`died_on` is the dead instance that declared it, if there is one."""
    notes = job.notes
    job.omitted = omitted
    job.note(
        omitted_at=notes.get("omitted_at") or work.now if omitted else None,
        declarer_died=None if is_declared else died_on or notes.get("declarer_died"),
    )
    if omitted and not is_declared:
        clash = None if is_edited else _clash(job, live, work.now)
        job.note(omitted_at=None, declarer_died=None)
        job_ops.retire(work, job, clash or "no program declares it any more", is_clash=clash is not None)


def _clash(job: JobRow, live: Live, now: int) -> str | None:
    notes, program = job.notes, f"the program {job.program!r}"
    if host := notes.get("declarer_died"):
        return f"the instance on {host} that declared it died, and {program} now leaves it out. {_ADVICE}"
    others = [row.host for row, _ in live if row.program == job.program]
    if others and now - (notes.get("omitted_at") or now) > LONGEST_DEPLOY:
        return f"the instance that declared it stopped, and {program} on {others[-1]} has long left it out. {_ADVICE}"
    return None


def warn_of_clash(joining: InstanceRow, newly_omitted: Collection[str], live: Live) -> None:
    """At a start there is no telling yet, so it only goes to the log."""
    for row, manifest in live:
        if names := sorted(manifest.jobs.keys() & newly_omitted):
            log.warning(
                "the program %r on %s declares jobs that this one does not (%s), and they will be retired when it "
                "stops or dies. That is right for a deploy. %s",
                joining.program,
                row.host,
                listed(names),
                _ADVICE,
            )
            return


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:NAMED]) + (f" and {len(names) - NAMED:,} more" if len(names) > NAMED else "")
