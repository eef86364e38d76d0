"""For those who wait on the store, and should outlast a restart of it as the workers do."""

from collections.abc import Callable
from typing import TypeVar

from tocsin._util.log import log
from tocsin.errors import StoreError

T = TypeVar("T")


class Poller:
    """Warns once of each outage."""

    _is_failing = False

    def poll(self, read: Callable[[], T], meanwhile: T) -> T:
        """What `read` returns, or `meanwhile` if the store is away."""
        try:
            value = read()
        except StoreError as error:
            if not self._is_failing:
                log.warning("waiting for the store to come back: %s", error)
            self._is_failing = True
            return meanwhile
        self._is_failing = False
        return value
