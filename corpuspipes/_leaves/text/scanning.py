"""Walks through a file in blocks of whole records."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from corpuspipes._bytes.base import ByteSource
from corpuspipes._formats.arrays import Offsets
from corpuspipes._formats.base import Fault, Format

END = sys.maxsize  # Wherever the file ends, which a short read tells.
_FINDING_BLOCK = 3 << 18
_SMALL_BLOCK = 1 << 12
# Finding records takes several arrays with an entry for each. While they are small next to the block, the allocator
# reuses their memory. Larger ones have their pages faulted in again for each block, which doubles the time.
# The price is that threads which index several files hand over the GIL more often.
_RECORDS_A_BLOCK = 6000
_ONE_RECORD = np.zeros(1, np.int64)


class Block(NamedTuple):
    offset: int
    data: bytes  # Whole records up to `end`, and then the start of the next.
    end: int
    starts: Offsets | None  # Within `data`. None where the format decodes without them.
    fault: Fault | None = None  # It is one record, whose end had to be guessed.

    @property
    def records(self) -> int | None:
        return None if self.starts is None else len(self.starts)


@dataclass(frozen=True)
class Scanner:
    """Offsets in what it yields, and in the faults that it raises, count from the start of the file."""

    file: ByteSource
    format: Format[Any]
    max_record_bytes: int
    whole_file: ByteSource  # `file` may be a part of it.
    past_faults: bool = False  # Whether to go on after a record with no sound end, where the format can.

    def blocks(self, start: int, stop: int = END) -> Iterator[Block]:
        """Blocks of a size for decoding."""
        return self._walk(start, stop, self.format.block_bytes, quick=True)

    def starts(self, start: int, stop: int = END) -> Iterator[tuple[memoryview, Offsets]]:
        """Yield each block's bytes and the offset of each record in it."""
        for block in self._walk(start, stop, _FINDING_BLOCK):
            yield memoryview(block.data)[: block.end], self._starts_in(block) + block.offset

    def records(self, start: int, stop: int = END) -> Iterator[tuple[int, bytes]]:
        """Yield each record's offset and bytes."""
        for block in self._walk(start, stop, _SMALL_BLOCK):
            yield from self.pieces(block)

    def pieces(self, block: Block) -> Iterator[tuple[int, bytes]]:
        """`records` for one block, with no further read."""
        for first, last in pairwise([*self._starts_in(block).tolist(), block.end]):
            yield block.offset + first, block.data[first:last]

    def _starts_in(self, block: Block) -> Offsets:
        if block.starts is None:
            return self.format.find(self.format.terminate(block.data[: block.end])).starts
        return block.starts

    def _walk(self, offset: int, stop: int, block_bytes: int, quick: bool = False) -> Iterator[Block]:
        # A long walk starts with a small block, so that the first record comes soon.
        size = -(-block_bytes // 8) if stop - offset > 8 * block_bytes else block_bytes
        most = block_bytes
        while offset < stop:
            reach = min(offset + min(size, self.max_record_bytes), stop)
            data = self.file.read(offset, min(reach + 1, stop))  # One byte more tells whether the file ends here.
            last, full = offset + len(data) <= reach, size >= self.max_record_bytes
            if not data:
                return
            if full and not last:
                data = data[:-1]
            try:
                block = self._split(offset, data, self._closed(offset, data, stop) if last else data, quick)
                if not block.end and last:
                    raise Fault(0, f"the file ends inside this record. {self.format.runaway_advice}")
                if not block.end and full:
                    raise Fault(0, too_long(self.format, self.max_record_bytes))
            except Fault as fault:
                length = self.format.broken_length(data, last) if self.past_faults else None
                if length is None or (not length and (last or full)):
                    raise fault.moved(offset) from None
                block = Block(offset, data, length, _ONE_RECORD, fault.moved(offset))
            if not block.end:
                size *= 2  # Doubling keeps the time linear in the length of a long record.
                continue
            yield block
            if last and block.end >= len(data):
                return
            # A fault wastes the search of the rest of its block, so after one the blocks start small again.
            most = min(_SMALL_BLOCK if block.fault else 2 * most, block_bytes)
            offset, size = offset + block.end, _next_size(most, block)

    def _closed(self, offset: int, data: bytes, stop: int) -> bytes:
        ends_file = offset + len(data) < stop or stop == self.whole_file.size
        return self.format.finish(data) if ends_file else self.format.terminate(data)

    def _split(self, offset: int, data: bytes, closed: bytes, quick: bool) -> Block:
        if quick and (end := self.format.cut(closed)) is not None:
            return Block(offset, data, end, None)
        return Block(offset, data, *self.format.find(closed))


def too_long(format: Format[Any], most: int) -> str:
    advice = f"{format.runaway_advice} If it really is so long, raise max_record_bytes=."
    return f"this record is longer than {most:,} bytes. {advice}"


def _next_size(most: int, block: Block) -> int:
    if not block.records:
        return most
    return min(max(block.end * _RECORDS_A_BLOCK // block.records, -(-most // 3)), most)
