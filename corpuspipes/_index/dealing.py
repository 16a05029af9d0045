"""Which reader gets which positions of an epoch."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, cycle, islice
from typing import Any, TypeVar

import numpy as np

from corpuspipes._index.base import Index, Positions
from corpuspipes._index.iterators import joined

T = TypeVar("T")


def evened(length: int, shards: int, even: str | None) -> int:
    """`length`, dropped or padded to a multiple of `shards`."""
    return length + (-(length % shards) if even == "drop" else -length % shards if even == "pad" else 0)


def turned(rows: Any, shards: int, shard: int) -> Any:
    """Which place of each row a shard takes where a fixed one could fall in step with a mix's turns.

    Multiples of the golden ratio are spread more evenly than chance would, along any period.
    """
    return (shard + ((rows % 2**31 * 2654435769 % 2**32) * shards >> 32)) % shards


def dealt(index: Index[Any], positions: range, shards: int, shard: int) -> Iterator[Positions]:
    """One position from each row of `shards`, in pieces of a bounded size."""
    whole_rows = len(positions) // shards if index.striped and shards > 1 else 0
    for first in range(0, whole_rows, index.chunk):
        rows = np.arange(first, min(first + index.chunk, whole_rows))
        yield positions.start + rows * shards + turned(positions.start // shards + rows, shards, shard)
    yield positions[whole_rows * shards + shard :: shards]


def read_dealt(index: Index[T], positions: range, shards: int, shard: int) -> Iterator[T]:
    """A shard's records among `positions`, of which those past the end stand for the first records again."""
    return joined(records for piece in dealt(index, positions, shards, shard) for records in _padded(index, piece))


def _padded(index: Index[T], positions: Positions) -> Iterator[Iterator[T]]:
    inside = bisect_left(positions, len(index))
    if inside:
        yield index.read(positions[:inside])
    if inside < len(positions):
        yield index.read(np.array(positions[inside:], np.int64) % len(index))


def deal_stream(records: Iterator[T], shards: int, shard: int, even: str | None, striped: bool) -> Iterator[T]:
    """`read_dealt`, for records that can only be counted off."""
    first: list[T] = []
    for number in count():
        row = list(islice(records, shards))
        first = first or row
        if not row or (len(row) < shards and even == "drop"):
            return
        if len(row) < shards:
            padding = islice(cycle(first), shards) if even == "pad" else ()
            yield from [*row, *padding][shard : shard + 1]
            return
        yield row[turned(number, shards, shard) if striped else shard]


@dataclass(frozen=True)
class Dealer:
    """Cuts an epoch into steps. A step is a range of positions, which `dealt` shares out."""

    batch_size: int
    ranks: int
    rank: int
    drop_last: bool
    even: str | None

    def _end(self, start: int, length: int) -> int:
        left = length - start
        if self.drop_last:
            return start + evened(left, self.batch_size * self.ranks, "drop")
        if self.even == "share" and left < self.ranks * -(-left // (self.batch_size * self.ranks)):
            return start + evened(left, self.ranks, "pad")  # Too few records to give each rank one at each step.
        return start + evened(left, self.ranks, self.even)

    def steps(self, start: int, length: int) -> Iterator[range]:
        end, size = self._end(start, length), self.batch_size * self.ranks
        while start < end:
            left = end - start
            stop = start + min(size, left)
            if self.even == "share" and left > size:
                stop = min(stop, end - self.ranks)  # Leave the last step a record for every rank.
            if stop - start > self.rank:
                yield range(start, stop)
            start = stop

    def step(self, start: int, length: int, number: int) -> range:
        """One of `steps`, or an empty range after the last. Only the last two may be short."""
        passed = max(number - 1, 0)
        later = self.steps(start + passed * self.batch_size * self.ranks, length)
        return next(islice(later, number - passed, None), range(0))

    def count(self, start: int, length: int) -> int:
        first = start if self.even else start + self.rank
        return len(range(first, self._end(start, length), self.batch_size * self.ranks))
