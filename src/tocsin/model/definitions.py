"""Jobs and pipes as programs define them, checked and in the form that is stored."""

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Any, Literal, NamedTuple

from tocsin._util.sizes import Sizes
from tocsin._util.times import parse_zone
from tocsin.errors import BadInput, short_repr
from tocsin.model.policy import JOB_OPTIONS, check_options, options_text
from tocsin.model.rows import dumps, loads
from tocsin.schedules import Schedule, for_job, from_spec, to_spec, traits

DEFAULT_PAUSE_AFTER = 5  # for guarded jobs
# Stands for a task's first parameter where the sender cannot know its name.
FIRST = "$first"
# In a published schema: a piped value is this task's whole argument list, not its first argument.
TAKES_WHOLE = "x-takes-whole"


class Definition(NamedTuple):
    """The leading fields of a `JobRow`."""

    name: str
    task: str
    schedule: str
    tz: str
    args: str
    policy: str
    group_name: str | None
    facts: str | None
    is_local: int
    principal: str | None


class Pipe(NamedTuple):
    kind: Literal["to", "map", "spread"]
    tasks: tuple[str, ...]
    then: str | None = None


class Manifest(NamedTuple):
    """All that one instance declares."""

    tasks: dict[str, tuple[str, str]]  # by name: the schema and the policy
    jobs: dict[str, Definition]
    takes: list[str]  # the tasks that it works on
    pinned: list[str]  # the jobs whose run at start belongs on the instance that starts
    pools: Mapping[str, str] = {}  # by name: the stored options
    digests: Mapping[str, str] = {}  # by task: of the command or URL, which is not stored
    told_of_deaths: Sequence[str] = ()  # the tasks that get the alert `instance.gone`

    @classmethod
    def read(cls, text: str) -> "Manifest":
        # A later release may add to the end of any of these lists.
        tasks, jobs, takes, pinned, *later = json.loads(text)
        width = len(Definition._fields)
        return cls(
            {name: (task[0], task[1]) for name, task in tasks.items()},
            {name: Definition(*job[:width]) for name, job in jobs.items()},
            takes,
            pinned,
            *later[:3],
        )


@lru_cache(maxsize=4096)
def _schedule_text(schedule: Schedule) -> str:
    return dumps(to_spec(schedule))


@lru_cache(maxsize=4096)
def stored_schedule(text: str) -> Schedule:
    return from_spec(loads(text, text))


def define_job(
    name: str,
    task: str,
    schedule: Schedule,
    args: str,
    options: Mapping[str, Any],
    default_tz: str,
    sizes: Sizes,
    guard: Mapping[str, Any] | None = None,
) -> Definition:
    """`guard` holds the `principal`, `context` and `caller` of a job that a guarded caller makes."""
    owner = f"job {sizes.name(name, 'job name')!r}"
    zone = parse_zone(schedule.tz or (default_tz if options.get("tz") is None else options["tz"]))
    if options.get("tz") is not None:
        parse_zone(options["tz"])
    policy = check_options(options, owner, JOB_OPTIONS, zone)
    if guard:
        policy.setdefault("pause_after", DEFAULT_PAUSE_AFTER)
    group = None if options.get("group") is None else sizes.name(options["group"], "group")
    facts = {key: value for key, value in (guard or {}).items() if value is not None}
    if (metadata := options.get("metadata")) is not None:
        facts["metadata"] = check_metadata(metadata, owner)
    return Definition(
        name=name,
        task=sizes.name(task, "task name"),
        schedule=_schedule_text(for_job(schedule, name)),
        tz=zone.key,
        args=args,
        policy=options_text(policy),
        group_name=group,
        facts=sizes.json(facts, f"the metadata of {owner}") if facts else None,
        is_local=int(not traits(schedule).is_storable),
        principal=facts.get("principal"),
    )


def refuse_cycles(edges: Mapping[str, Iterable[str]], what: str) -> None:
    try:
        TopologicalSorter(edges).prepare()
    except CycleError as error:
        raise BadInput(f"{what} would form a cycle: {' -> '.join(reversed(error.args[1]))}") from None


def check_metadata(metadata: object, owner: str) -> dict[str, Any]:
    if not isinstance(metadata, Mapping):
        raise BadInput(f"{owner}: metadata must be a dict, not {short_repr(metadata)}")
    return dict(metadata)
