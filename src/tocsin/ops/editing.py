"""`update_job` and `reset_job`, and the end of an override whose time is over."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tocsin._util.times import parse_zone
from tocsin.errors import BadInput, Conflict
from tocsin.model.definitions import check_metadata
from tocsin.model.overrides import (
    NOT_EDITABLE,
    NOT_OVERRIDABLE,
    Changes,
    StoredOverride,
    changed,
    declaration_of,
    first_end,
    overrides_of,
    without,
)
from tocsin.model.pauses import Terms
from tocsin.model.policy import JOB_OPTIONS, check_options, read_names
from tocsin.model.rows import JobRow, dumps, loads
from tocsin.ops import jobs
from tocsin.ops.overrides import fitted, lay_over
from tocsin.ops.unit_of_work import UnitOfWork
from tocsin.ops.upgrading import require_finished
from tocsin.schedules import Schedule, for_job, to_spec
from tocsin.store import jobs as job_store


class Edit(NamedTuple):
    schedule: Schedule | None
    args: Mapping[str, Any]
    options: Mapping[str, Any]
    terms: Terms
    check_args: Callable[[str, str], None]  # of a task, by the code that registers it, if this program has that


def update(work: UnitOfWork, name: str, edit: Edit) -> JobRow:
    seen = job_store.require(work.db, name)
    jobs.lock_for(work, [changed(declaration_of(seen), _read(work, seen, edit))])  # its task comes first
    job = work.job(name)
    if _is_closed(job):
        raise Conflict(f"job {name!r} is {job.state}{f' ({job.reason})' if job.reason else ''}, so it cannot be edited")
    end_overrides_if_due(work, job)
    changes, terms, declared = _read(work, job, edit), edit.terms, declaration_of(job)
    overrides = without(overrides_of(job), changes, only_timed=terms.until is not None)
    definition = fitted(work, lay_over(work, declared, overrides)[0], changes)
    if "args" in changes:
        edit.check_args(definition.task, definition.args)
    jobs.refuse_the_past(work, definition, job)
    if is_override := _is_override(job, edit):
        require_finished(work, "an override", f"job {name!r}")
        overrides.append(StoredOverride(changes, terms.actor, terms.reason, work.now, terms.until))
    else:
        declared = fitted(work, declared, changes)
    if is_override or (declared, overrides) != (declaration_of(job), overrides_of(job)):
        jobs.define(work, declared, job.program, overrides=overrides)
        jobs.refuse_needs_cycles(work, [job])
        work.add_audit(terms.actor, "update", job, terms._replace(actor=None).after(in_words(changes)))
    return job


def reset(work: UnitOfWork, name: str, actor: str | None) -> JobRow:
    jobs.lock_for(work, [declaration_of(job_store.require(work.db, name))])
    job = work.job(name)
    end_overrides_if_due(work, job)
    if overrides_of(job):
        _keep_only(work, job, [])
        work.add_audit(actor, "reset", job)
    return job


def end_overrides_if_due(work: UnitOfWork, job: JobRow) -> None:
    """Each as of its own end, so that however late this comes, the occurrences since then are the declaration's."""
    while (end := first_end(job)) is not None and end <= work.due_by:
        _keep_only(work, job, [each for each in overrides_of(job) if each.until != end])
        work.add_audit(None, "reset", job, "the override reached its end")


def _keep_only(work: UnitOfWork, job: JobRow, overrides: Sequence[StoredOverride]) -> None:
    if _is_closed(job):  # `define` would bring it back
        jobs.store_definition(job, declaration_of(job), *lay_over(work, declaration_of(job), overrides))
    else:
        jobs.define(work, declaration_of(job), job.program, overrides=overrides)


def _is_closed(job: JobRow) -> bool:
    """Retired, or ended by a decision or with its approval. One that merely ran out can be given more to do."""
    ran_out = job.reason is None or (job.reason == "expired" and job.expires_at is None)
    return job.state == "retired" or (job.state == "done" and not ran_out)


def _is_override(job: JobRow, edit: Edit) -> bool:
    return job.program is not None or edit.terms.until is not None


def _read(work: UnitOfWork, job: JobRow, edit: Edit) -> Changes:
    owner, options, sizes = f"job {job.name!r}", edit.options, work.options.sizes
    for key in sorted(options.keys() & (NOT_OVERRIDABLE if _is_override(job, edit) else NOT_EDITABLE)):
        raise BadInput(f"{owner}: {key} can be changed only where the job is defined")
    if any("://" in target for target in read_names(options.get("notify") or ())):
        raise BadInput(f"{owner}: the store holds no URL, so only a declared job can notify one")
    zones = [parse_zone(zone) for zone in (edit.schedule and edit.schedule.tz, options.get("tz")) if zone is not None]
    changes = dict(check_options(options, owner, JOB_OPTIONS, zones[0] if zones else parse_zone(job.tz)))
    if zones:
        changes["tz"] = zones[0].key
    if edit.schedule is not None:
        changes["schedule"] = to_spec(for_job(edit.schedule, job.name))
    if edit.args:
        changes["args"] = dict(edit.args)
    if "group" in options:
        changes["group"] = None if options["group"] is None else sizes.name(options["group"], "group")
    if "metadata" in options:
        metadata = {} if options["metadata"] is None else check_metadata(options["metadata"], owner)
        changes["metadata"] = loads(sizes.json(metadata, f"the metadata of {owner}"))
    if not changes:
        raise BadInput(f"{owner}: give a schedule, arguments or an option to change")
    return changes


def in_words(changes: Changes) -> str:
    """Arguments by their names alone, as their values may be secret."""
    parts = [f"{key}={dumps(value)}" for key, value in changes.items() if key not in ("args", "metadata")]
    return ", ".join([*parts, *(f"args.{name}" for name in changes.get("args", ())), *changes.keys() & {"metadata"}])
