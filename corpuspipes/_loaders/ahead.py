"""Reads a worker's next batches through one iterator, since a read of few scattered records is mostly overhead.

The iterator is lazy, so users' functions still run only as their batch is asked for.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from corpuspipes._errors import CorpusError
from corpuspipes._index.base import Index, Positions
from corpuspipes._index.dealing import dealt, read_dealt

_GROWTH = 4


class ReadAhead:
    def __init__(self, index: Index[Any], most: int) -> None:
        self._index, self._length, self._most = index, len(index), most
        self._steps = range(0)  # The starts of those that `_records` still holds.
        self._shape: tuple[int, int, int] | None = None
        self._records: Iterator[Any] = iter(())
        self._count = 1

    def batch(self, step: range, ranks: int, rank: int, stride: int) -> list[Any]:
        """A rank's records in `step`. This worker's next step is likely to start `stride` further on."""
        size, rest = divmod(len(step), ranks)
        if not (self._steps and self._steps[0] == step.start and self._shape == (len(step), ranks, rank)):
            # It starts with one batch, so that the first comes at once.
            count, self._count = self._count, min(self._count * _GROWTH, max(self._most // max(size, 1), 1))
            self._steps = range(step.start, self._length - len(step) + 1, stride)[:count]
            if rest or len(self._steps) < 2:
                return self._alone(step, ranks, rank)
            self._shape = len(step), ranks, rank
            self._records = self._index.read(self._positions(len(step), ranks, rank))
        steps, self._steps = self._steps, range(0)  # After an error, nothing is held.
        try:
            records = list(islice(self._records, size))
        except CorpusError:  # It may belong to a later batch.
            return self._alone(step, ranks, rank)
        self._steps = steps[1:]
        return records

    def _alone(self, step: range, ranks: int, rank: int) -> list[Any]:
        self._steps = range(0)
        return list(read_dealt(self._index, step, ranks, rank))

    def _positions(self, size: int, ranks: int, rank: int) -> Positions:
        steps = self._steps
        if self._index.striped and ranks > 1:
            pieces = (dealt(self._index, range(start, start + size), ranks, rank) for start in steps)
            return np.concatenate([positions for piece in pieces for positions in piece if len(positions)])
        if steps.step == size:
            return range(steps[0] + rank, steps[-1] + size, ranks)
        return np.add.outer(np.array(steps, np.int64), np.arange(rank, size, ranks)).ravel()
