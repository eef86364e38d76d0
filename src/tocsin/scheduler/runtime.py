"""The objects behind a `Scheduler`."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tocsin._util.aio import awaiting_loop
from tocsin.config.configuration import Configuration, creation_hooks
from tocsin.config.entry import modules_being_imported
from tocsin.engine.catalog import Authorize
from tocsin.engine.events import EventPublisher
from tocsin.errors import Conflict
from tocsin.guard.limits import Limits
from tocsin.guard.refusals import Denials
from tocsin.handlers.app import Wrap
from tocsin.handlers.handler import Handler
from tocsin.handlers.propagation import Propagation
from tocsin.handlers.setups import Setups
from tocsin.model.records import Run
from tocsin.model.rows import RunNotes
from tocsin.model.settings import Settings
from tocsin.scheduler.backend import Backend
from tocsin.scheduler.declarations import Declarations
from tocsin.scheduler.lifecycle import Lifecycle
from tocsin.store.clock import Clock
from tocsin.store.framework import Framework

if TYPE_CHECKING:
    from tocsin.engine.instance import EngineInputs
    from tocsin.engine.ticker import Ticker


class Runtime:
    """A scheduler's configuration, declarations, backend and lifecycle. It is the `App` that handlers see."""

    def __init__(
        self,
        scheduler: Any,
        arguments: Mapping[str, Any],
        config: object,
        clock: Clock | None,
        authorize: Authorize | None,
    ) -> None:
        self.scheduler = scheduler
        self.entry = modules_being_imported()
        self.setups = Setups()
        self.propagation = Propagation()
        self.events = EventPublisher()
        self.denials = Denials(self.events.publish)
        self.lifecycle = Lifecycle(self._inputs, self.events)
        self.configuration = Configuration(arguments, config, on_override=self._reset)
        self.declarations = Declarations(self.configuration, self.events, on_change=self.lifecycle.republish)
        self.backend = Backend(self.configuration, self.declarations, self.events, clock)
        self._authorize = authorize
        for hook in creation_hooks:
            hook(self.configuration)

    @property
    def settings(self) -> Settings:
        return self.configuration.settings

    @property
    def framework(self) -> Framework | None:
        return self.configuration.engine if isinstance(self.configuration.engine, Framework) else None

    @property
    def is_started(self) -> bool:
        return self.lifecycle.instance is not None

    @property
    def loop(self) -> asyncio.AbstractEventLoop | None:
        """The host's event loop, if the scheduler was started from one."""
        return self.events.loop

    @property
    def wraps(self) -> Sequence[Wrap]:
        return self.declarations.wraps

    @property
    def handlers(self) -> Mapping[str, Handler]:
        return self.declarations.registry.tasks

    def override(self, **settings: object) -> None:
        self.configuration.override(**settings)

    def tick(self) -> list[Run]:
        from tocsin.engine.ticker import needs_instance, prune

        if self.backend.has_ticked and not self.is_started and not needs_instance(self._inputs()):
            prune(self.backend.transactions, self.settings)
            self.lifecycle.failed = False
            return []
        with self.ticker() as ticker:
            ticker.tick()
            ran = ticker.attempted()
            ticker.prune()
        self.lifecycle.failed = ticker.failed
        return ran

    def ticker(self) -> "Ticker":
        """The first one counts as this scheduler's start, for `run_on_start`."""
        from tocsin.engine.ticker import Ticker

        if self.is_started:
            raise Conflict("tick() is for a scheduler that is not started; this one is already running by itself")
        starting, self.backend.has_ticked = not self.backend.has_ticked, True
        return Ticker(self._inputs(), awaiting_loop.get(), starting=starting)

    def caller_of(self, notes: RunNotes) -> Any:
        """The caller that made a run's job. Named limits are read afresh, so that tightening them takes effect."""
        made_by = notes["caller"]
        name = made_by.get("limits_name")
        limits = name if name in self.configuration.limits else Limits(**made_by["limits"])
        return self.scheduler.caller(notes["principal"], limits=limits, context=notes.get("context"), tz=made_by["tz"])

    def child_settings(self, store: str, namespace: str) -> dict[str, Any]:
        """What a child process needs to reach the same store, which a flag or a sandbox may have chosen."""
        # The child keeps its own copy of the user's engine, which may connect in a way that no URL says.
        own_engine = self.configuration.engine and self.backend.sandbox is None and store != "memory"
        return {**self.settings.given, "store": None if own_engine else store, "namespace": namespace, "enabled": False}

    def _inputs(self) -> "EngineInputs":
        from tocsin.engine.instance import EngineInputs

        catalog = self.declarations.catalog_to_run
        return EngineInputs(
            self, self.backend.transactions, catalog, self.events, self._authorize, self.declarations.findings
        )

    def _reset(self) -> None:
        self.declarations.invalidate()
        self.backend.reset()
