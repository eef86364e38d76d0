"""The decorators, which `Scheduler` and `Tasks` share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar, Unpack, overload

from tocsin._util.sizes import DEEPEST, LONGEST_NAME, Sizes
from tocsin.errors import BadInput, BadSchedule, short_repr
from tocsin.handlers.handler import Handler
from tocsin.handlers.machine import M, Machine
from tocsin.handlers.tasks import AnyTask, Task, handler_of, task_name
from tocsin.model.definitions import Pipe
from tocsin.model.policy import LIMIT_OPTIONS, RUN_OPTIONS
from tocsin.model.retry import split_on
from tocsin.model.typed_options import JobOptions, TaskOptions
from tocsin.scheduler.registry import Declaration, Registry
from tocsin.schedules import Schedule, as_schedule

P = ParamSpec("P")
R = TypeVar("R")


class Declaring(ABC):
    def __init__(self, registry: Registry, group: str | None = None) -> None:
        self._registry = registry
        self._group = group
        self._followers: list[tuple[Callable[..., None], Callable[..., None]]] = []  # of `_add` and `_add_pipe`

    @property
    @abstractmethod
    def _declared_sizes(self) -> Sizes: ...

    def _add(self, task: Handler | None = None, job: Declaration | None = None) -> None:
        if job is not None:
            job.define(task or self._registry.tasks.get(job.task), "UTC", self._declared_sizes)
        self._registry.add(task, job)
        for add, _ in self._followers:
            add(task, job)

    def _add_pipe(self, source: str, pipe: Pipe) -> None:
        self._registry.add_pipe(source, pipe)
        for _, add_pipe in self._followers:
            add_pipe(source, pipe)

    def _include(self, group: "Declaring") -> None:
        """Take what the group has now, and what it gets later."""
        registry, followers = group._registry, group._followers  # noqa: SLF001 - of this very class
        for task in registry.tasks.values():
            self._add(task)
        for job in registry.jobs.values():
            self._add(job=job)
        for source, pipes in registry.pipes.items():
            for pipe in pipes:
                self._add_pipe(source, pipe)
        followers.append((self._add, self._add_pipe))

    @overload
    def task(
        self, function: Callable[P, R], /, name: str | None = None, **policy: Unpack[TaskOptions]
    ) -> Task[P, R]: ...
    @overload
    def task(
        self, name: str | None = None, **policy: Unpack[TaskOptions]
    ) -> Callable[[Callable[P, R]], Task[P, R]]: ...
    def task(self, function: Any = None, /, name: str | None = None, **policy: Any) -> Any:  # type: ignore[misc]
        """Register a task: `@app.task`, `@app.task(name, **policy)` or `app.task(callable, name=…)`."""
        if isinstance(function, str) and name is not None:
            raise BadInput(f"a task takes one name, not both {short_repr(function)} and {short_repr(name)}")
        if function is None or isinstance(function, str):
            return lambda decorated: self._register(decorated, name if function is None else function, policy)
        return self._register(function, name, policy)

    def job(
        self,
        schedule: Schedule | str,
        *,
        name: str | None = None,
        args: Mapping[str, Any] | None = None,
        **policy: Unpack[JobOptions],
    ) -> Callable[[Callable[P, R]], Task[P, R]]:
        """Register a task, and declare a job of the same name that runs it."""
        if callable(schedule):
            raise BadSchedule('@job needs a schedule, as in @app.job("0 2 * * *")')
        rule = as_schedule(schedule)

        def decorate(function: Callable[P, R]) -> Task[P, R]:
            task = self._new_task(function, name, {key: value for key, value in policy.items() if key in RUN_OPTIONS})
            # Limits stay with the task alone, so that its scheduled and its enqueued runs count together.
            options = {key: value for key, value in split_on(policy)[0].items() if key not in LIMIT_OPTIONS}
            self._add(handler_of(task), self._declaration(task.name, task, rule, args, options))
            return task

        return decorate

    def declare(
        self,
        name: str,
        task: AnyTask | str,
        schedule: Schedule | str,
        args: Mapping[str, Any] | None = None,
        **policy: Unpack[JobOptions],
    ) -> None:
        """Declare a job. `task` may be the name of one that another program registers."""
        self._add(job=self._declaration(self._qualified(name, "job name"), task, as_schedule(schedule), args, policy))

    def machine(self, name: str, model: type[M], **policy: Unpack[TaskOptions]) -> Machine[M]:
        """Register a task whose data is a pydantic model and whose steps are its `@machine.state` functions."""
        machine = Machine(self._qualified(name, "task name"), model, policy)
        self._add(handler_of(machine))
        return machine

    def pipe(
        self,
        source: AnyTask | str,
        destination: AnyTask | str | None = None,
        *,
        map: AnyTask | str | None = None,
        spread: Sequence[AnyTask | str] | None = None,
        then: AnyTask | str | None = None,
    ) -> None:
        """Hand each result of `source` on: whole, one run for each element, or element i to task i."""
        if sum(way is not None for way in (destination, map, spread)) != 1:
            raise BadInput("a pipe takes exactly one of a destination, map= and spread=")
        if destination is not None and then is not None:
            raise BadInput("then= gathers a map or a spread; to go on from a destination, pipe it in turn")
        if spread is not None and not (isinstance(spread, list | tuple) and spread):
            raise BadInput(f"bad spread {short_repr(spread)}: give a list of tasks")
        tasks = tuple(self._receiver(task) for task in spread or [destination if map is None else map])
        last = None if then is None else self._receiver(then)
        self._add_pipe(
            self._task_name(source), Pipe("spread" if spread else "to" if map is None else "map", tasks, last)
        )

    def _register(self, function: Callable[P, R], name: str | None, policy: Mapping[str, Any]) -> Task[P, R]:
        task = self._new_task(function, name, policy)
        self._add(handler_of(task))
        return task

    def _new_task(self, function: Callable[P, R], name: str | None, policy: Mapping[str, Any]) -> Task[P, R]:
        function = handler_of(function).function if isinstance(function, Task) else function
        if name is None and getattr(function, "__name__", "<lambda>") == "<lambda>":
            raise BadInput(f"{short_repr(function)} has no name of its own: give it a name=")
        return Task(
            Handler(function, self._qualified(function.__name__ if name is None else name, "task name"), policy)
        )

    def _declaration(
        self, name: str, task: AnyTask | str, schedule: Schedule, args: object, options: Mapping[str, Any]
    ) -> Declaration:
        group = {} if self._group is None else {"group": self._group}
        return Declaration(name, self._task_name(task), schedule, args, group | dict(options))

    def _qualified(self, name: object, what: str) -> str:
        name = self._declared_sizes.name(name, what)
        return name if self._group is None else self._declared_sizes.name(f"{self._group}.{name}", what)

    def _task_name(self, task: object) -> str:
        """Within a group, its own tasks go by their short names too."""
        name = self._declared_sizes.name(task_name(task), "task name")
        own = f"{self._group}.{name}"
        return own if isinstance(task, str) and self._group is not None and own in self._registry.tasks else name

    def _receiver(self, task: object) -> str:
        name = self._task_name(task)
        local = self._registry.tasks.get(name)
        if local is not None and not (local.arguments.names or local.arguments.takes_any or local.arguments.star):
            raise BadInput(f"{name!r} takes no argument, so nothing can be piped to it")
        return name


class Tasks(Declaring):
    """Tasks and jobs of a module that knows no scheduler. Their names start with the group's."""

    def __init__(self, name: str) -> None:
        self.name = self._declared_sizes.name(name, "group")
        super().__init__(Registry(), self.name)

    @property
    def _declared_sizes(self) -> Sizes:
        """The scheduler's own apply on inclusion."""
        return Sizes(max_payload=2**40, max_depth=DEEPEST, max_name=LONGEST_NAME)
