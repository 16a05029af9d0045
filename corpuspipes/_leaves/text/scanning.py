"""Walks through a file in blocks of whole records."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from corpuspipes._bytes.base import ByteSource
from corpuspipes._formats.base import Fault, Format, Offsets

Found = TypeVar("Found", bound=Offsets | int | None)

END = sys.maxsize  # Wherever the file ends, which a short read tells.
_FINDING_BLOCK = 3 << 18
# Finding records takes several arrays with an entry for each. While they are small next to the block, the allocator
# reuses their memory. Larger ones have their pages faulted in again for each block, which doubles the time.
_RECORDS_A_BLOCK = 6000


@dataclass(frozen=True)
class Scanner:
    """Offsets in what it yields, and in the faults that it raises, count from the start of the file."""

    file: ByteSource
    format: Format[Any]
    max_record_bytes: int

    def blocks(self, start: int, stop: int = END) -> Iterator[tuple[int, bytes, int | None]]:
        """Yield each block's offset, bytes and, if the format counts them, number of records."""
        for offset, data, end, count in self._walk(start, stop, self.format.cut, self.format.block_bytes):
            if count != 0:
                yield offset, data[:end], count

    def starts(self, start: int, stop: int = END) -> Iterator[tuple[memoryview, Offsets]]:
        """Yield each block's bytes and the offset of each record in it."""
        for offset, data, end, starts in self._walk(start, stop, self.format.find, _FINDING_BLOCK):
            yield memoryview(data)[:end], starts + offset

    def records(self, start: int, stop: int = END, block_bytes: int = 1 << 12) -> Iterator[tuple[int, bytes]]:
        """Yield each record's offset and bytes."""
        for offset, data, end, starts in self._walk(start, stop, self.format.find, block_bytes):
            bounds = [*starts.tolist(), end]
            for first, last in pairwise(bounds):
                yield offset + first, data[first:last]

    def _walk(
        self, offset: int, stop: int, split: Callable[[bytes], tuple[int, Found]], block_bytes: int
    ) -> Iterator[tuple[int, bytes, int, Found]]:
        # A long walk starts with a small block, so that the first record comes soon.
        size = -(-block_bytes // 8) if stop - offset > 8 * block_bytes else block_bytes
        while offset < stop:
            reach = min(offset + min(size, self.max_record_bytes), stop)
            data = self.file.read(offset, min(reach + 1, stop))  # One byte more tells whether the file ends here.
            last = offset + len(data) <= reach
            if not data:
                return
            if not last and size >= self.max_record_bytes:
                data = data[:-1]
            try:
                end, found = split(self.format.terminate(data) if last else data)
            except Fault as fault:
                raise fault.moved(offset) from None
            if end:
                yield offset, data, end, found
                if last and end >= len(data):
                    return
                count = len(found) if isinstance(found, np.ndarray) else found
                offset, size = offset + end, _next_size(block_bytes, end, count)
            elif last:
                raise Fault(offset, f"the file ends inside this record. {self.format.runaway_advice}")
            elif size >= self.max_record_bytes:
                raise Fault(
                    offset,
                    f"this record is longer than {self.max_record_bytes:,} bytes. {self.format.runaway_advice} "
                    "If it really is so long, raise max_record_bytes=.",
                )
            else:
                size *= 2  # Doubling keeps the time linear in the length of a long record.


def _next_size(most: int, end: int, count: int | None) -> int:
    """The size of the block after one of `end` bytes and `count` records."""
    return min(max(end * _RECORDS_A_BLOCK // count, -(-most // 3)), most) if count else most
