"""The public `Scheduler`: one file for each group of calls. It keeps no state but its `Runtime`."""

from tocsin.scheduler.declaring import Tasks
from tocsin.scheduler.guard_calls import GuardCalls
from tocsin.scheduler.host_calls import HostCalls
from tocsin.scheduler.job_calls import JobCalls
from tocsin.scheduler.lifecycle_calls import LifecycleCalls
from tocsin.scheduler.log_calls import LogCalls
from tocsin.scheduler.pause_calls import PauseCalls
from tocsin.scheduler.run_calls import RunCalls
from tocsin.scheduler.search_calls import SearchCalls
from tocsin.scheduler.step_calls import StepCalls

__all__ = ["Scheduler", "Tasks"]


class Scheduler(
    JobCalls, PauseCalls, RunCalls, SearchCalls, LogCalls, StepCalls, GuardCalls, HostCalls, LifecycleCalls
):
    """A program's tasks and jobs, and its way to the store. Constructing and decorating do no I/O."""


Scheduler.__init__.__qualname__ = "Scheduler.__init__"  # for Python's message about a wrong argument
