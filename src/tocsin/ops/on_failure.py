"""The option `on_failure`: one run for each run that fails, stored in the transaction that fails it."""

from collections.abc import Sequence

from tocsin._util.schemas import holds_secret
from tocsin._util.secrets import masked
from tocsin.model.conversions import run_record
from tocsin.model.records import as_json
from tocsin.model.rows import FAILED, RunRow, dumps, loads
from tocsin.ops import pipes
from tocsin.ops.unit_of_work import UnitOfWork


def start_runs(work: UnitOfWork, ended: Sequence[RunRow]) -> None:
    for run in ended:
        if run.state != FAILED or (task := work.policy(run.task, run.policy).on_failure) is None:
            continue
        # The option may be a default, and so apply to its own task, and to those that deliver alerts.
        chain = run.notes.get("on_failure") or []
        if task not in chain and not run.notes.get("alert"):
            follower = pipes.successor(work, run, task, pipes.first_argument(work, task, _as_argument(work, run)))
            follower.kind = "enqueued"
            follower.note(on_failure=[*chain, task])
            work.add_run(follower)


def _as_argument(work: UnitOfWork, run: RunRow) -> str:
    """Secret arguments are starred, since the schema that hides them from readers is not the new run's."""
    values, published = as_json(run_record(run)), work.task(run.task)
    if published is not None and values["args"] is not None and holds_secret(published.args_schema):
        values["args"] = masked(values["args"], loads(published.args_schema, {}))
    return dumps(values)
