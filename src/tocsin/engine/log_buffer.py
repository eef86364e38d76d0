"""One attempt's log in memory. Past its size, it keeps the start and the end."""

import os
import threading
import time
from collections.abc import Iterator

from tocsin.ops.logs import LogPart

DEFAULT_SIZE = 256 * 1024
MAX_PIECE = 32 * 1024
PIECES_AT_ONCE = 32
TURN_SECONDS = 0.0002


class LogBuffer:
    """Offsets count every byte that was written, kept or not."""

    def __init__(self, size: int) -> None:
        self.stored_to = 0
        self._size = size
        self._head = bytearray()
        self._tail = bytearray()
        self._end = 0
        self._is_private = False
        self._turn_ends = 0.0
        self._process = os.getpid()
        self._lock = threading.RLock()  # a signal handler or a finalizer may log too

    @property
    def unstored(self) -> int:
        return min(self._end - self.stored_to, self._size)

    def write(self, text: str, *, is_private: bool) -> None:
        if self._process != os.getpid():  # nothing would store it, and the lock may have been held at the fork
            return
        data = text.replace("\0", "\ufffd").encode(errors="backslashreplace")  # PostgreSQL stores no NUL
        with self._lock:
            self._is_private |= is_private
            fits = _character_at(data, self._size // 2 - self._end) if self._end == len(self._head) else 0
            self._head += data[:fits]
            self._tail += data[max(fits, len(data) - self._size) :]
            self._end += len(data)
            if len(self._tail) > self._size:
                del self._tail[: len(self._head) - self._size]
        if self._end > self._size and time.monotonic() > self._turn_ends:
            # A thread that floods its log would make every other wait 5 ms for the GIL, after each statement.
            time.sleep(0)
            self._turn_ends = time.monotonic() + TURN_SECONDS

    def next_part(self) -> LogPart | None:
        """The oldest of what is kept but not yet stored."""
        with self._lock:
            if not self.unstored:
                return None
            tail_at, keep_from = self._end - len(self._tail), self._end - (self._size - len(self._head))
            pieces = [*self._pieces(self._head, 0, self.stored_to)]
            pieces += self._pieces(self._tail, tail_at, max(self.stored_to, keep_from, tail_at))
            return LogPart(pieces[:PIECES_AT_ONCE], range(len(self._head), keep_from), self._is_private)

    def _pieces(self, data: bytearray, data_at: int, offset: int) -> Iterator[tuple[int, bytes]]:
        """Small beside the size, because the store drops whole pieces."""
        start = offset - data_at
        while start < len(data) and _is_inside_character(data[start]):
            start += 1
        for _ in range(PIECES_AT_ONCE):
            if start < len(data):
                end = _character_at(data, start + min(self._size // 16, MAX_PIECE))
                yield data_at + start, bytes(data[start:end])
                start = end


def _character_at(data: bytes | bytearray, index: int) -> int:
    """Where the UTF-8 character begins that holds this byte."""
    while index < len(data) and _is_inside_character(data[index]):
        index -= 1
    return min(index, len(data))


def _is_inside_character(byte: int) -> bool:
    return byte & 0xC0 == 0x80
