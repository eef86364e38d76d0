"""The scheduler's constructor, and the registrations that a `Tasks` group does not have."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from os import PathLike
from typing import TYPE_CHECKING, Any, TypeVar

from tocsin._util.sizes import Sizes
from tocsin._util.times import Duration
from tocsin.engine.catalog import Authorize
from tocsin.engine.events import matching
from tocsin.errors import BadInput, short_repr
from tocsin.handlers.handler import Handler
from tocsin.handlers.tasks import AnyTask
from tocsin.handlers.wraps import as_wrap
from tocsin.model.policy import check_pool
from tocsin.model.records import Event
from tocsin.model.settings import Settings
from tocsin.scheduler.backend import Backend
from tocsin.scheduler.declaring import Declaring, Tasks
from tocsin.scheduler.registry import Declaration
from tocsin.scheduler.runtime import Runtime
from tocsin.store.clock import Clock

if TYPE_CHECKING:
    from sqlalchemy import URL, Engine
    from sqlalchemy.ext.asyncio import AsyncEngine


F = TypeVar("F", bound=Callable[..., Any])
Listener = TypeVar("Listener", bound=Callable[[Event], Any])


class Base(Declaring):
    def __init__(
        self,
        store: "str | URL | Engine | AsyncEngine | None" = None,
        *,
        name: str | None = None,
        namespace: str | None = None,
        tz: object = None,
        config: str | PathLike[str] | None = None,
        slots: int | None = None,
        lease: Duration | None = None,
        grace: Duration | None = None,
        retention: Duration | None = None,
        plan: bool | None = None,
        work: bool | None = None,
        tasks: Sequence[AnyTask | str] | None = None,
        bus: str | None = None,
        clock: Clock | None = None,
        notify: Sequence[AnyTask | str] | AnyTask | str | None = None,
        authorize_run: Authorize | None = None,
        max_payload: int | None = None,
        max_depth: int | None = None,
        max_name: int | None = None,
        max_runs: int | None = None,
        queues: Mapping[str, int | None] | Sequence[str] | str | None = None,
        defaults: Mapping[str, Any] | None = None,
        host: str | None = None,
        each_host: bool | None = None,
        notify_on: Sequence[str] | str | None = None,
        web_url: str | None = None,
        mail: str | None = None,
    ) -> None:
        """A setting that is left out comes from its `TOCSIN_*` variable, the config file, or the default."""
        arguments = {key: value for key, value in locals().items() if key in Settings.model_fields}
        if clock is not None and not callable(getattr(clock, "now", None)):
            raise BadInput(f"bad clock {short_repr(clock)}: give a tocsin.testing.ManualClock")
        if authorize_run is not None and not callable(authorize_run):
            raise BadInput(f"bad authorize_run {short_repr(authorize_run)}: give a function of the job and the run")
        self._runtime = Runtime(self, arguments, config, clock, authorize_run)
        super().__init__(self._runtime.declarations.registry)

    def include(self, tasks: Tasks) -> None:
        """Take over the tasks and jobs of a `Tasks` group."""
        if not isinstance(tasks, Tasks):
            raise BadInput(f"include takes a Tasks group, not {short_repr(tasks)}")
        self._include(tasks)

    def include_beat(self, celery_app: Any, **policy: Any) -> None:
        """Declare a job for each entry of a Celery application's `beat_schedule`. It sends the task, as beat would."""
        from tocsin.scheduler.beat import beat_jobs, beat_zone

        jobs = beat_jobs(celery_app)
        policy.setdefault("tz", beat_zone(celery_app))
        for job in jobs:
            self.job(job.schedule, name=job.name, args=job.args, **policy)(job.send)

    def pool(self, name: str, *, concurrency: int | None = None, rate: str | None = None) -> None:
        """Declare one limit for every task and job whose option `pool` names it, over all instances."""
        self._registry.add_pool(name, check_pool(name, {"concurrency": concurrency, "rate": rate}))

    def on(self, event: str) -> Callable[[Listener], Listener]:
        """Listen, in this process, to an event or to a pattern such as `run.*`."""
        matching(event)

        def subscribe(listener: Listener) -> Listener:
            self._runtime.events.subscribe(event, listener)
            return listener

        return subscribe

    def wrap(self, around: F) -> F:
        """Enter a context manager around every attempt, in the handler's own thread, task or process.

        An async one is entered around coroutines only.
        """
        self._runtime.declarations.wraps.append(as_wrap(around))
        self._runtime.declarations.invalidate()
        return around

    def setup(self, generator: F) -> F:
        """Enter a generator once in each process that runs handlers. `Depends` on it supplies what it yields."""
        self._runtime.setups.add(generator)
        return generator

    def propagate(self, variable: ContextVar[Any]) -> None:
        """Give each handler the JSON value that this variable had where its run was enqueued."""
        self._runtime.propagation.add(variable)

    @property
    def _backend(self) -> Backend:
        return self._runtime.backend

    @property
    def _declared_sizes(self) -> Sizes:
        return self._runtime.configuration.sizes_so_far

    def _add(self, task: Handler | None = None, job: Declaration | None = None) -> None:
        super()._add(task, job)
        if task is not None:
            task.app = self._runtime


def runtime_of(app: Base) -> Runtime:
    """For the code that loads, runs or sandboxes a scheduler."""
    return app._runtime  # noqa: SLF001 - any public attribute of a scheduler would be promised to users
