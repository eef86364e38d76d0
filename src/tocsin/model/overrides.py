"""Changes to a job that lie over its declaration, and what they make of its definition."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from tocsin._util.times import from_micros
from tocsin.model.definitions import Definition
from tocsin.model.policy import options_text
from tocsin.model.rows import JobRow, dumps, loads

# JSON: `schedule`, `args`, `tz`, `group`, `metadata` and options, each only if it changes. `args` changes by name.
Changes = Mapping[str, Any]

# What a job does, and where its secrets go, is for those who can deploy.
NOT_EDITABLE = frozenset({"task", "command", "url", "ping", "each_host"})
NOT_OVERRIDABLE = NOT_EDITABLE | {"keep_args", "logs", "process", "notify", "notify_output", "mailto", "on_failure"}


@dataclass(frozen=True)
class Override:
    """One call of `update_job` that lies over a job's declaration.

    Attributes:
        declared: What the declaration says of the keys in `changes`, where it has them.
        problem: Why it is not in force, if a deploy has made it invalid.
    """

    changes: dict[str, Any]
    declared: dict[str, Any]
    actor: str | None
    reason: str | None
    since: datetime
    until: datetime | None
    problem: str | None


class StoredOverride(NamedTuple):
    changes: Changes
    actor: str | None
    reason: str | None
    since: int
    until: int | None
    problem: str | None = None


def overrides_of(job: JobRow) -> list[StoredOverride]:
    """Oldest first. A later one outranks an earlier one."""
    if job.notes_json is None or '"overrides"' not in job.notes_json:
        return []
    return [StoredOverride(*each[: len(StoredOverride._fields)]) for each in job.notes.get("overrides") or ()]


def first_end(job: JobRow) -> int | None:
    return min((each.until for each in overrides_of(job) if each.until is not None), default=None)


def as_of(job: JobRow, now: int) -> int:
    """Time stands still for a job at the end of an override until that is lifted, so it plans nothing beyond it."""
    return now if (end := first_end(job)) is None else min(now, end - 1)


def in_force(job: JobRow) -> Definition:
    return Definition._make(getattr(job, name) for name in Definition._fields)


def declaration_of(job: JobRow) -> Definition:
    """What the program declares, or what was added."""
    declared = job.notes.get("declared") if overrides_of(job) else None
    return Definition(*declared[: len(Definition._fields)]) if declared else in_force(job)


def changed(definition: Definition, changes: Changes) -> Definition:
    options = dict(changes)
    spec = dict(options.pop("schedule", None) or loads(definition.schedule, {}))
    zone = options.pop("tz", definition.tz)
    if spec.get("tz", zone) != zone:  # a schedule's own zone would outrank the job's
        del spec["tz"]
    if "schedule" in changes or "tz" in changes:
        is_local = definition.is_local and "schedule" not in changes
        definition = definition._replace(schedule=dumps(spec), tz=zone, is_local=int(is_local))
    if "args" in options:
        definition = definition._replace(args=dumps(loads(definition.args, {}) | options.pop("args")))
    if "group" in options:
        definition = definition._replace(group_name=options.pop("group"))
    if "metadata" in options:
        facts = loads(definition.facts, {}) | {"metadata": options.pop("metadata")}
        definition = definition._replace(facts=dumps(facts))
    return definition._replace(policy=options_text(loads(definition.policy, {}) | options))


def without(overrides: Sequence[StoredOverride], newer: Changes, *, only_timed: bool) -> list[StoredOverride]:
    """Less what `newer` replaces. An override with no end stays under one that has an end, to come back after it."""
    left = []
    for each in overrides:
        kept = dict(each.changes)
        if each.until is not None or not only_timed:
            args = {name: value for name, value in kept.get("args", {}).items() if name not in newer.get("args", {})}
            kept = {key: value for key, value in kept.items() if key not in newer} | ({"args": args} if args else {})
        if kept:
            left.append(each._replace(changes=kept))
    return left


def override_records(job: JobRow) -> list[Override]:
    if not (stored := overrides_of(job)):
        return []
    declared = declaration_of(job)
    says = loads(declared.policy, {}) | {"schedule": loads(declared.schedule), "tz": declared.tz}
    says |= {"group": declared.group_name, "metadata": loads(declared.facts, {}).get("metadata", {})}
    records = []
    for changes, actor, reason, since, until, problem in stored:
        says["args"] = {
            name: value for name, value in loads(declared.args, {}).items() if name in changes.get("args", {})
        }
        beside = {key: says[key] for key in changes if key in says}
        end = None if until is None else from_micros(until)
        records.append(Override(dict(changes), beside, actor, reason, from_micros(since), end, problem))
    return records
