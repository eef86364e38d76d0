"""Hears that other processes have made work."""

from collections.abc import Callable

from tocsin.bus import Bus
from tocsin.engine.service import Service
from tocsin.store.database import Store


class Listener(Service):
    def __init__(self, source: Bus | Store, on_hint: Callable[[str], None]) -> None:
        super().__init__()
        self._source = source
        self._on_hint = on_hint

    def step(self) -> float:
        self._source.listen(self._heard, self.stopped)
        return 0.1

    def join(self, timeout: float) -> None:
        """It may be blocked on a socket for a second, and holds nothing that is worth the wait."""

    def problem(self) -> None:
        """Without hints, polling still finds everything."""

    def _heard(self, topics: str) -> None:
        self.note_success()
        self._on_hint(topics)
