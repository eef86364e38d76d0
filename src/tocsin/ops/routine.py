"""The review of plain jobs whose only run has succeeded. That run goes to the history without being loaded.

Jobs that came due together mostly differ only in name, arguments and totals. One is reviewed, and the others follow it.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from operator import attrgetter

from tocsin.model.policy import load_policy
from tocsin.model.rows import FINISHED, JobRow, RunRow
from tocsin.ops.unit_of_work import UnitOfWork
from tocsin.rules import routine
from tocsin.rules.jobs import tally
from tocsin.store import queue

_run_values = attrgetter(*(field.name for field in fields(RunRow)))


def review(work: UnitOfWork, locked: Sequence[JobRow]) -> set[str]:
    """Returns the names of those that it could review. `work` must hold none of them yet."""
    successes = queue.lone_successes(work.db, [job.name for job in locked])
    work.load_tasks({job.task for job in locked})
    groups: defaultdict[object, list[JobRow]] = defaultdict(list)
    for job in locked:
        if success := successes.get(job.name):
            groups[routine.likeness(job, success)].append(job)
    done = set[str]()
    for alike in groups.values():
        if _is_routine(work, alike[0], successes[alike[0].name]):
            _review_alike(work, alike, [successes[job.name] for job in alike])
            done.update(job.name for job in alike)
    if done:
        queue.move_to_history(work.db, [successes[name].id for name in done])
        work.up_to_date |= done
        work.wake_dependants(done)
    return done


def _is_routine(work: UnitOfWork, job: JobRow, success: RunRow) -> bool:
    with suppress(Exception):  # the full review parks a job that cannot be read
        if task := work.task(job.task):
            archived = RunRow(*_run_values(success))
            work.prepare_for_history(archived)
            return archived == success and routine.is_plain(job, load_policy(task.policy, job.policy))
    return False


def _review_alike(work: UnitOfWork, alike: Sequence[JobRow], successes: Sequence[RunRow]) -> None:
    first, runs_before, events_before = alike[0], len(work.new_runs), len(work.events)
    work.hold(first, [successes[0]])
    work.review(first)
    runs, events = [*map(_run_values, work.new_runs[runs_before:])], work.events[events_before:]
    for job, success in zip(alike[1:], successes[1:], strict=True):
        own = [RunRow(*values) for values in runs]
        for run in own:
            run.job, run.args = job.name, job.args
        tally(job, [success, *(run for run in own if run.state in FINISHED)])
        routine.follow(job, first)
        work.hold(job, [])
        work.new_runs += own
        work.events += [event._replace(job=job.name) for event in events]
