"""Bytes as a file for pyarrow."""

import io
from collections.abc import Sequence

from corpuspipes._bytes.base import ByteSource


class Ranges(io.RawIOBase):
    """The `spans` that it will want are asked for at once."""

    def __init__(self, source: ByteSource, spans: Sequence[tuple[int, int]] = ()) -> None:
        self._source, self._position = source, 0
        self._asked = {span: source.between(*span) for span in spans}
        self._held: dict[tuple[int, int], bytes] = {}

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._source.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start, end = self._position, self._position + size
        if span := next((span for span in self._asked if span[0] <= start and end <= span[1]), None):
            if span not in self._held:
                self._held[span], self._asked[span] = self._asked[span].read(*span), self._source
            data = self._held[span][start - span[0] : end - span[0]]
        else:
            data = self._source.between(start, end).read(start, end)
        self._position += len(data)
        return data
