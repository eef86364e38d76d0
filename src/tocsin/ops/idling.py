"""Whether an instance that came and went now would change nothing, so that `tick()` need start none."""

from tocsin.model.definitions import Manifest
from tocsin.model.rows import InstanceRow
from tocsin.ops import declarations, recovery
from tocsin.store import queue
from tocsin.store.session import Session


def would_be_idle(db: Session, instance: InstanceRow, manifest: Manifest) -> bool:
    """In doubt it says no: a run may be ready but for another program, and another instance may be well."""
    survey, peek = recovery.survey(db), queue.peek(db)
    if survey.instances or survey.orphan_owners or peek.has_ready or peek.has_throttled:
        return False
    success_by, receive_timeout, has_messages = queue.for_planner(db)
    times = peek.timer_at, peek.review_at, survey.next_timeout, receive_timeout
    if has_messages or any(at is not None and at <= survey.now for at in times):
        return False
    return success_by is None and declarations.are_in_force(db, instance, manifest)
