"""What a program has registered, frozen for the engine."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tocsin.handlers.app import Wrap
from tocsin.handlers.handler import Handler
from tocsin.model.definitions import Manifest, Pipe
from tocsin.model.records import Job, Run
from tocsin.schedules import Schedule

Authorize = Callable[[Job | None, Run], object]


class Entry(NamedTuple):
    handler: Handler
    policy: str  # with the scheduler's settings filled in
    pipes: tuple[Pipe, ...] = ()


@dataclass(frozen=True)
class Catalog:
    """The tasks that an instance can run, and what it tells the store that it declares."""

    entries: Mapping[str, Entry]
    manifest: Manifest
    local_schedules: Mapping[str, Schedule]
    wraps: tuple[Wrap, ...]
    notify: Sequence[str]  # the scheduler's own, with tasks in place of URLs
