"""Batches of documents of like length, worked out from the stored lengths."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from corpuspipes._index import documents
from corpuspipes._index.base import Array, Index, Positions, by_chunk
from corpuspipes._index.best_fit import ranges
from corpuspipes._index.origins import Origins
from corpuspipes._index.regrouping import Memo, Regrouped
from corpuspipes._index.shuffling import PermutedBetween

_BATCHES_AT_ONCE = 256


class _Batches(NamedTuple):
    """Batch i holds the documents `order[cuts[i]:cuts[i + 1]]`. The two lists count batches."""

    cuts: Array
    order: Array
    pools: list[int]
    fences: list[int]


class Buckets(Regrouped[list[Any], _Batches]):
    """Each pool of documents is sorted and cut into batches. With no `pool_size`, a pool runs to the next fence."""

    def __init__(
        self, source: Index[Any], memo: Memo, batch_size: int | None, max_tokens: int | None, pool_size: int | None
    ) -> None:
        super().__init__(source, memo)
        self.batch_size, self.max_tokens, self.pool_size = batch_size, max_tokens, pool_size

    def _lay_out(self) -> _Batches:
        lengths = documents.lengths(self.source)
        order, cuts, pools, fences = np.empty_like(lengths), [0], [], []
        for start, stop in self.stretches():
            size = self.pool_size or max(stop - start, 1)
            for first in range(start, stop, size):
                pool = lengths[first : min(first + size, stop)]
                ranks = np.argsort(pool, kind="stable")
                order[first : first + len(pool)] = first + ranks
                cuts.extend(first + end for end in self._ends(pool[ranks]))
                pools.append(len(cuts) - 1)
            fences.append(len(cuts) - 1)
        return _Batches(np.array(cuts), order, pools[:-1], fences)

    def _ends(self, lengths: Array) -> Iterator[int]:
        """Where each batch ends among `lengths`, which go up."""
        most = np.full(len(lengths), min(self.batch_size or len(lengths), len(lengths)))
        if self.max_tokens is not None:
            np.clip(self.max_tokens // np.maximum(lengths, 1), 1, most, out=most, where=lengths > 0)
        # A document may be the longest of any batch that starts here or later. That goes up, so it can be searched.
        earliest = np.arange(len(lengths)) + 1 - most
        ends, end = earliest.searchsorted(np.arange(len(lengths)), "right"), 0
        while end < len(lengths):
            yield (end := ends.item(end))

    def __len__(self) -> int:
        return len(self.layout.cuts) - 1

    def fences(self) -> Sequence[int]:
        return sorted({*self.layout.fences} - {0, len(self)}) if self.fenced else ()

    def identity(self) -> object:
        return ("buckets", self.batch_size, self.max_tokens, self.pool_size, self.source.identity())

    def get(self, position: int) -> list[Any]:
        return next(self._gather(np.array([position])))

    def read(self, positions: Positions) -> Iterator[list[Any]]:
        return by_chunk(positions, self._gather, _BATCHES_AT_ONCE)

    def locate(self, positions: Array) -> Origins:
        chosen, counts = self._chosen(positions)
        return self.source.locate(chosen).renumbered(np.repeat(np.arange(len(counts)), counts))

    def _chosen(self, positions: Array) -> tuple[Array, Array]:
        cuts = self.layout.cuts
        counts = cuts[positions + 1] - cuts[positions]
        return self.layout.order[ranges(cuts[positions], counts)], counts

    def _gather(self, positions: Array) -> Iterator[list[Any]]:
        chosen, counts = self._chosen(positions)
        records = self.source.read(chosen)
        return (list(islice(records, count)) for count in counts.tolist())


def within_pools(buckets: Buckets, seed: int) -> Index[list[Any]]:
    return PermutedBetween(buckets, seed, buckets.layout.pools)
