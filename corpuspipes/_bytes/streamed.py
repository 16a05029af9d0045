"""Bytes that come in order, behind the interface of bytes that seek."""

from collections.abc import Callable, Iterator

from corpuspipes._bytes.background import Ahead
from corpuspipes._bytes.base import ByteSource

_HEAD = 1 << 20  # A format looks at the first records several times.
_CHECKED_AFTER_A_FAULT = 256 << 20


class Streamed(ByteSource):
    """For one reader. `open` gives the bytes from `first` on, and is called again if a read goes back."""

    def __init__(self, open: Callable[[], Iterator[bytes]], first: int = 0) -> None:
        self._open, self._first = open, first
        self._rewind()

    def _rewind(self) -> None:
        self._chunks, self._buffer, self._base, self._ended = self._open(), b"", self._first, False

    @property
    def version(self) -> dict[str, object]:
        raise TypeError("A stream has no version, since nothing is stored about it")

    @property
    def size(self) -> int:  # type: ignore[override]
        while not self._ended:
            end = self._base + len(self._buffer)
            self.read(end, end + 1)
        return self._base + len(self._buffer)

    def read(self, start: int, end: int) -> bytes:
        if start < self._base:
            if start < self._first:
                raise ValueError(f"This stream begins at {self._first}, after {start}")
            self._rewind()
        if end > self._base + len(self._buffer) and not self._ended:
            self._fill(self._base if start < self._first + _HEAD else start, end)
        return self._buffer[start - self._base : end - self._base]

    def is_past_half(self, offset: int) -> bool:
        size = self._chunks.size if isinstance(self._chunks, Ahead) else None
        return size is not None and 2 * offset >= self._first + size

    def check_rest(self) -> None:
        for offset in range(self._base, self._base + _CHECKED_AFTER_A_FAULT, _HEAD):
            if not self.read(offset, offset + 1):
                return

    def _fill(self, start: int, end: int) -> None:
        """Hold the bytes from `start` to `end`."""
        reached = self._base + len(self._buffer)
        pieces = [self._buffer[start - self._base :]]
        try:
            while reached < end and (chunk := next(self._chunks, b"")):
                pieces.append(chunk[max(start - reached, 0) :])
                reached += len(chunk)
        except BaseException:
            self._base, self._buffer = 1 << 63, b""  # The chunks have ended early, so any read starts them again.
            raise
        self._buffer, self._base, self._ended = b"".join(pieces), min(start, reached), reached < end
