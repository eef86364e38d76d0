"""Laying a job's overrides over its declaration, and telling whether they still fit it."""

from collections.abc import Sequence

from tocsin._util.schemas import STARS, holds_secret
from tocsin._util.sizes import one_line
from tocsin.errors import BadArguments, BadInput, unknown
from tocsin.model.definitions import Definition
from tocsin.model.overrides import Changes, StoredOverride, changed
from tocsin.model.policy import JOB_OPTIONS, check_options
from tocsin.model.rows import dumps, loads
from tocsin.ops import pools
from tocsin.ops.enqueue import check_published
from tocsin.ops.unit_of_work import UnitOfWork


def lay_over(
    work: UnitOfWork, declared: Definition, overrides: Sequence[StoredOverride]
) -> tuple[Definition, list[StoredOverride]]:
    """The definition in force, and the overrides. One that does not fit is left out, and says why."""
    definition, judged = declared, []
    for override in overrides:
        try:
            definition, problem = fitted(work, definition, override.changes), None
        except BadInput as error:
            problem = one_line(str(error).removeprefix(f"job {declared.name!r}: "))
        judged.append(override._replace(problem=problem))
    return definition, judged


def fitted(work: UnitOfWork, before: Definition, changes: Changes) -> Definition:
    """`changed`, and checked against the rest of the definition, the task and the pools as they now are."""
    after, owner = changed(before, changes), f"job {before.name!r}"
    check_options(loads(after.policy, {}), owner, JOB_OPTIONS)
    schema = loads(task.args_schema, {}) if (task := work.task(after.task)) else {}
    if "args" in changes:
        if dumps(STARS) in dumps(changes["args"]) and holds_secret(schema):
            raise BadArguments(f"a secret argument of {after.task!r} would be stored as stars: pass its plain value")
        check_published(work, after.task, [work.options.sizes.json(loads(after.args), f"the arguments of {owner}")])
    names = schema.get("properties", {})
    if changes.get("limit_by") not in (None, *names) and schema.get("additionalProperties") is False:
        raise BadInput(f"{owner}: limit_by names an {unknown('argument', changes['limit_by'], names)}")
    if changes.get("pool") is not None and pools.limits_of(work.db, changes["pool"]) is None:
        raise BadInput(f"{owner}: no program has declared a pool named {changes['pool']!r}")
    if after.is_local and loads(before.schedule, {}).get("tz", after.tz) != after.tz:
        raise BadInput(f"{owner}: its timetable names a zone in the code, so give a schedule with the new tz")
    return after
