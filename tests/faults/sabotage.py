"""Ways to break Tocsin from inside an instance's process, to show that the checker notices."""

from dataclasses import replace

from tocsin.engine import claimer
from tocsin.store import jobs


def _without_fencing():
    """Every claim gets the same token, so a lost one looks like the current one."""
    claimer.random_id = lambda: 1


def _without_job_lock_and_cursor():
    """Planners no longer take turns, and jobs forget which occurrences have come due."""
    jobs.lock = lambda db, names, **_: [job for name in sorted(names) if (job := jobs.get(db, name))]
    rewrite = jobs.rewrite
    jobs.rewrite = lambda db, rows: rewrite(db, [replace(row, cursor_at=None) for row in rows])


SABOTAGE = {"fencing": _without_fencing, "planning": _without_job_lock_and_cursor}
