"""What a program registers: tasks, declared jobs and pipes. Nothing here does I/O."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tocsin._util.sizes import Sizes
from tocsin.errors import BadInput, short_repr, unknown
from tocsin.handlers.arguments import args_text
from tocsin.handlers.handler import Handler, importable
from tocsin.model.definitions import Definition, Pipe, define_job, refuse_cycles
from tocsin.model.policy import read_names
from tocsin.schedules import Schedule, traits


@dataclass(frozen=True)
class Declaration:
    """A job as the code or a file gives it, before it is checked."""

    name: str
    task: str
    schedule: Schedule
    args: object
    options: Mapping[str, Any]

    @property
    def pinned(self) -> bool:
        """Whether it runs at each start, on the instance that starts."""
        return traits(self.schedule).runs_at_start

    @property
    def needs(self) -> tuple[str, ...]:
        return read_names(self.options.get("needs") or ())

    @property
    def ping(self) -> str | None:
        return self.options.get("ping")

    def define(self, task: Handler | None, default_tz: str, sizes: Sizes) -> Definition:
        """Checks everything. `task` is the registered one of that name, if this program has it."""
        args = task.arguments.dump(self.args, sizes) if task else args_text(self.task, self.args, sizes)
        if task:
            if self.options.get("process"):
                importable(task.function)
            task.check_limit_by(self.options.get("limit_by"))
        if self.ping is not None:
            from tocsin.actions.http_client import parse_url

            parse_url(self.ping, what=f"ping URL of the job {self.name!r}")
        options = {**self.options, "run_on_start": True} if self.pinned else self.options
        return define_job(self.name, self.task, self.schedule, args, options, default_tz, sizes)


@dataclass
class Registry:
    """Tasks, declared jobs and pipes, by name."""

    tasks: dict[str, Handler] = field(default_factory=dict)
    jobs: dict[str, Declaration] = field(default_factory=dict)
    pipes: dict[str, tuple[Pipe, ...]] = field(default_factory=dict)
    pools: dict[str, str] = field(default_factory=dict)  # by name: the stored options
    lock: threading.RLock = field(default_factory=threading.RLock)
    on_change: Callable[[], None] | None = None
    _needed: set[str] = field(default_factory=set)  # only these jobs can close a cycle

    def add(self, task: Handler | None = None, job: Declaration | None = None) -> None:
        """Both or neither."""
        with self.lock:
            for what, entry, known in (("task", task, self.tasks), ("job", job, self.jobs)):
                if entry is not None and entry.name in known:
                    raise BadInput(f"the {what} {short_repr(entry.name)} is registered twice: give one of them a name=")
            self.put(task, job)
            if self.on_change:
                self.on_change()

    def put(self, task: Handler | None, job: Declaration | None) -> None:
        """As `add`, but in place of any of the same name."""
        if job is not None and job.needs:
            if job.name in self._needed or job.name in job.needs:
                refuse_cycles(self._needs_from(job), "needs")
            self._needed.update(job.needs)
        if task is not None:
            self.tasks[task.name] = task
        if job is not None:
            self.jobs[job.name] = job

    def copy(self) -> "Registry":
        return Registry(dict(self.tasks), dict(self.jobs), self.pipes, dict(self.pools), _needed=set(self._needed))

    def _needs_from(self, job: Declaration) -> dict[str, tuple[str, ...]]:
        edges, unseen = {job.name: job.needs}, list(job.needs)
        while unseen:
            if (name := unseen.pop()) not in edges and name in self.jobs:
                edges[name] = self.jobs[name].needs
                unseen += edges[name]
        return edges

    def add_pool(self, name: str, limits: str) -> None:
        with self.lock:
            if self.pools.setdefault(name, limits) != limits:
                raise BadInput(f"the pool {name!r} is declared twice, with different limits")
            if self.on_change:
                self.on_change()

    def check_pool_of(self, owner: str, options: Mapping[str, Any]) -> None:
        if (pool := options.get("pool")) is not None and pool not in self.pools:
            raise BadInput(f"{owner}: {unknown('pool', pool, self.pools)} (declare it with app.pool or [pools.NAME])")

    def add_pipe(self, source: str, pipe: Pipe) -> None:
        with self.lock:
            if source not in self.tasks:
                raise BadInput(
                    f"a pipe is declared where its source is registered, and {short_repr(source)} is not here"
                )
            if pipe in self.pipes.get(source, ()):
                raise BadInput(f"this pipe from {source!r} is declared twice")
            pipes = self.pipes | {source: (*self.pipes.get(source, ()), pipe)}
            edges = {name: [to for p in out for to in (*p.tasks, p.then) if to] for name, out in pipes.items()}
            refuse_cycles(edges, "these pipes")
            self.pipes = pipes
            if self.on_change:
                self.on_change()
