"""Batches of documents of like length, worked out from the stored lengths."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from corpuspipes._index.base import Array, Index, Positions, by_chunk
from corpuspipes._index.lengths import SORTED_AT_ONCE, Measurer, Writes, counting_sort, sort_keys
from corpuspipes._index.origins import Origins
from corpuspipes._index.regrouped import Regrouped
from corpuspipes._index.shuffling import PermutedBetween
from corpuspipes._index.tokens import Integers

_DOCUMENTS_HELD = 1 << 20
_BATCHES_AT_ONCE = 256


class _Cuts:
    """Cuts documents, sorted by length, into batches. It holds runs of batches of one size."""

    def __init__(self, lengths: Array, counts: Array, batch_size: int | None, max_tokens: int | None) -> None:
        total, ends = int(counts.sum()), counts.cumsum()
        most = np.full(len(lengths), min(batch_size or total, total))
        if max_tokens is not None:
            np.clip(max_tokens // np.maximum(lengths, 1), 1, most, out=most, where=lengths > 0)
        # A length's last document may be the longest of any batch that starts here or later. That goes up.
        earliest, bounds, sizes = (ends - most).tolist(), [0, *ends.tolist()], [*most.tolist(), 0]
        self._runs: list[tuple[int, int, int]] = []  # The first batch, its first document, and their size.
        self.count = start = 0
        while start < total:
            last = bisect_right(earliest, start)
            size = max(bounds[last] - start, sizes[last])
            repeats = max((bounds[bisect_right(bounds, start)] - start) // size, 1)
            self._runs.append((self.count, start, size))
            self.count, start = self.count + repeats, start + repeats * size

    def batch(self, number: int) -> slice:
        first, start, size = self._runs[bisect_right(self._runs, (number + 1,)) - 1]
        return slice(start := start + (number - first) * size, start + size)


class _Pools(NamedTuple):
    documents: Array  # Where each pool starts, and then the end.
    batches: Array  # The same among the batches.
    open: Callable[[int], tuple[_Cuts, Integers]]  # A pool's batches, and its documents by length.


class Buckets(Regrouped[list[Any], _Pools]):
    """Each pool of documents is sorted and cut into batches. With no `pool_size`, a pool runs to the next fence."""

    def __init__(
        self,
        source: Index[Any],
        measurer: Measurer,
        batch_size: int | None,
        max_tokens: int | None,
        pool_size: int | None,
    ) -> None:
        super().__init__(source, measurer)
        self.batch_size, self.max_tokens, self.pool_size = batch_size, max_tokens, pool_size

    def _lay_out(self) -> _Pools:
        bounds, size = [0, *self.source.fences(), len(self.source)], self.pool_size or len(self.source) + 1
        starts = np.concatenate([*(np.arange(*ends, size) for ends in pairwise(bounds)), bounds[-1:]])
        counts, open = self._sorted_at_once(starts) if self.pool_size is None else self._sorted_as_read(starts)
        return _Pools(starts, np.append(0, np.cumsum(counts, dtype=np.int64)), open)

    def _cuts(self, lengths: Array, counts: Array) -> _Cuts:
        return _Cuts(lengths, counts, self.batch_size, self.max_tokens)

    def _sorted_as_read(self, starts: Array) -> tuple[Any, Callable[[int], tuple[_Cuts, Integers]]]:
        def lengths_in(pool: int) -> Array:
            return self.measurer.between(self.source, *starts[pool : pool + 2].tolist())

        def counted() -> Writes:
            pools = (self._cuts(*np.unique(lengths_in(pool), return_counts=True)) for pool in range(len(starts) - 1))
            return [(0, np.fromiter((cuts.count for cuts in pools), np.int64))]

        @lru_cache(_DOCUMENTS_HELD // (self.pool_size or 1) + 1)
        def open(pool: int) -> tuple[_Cuts, Integers]:
            lengths = lengths_in(pool)
            return self._cuts(*np.unique(lengths, return_counts=True)), starts[pool] + lengths.argsort(kind="stable")

        if self.max_tokens is None and self.batch_size:
            return -(-np.diff(starts) // self.batch_size), open
        kind = "pools", self.batch_size, self.max_tokens, self.pool_size
        return self.measurer.array(self.source, kind, counted), open

    def _sorted_at_once(self, starts: Array) -> tuple[Any, Callable[[int], tuple[_Cuts, Integers]]]:
        fences, histograms = list(self.source.fences()), self.measurer.histograms(self.source)
        cuts = [self._cuts(*histogram) for histogram in histograms if len(histogram[0])]

        def chunks() -> Iterator[tuple[Array, Integers]]:
            dtype = np.min_scalar_type(len(self.source))
            for start, lengths in self.measurer.chunks(self.source, SORTED_AT_ONCE):
                yield sort_keys(fences, start, lengths), np.arange(start, start + len(lengths), dtype=dtype)

        order = cache(lambda: self.measurer.array(self.source, "sorted", lambda: counting_sort(histograms, chunks())))
        return [each.count for each in cuts], lambda pool: (cuts[pool], order()[starts[pool] : starts[pool + 1]])

    def __len__(self) -> int:
        return int(self.layout.batches[-1])

    def fences(self) -> Sequence[int]:
        pools = self.layout.documents.searchsorted(self.source.fences())
        return sorted({*self.layout.batches[pools].tolist()} - {0, len(self)})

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
        layout, found = self.layout, []
        pools = layout.batches.searchsorted(positions, "right") - 1
        for pool, number in zip(pools.tolist(), (positions - layout.batches[pools]).tolist(), strict=True):
            cuts, order = layout.open(pool)
            found.append(order[cuts.batch(number)])
        counts = np.array([*map(len, found)], int)
        return np.concatenate([positions[:0], *found], dtype=np.int64, casting="unsafe"), counts

    def _gather(self, positions: Array) -> Iterator[list[Any]]:
        chosen, counts = self._chosen(positions)
        records = self.source.read(chosen)
        return (list(islice(records, count)) for count in counts.tolist())


def within_pools(buckets: Buckets, seed: int) -> Index[list[Any]]:
    return PermutedBetween(buckets, seed, buckets.layout.batches[1:-1].tolist())
