"""Importing a user's module on behalf of the command line or of a child process."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tocsin.config.configuration import Configuration, creation_hooks


@contextmanager
def import_overrides(flags: Mapping[str, Any], *, dry: bool) -> Iterator[Mapping[Configuration, object]]:
    """Apply the flags as soon as a scheduler exists, because its module may use the store while it is imported.

    With `dry`, whatever it enqueues or starts meanwhile has no effect.
    """
    engines: dict[Configuration, Any] = {}

    def apply(configuration: Configuration) -> None:
        configuration.override(**flags, enabled=False if dry else None)
        engines[configuration] = configuration.engine
        if dry:
            configuration.engine = "memory"

    creation_hooks.append(apply)
    try:
        yield engines
    finally:
        creation_hooks.remove(apply)
        for configuration, engine in engines.items() if dry else ():
            configuration.engine = engine
            configuration.override()
