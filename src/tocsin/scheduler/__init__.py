"""The public `Scheduler`. It only composes the layers below, one file for each group of calls."""

from tocsin.scheduler.declaring import Tasks
from tocsin.scheduler.guard_calls import GuardCalls
from tocsin.scheduler.job_calls import JobCalls
from tocsin.scheduler.lifecycle import Lifecycle
from tocsin.scheduler.run_calls import RunCalls

__all__ = ["Scheduler", "Tasks"]


class Scheduler(JobCalls, RunCalls, GuardCalls, Lifecycle):
    """A program's tasks and jobs, and its way to the store. Constructing and decorating do no I/O."""


Scheduler.__init__.__qualname__ = "Scheduler.__init__"  # for Python's message about a wrong argument
