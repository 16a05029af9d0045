"""Which reader gets which positions of an epoch."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import TypeVar

import numpy as np

from corpuspipes._index.base import Index
from corpuspipes._index.plans import Epoch, Plan, Reshuffled

T = TypeVar("T")


def open_epoch(plan: Plan[T], shuffle: bool | None, seed: int) -> Index[T]:
    """The records in the order of one epoch, under a loader's `shuffle` setting."""
    return (Reshuffled(plan) if shuffle else plan).open(Epoch(None if shuffle is False else seed))


def evened(length: int, shards: int, even: str | None) -> int:
    """`length`, dropped or padded to a multiple of `shards`."""
    return length + (-(length % shards) if even == "drop" else -length % shards if even == "pad" else 0)


def read_padded(index: Index[T], positions: range) -> Iterator[T]:
    """Read `positions`, of which those past the end stand for the first records again."""
    length = len(index)
    inside = range(positions.start, min(positions.stop, length), positions.step)
    beyond = positions[len(inside) :]
    records = index.read(inside)
    return chain(records, index.read(np.array(beyond, np.int64) % length)) if beyond else records


@dataclass(frozen=True)
class Dealer:
    """Cuts an epoch into steps. A step is a range of positions, of which rank r takes every `ranks`-th from r."""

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

    def count(self, start: int, length: int) -> int:
        first = start if self.even else start + self.rank
        return len(range(first, self._end(start, length), self.batch_size * self.ranks))
