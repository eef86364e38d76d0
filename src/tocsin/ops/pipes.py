"""Successors: the runs that a result starts, and the run that gathers theirs."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from tocsin._util.sizes import encode
from tocsin.errors import short_repr
from tocsin.model.definitions import FIRST, TAKES_WHOLE, Pipe
from tocsin.model.rows import FAILED, GATHERING, SUCCEEDED, RunRow, dumps, loads, new_run, niceness_of
from tocsin.ops.unit_of_work import UnitOfWork
from tocsin.store import groups, queue

# A successor belongs to the same occurrence and, if its source is a guarded job's, to the same principal.
_INHERITED = ("tz", "previous", "principal", "context", "caller", "variables")


def first_argument(work: UnitOfWork, task: str, value: str | None) -> str:
    """Arguments that give JSON `value` to a task's first parameter."""
    return _giving_first(work, task)(value or "null")


def _giving_first(work: UnitOfWork, task: str) -> Callable[[str], str]:
    published = work.task(task)
    name, takes_whole = _first_parameter(published.args_schema if published else "{}")
    return lambda value: value if takes_whole and value.startswith("{") else f"{{{name}:{value}}}"


@lru_cache(maxsize=256)
def _first_parameter(args_schema: str) -> tuple[str, bool]:
    schema = loads(args_schema, {})
    names = () if schema.get(TAKES_WHOLE) else schema.get("properties", ())
    return encode(next((name for name in names if not name.startswith("*")), FIRST)), bool(schema.get(TAKES_WHOLE))


def start_successors(work: UnitOfWork, source: RunRow, pipes: Sequence[Pipe]) -> None:
    if pipes and (excess := groups.excess(work.db, source.result or "")):
        source.result = None
        source.end(FAILED, f"the result takes {excess}", work.now)
        return
    for pipe in pipes:
        if pipe.kind == "to":
            work.add_run(successor(work, source, pipe.tasks[0], first_argument(work, pipe.tasks[0], source.result)))
        else:
            _fan_out(work, source, pipe)


def _fan_out(work: UnitOfWork, source: RunRow, pipe: Pipe) -> None:
    elements = loads(source.result)
    if problem := _misfit(source, pipe, elements):
        # The source did its work and keeps its result; the step that cannot follow is what fails.
        work.add_run(successor(work, source, pipe.then or pipe.tasks[0], None)).end(FAILED, problem, work.now)
        return
    gathering = None
    if pipe.then is not None:
        gathering = successor(work, source, pipe.then, None if elements else first_argument(work, pipe.then, "[]"))
        gathering.gather = 0
        if elements:
            gathering.state = GATHERING
            gathering.note(gathers=len(elements))
        queue.add(work.db, [gathering])
    is_map = pipe.kind == "map"
    for index, task in enumerate(pipe.tasks):
        like, as_arguments = successor(work, source, task, None), _giving_first(work, task)
        like.niceness += niceness_of(0, bulk=is_map)
        like.gather = gathering.id if gathering else None
        share = elements if is_map else [elements[index]]
        queue.add_copies(work.db, like, [as_arguments(encode(element)) for element in share])
    work.topics.add("work")


def _misfit(source: RunRow, pipe: Pipe, elements: object) -> str | None:
    origin = f"{source.task!r} (run {source.id})"
    if not isinstance(elements, list):
        return f"{pipe.kind} needs a list, but {origin} returned {short_repr(elements)}"
    if pipe.kind == "spread" and len(elements) != len(pipe.tasks):
        return f"spread has {len(pipe.tasks)} tasks, but {origin} returned {len(elements)} elements"
    return None


def successor(work: UnitOfWork, source: RunRow, task: str, args: str | None) -> RunRow:
    policy = work.policy(task, None)
    run = new_run(task, "piped", args, policy.priority, policy.queue, work.now, work.now)
    run.scheduled_for, run.parent = source.scheduled_for, source.id
    inherited = {key: value for key, value in source.notes.items() if key in _INHERITED}
    run.notes_json = dumps(inherited) if inherited else None
    return run


def gather(work: UnitOfWork, ended: Sequence[RunRow]) -> None:
    """Start or fail the gathering runs of members that have just been written to the history."""
    deciding: dict[tuple[int, int], RunRow] = {}
    for run in ended:
        if not run.gather or not run.parent or run.gather == run.parent:  # the last are those of `ops.children`
            continue
        if run.state != SUCCEEDED or (run.parent, run.gather) not in deciding:
            deciding[run.parent, run.gather] = run
    for (source, gathering_id), member in sorted(deciding.items()):
        # Nothing is counted, so nothing can be miscounted: under this lock, whoever finds no member left is last.
        groups.lock_source(work.db, source)
        if member.state == SUCCEEDED and groups.has_unfinished_members(work.db, source, gathering_id):
            continue
        work.track(queue.lock(work.db, [gathering_id]))
        gathering = work.runs.get(gathering_id)
        if gathering is None or gathering.state != GATHERING:
            continue
        if member.state == SUCCEEDED:
            collect(work, gathering)
        else:
            gathering.end(FAILED, blame(member.id, member.task, member.state), work.now)


def collect(work: UnitOfWork, gathering: RunRow) -> None:
    """Decide a gathering run whose members have all finished."""
    group = (work.db, gathering.parent or 0, gathering.id)
    if unsuccessful := groups.first_unsuccessful(*group):
        gathering.end(FAILED, blame(*unsuccessful), work.now)
        return
    excess = groups.excess_of_results(*group)
    each = [] if excess else groups.results(*group)
    results = ",".join(result or "null" for result in each)
    if excess := excess or groups.excess(work.db, results):
        gathering.end(FAILED, f"the results that it gathers take {excess}", work.now)
    elif len(each) != gathering.notes.get("gathers"):
        gathering.end(FAILED, "some of the runs that it gathers were pruned", work.now)
    else:
        gathering.args = first_argument(work, gathering.task, f"[{results}]")
        gathering.wait_until(work.now, work.now)


def blame(run_id: int, task: str, state: str) -> str:
    return f"run {run_id} of {task!r} {'failed' if state == FAILED else f'was {state}'}"
