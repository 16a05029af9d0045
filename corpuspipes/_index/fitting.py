"""Rows of whole documents. A piece is a document or, if that is longer than a row, a part of it."""

import warnings
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from corpuspipes._errors import CorpusError
from corpuspipes._index import documents
from corpuspipes._index.base import Array, Index, Positions, by_chunk, named
from corpuspipes._index.best_fit import Group, best_fit
from corpuspipes._index.lengths import SORTED_AT_ONCE, Measurer, Writes, counting_sort, sort_keys
from corpuspipes._index.origins import Origins
from corpuspipes._index.packing import TOKENS_AT_ONCE, Row, RowMaker
from corpuspipes._index.regrouped import Regrouped
from corpuspipes._index.shuffling import within_fences

Overflow = Literal["split", "truncate", "drop", "error"]


class _Plan(NamedTuple):
    groups: list[Group]
    ends: list[int]  # The rows up to the end of each stretch.
    rooms: list[tuple[Array, Array]]  # For each stretch, a histogram of the room that each piece leaves in a row.
    longest: int


class _Fitted(Regrouped[Row, _Plan]):
    """The rows' number follows from a histogram of the lengths. To read one takes the pieces, sorted by size."""

    def __init__(self, source: Index[Any], measurer: Measurer, size: int, pad: int, overflow: Overflow) -> None:
        super().__init__(source, measurer)
        self.size, self.pad, self.overflow = size, pad, overflow

    def _lay_out(self) -> _Plan:
        histograms = self.measurer.histograms(self.source)
        lengths, counts = map(np.concatenate, zip(*histograms, strict=True))
        self._tell_of_overflow(lengths[lengths > self.size], counts[lengths > self.size])
        groups, ends, rooms, rank = list[Group](), [0], [], 0
        for lengths, counts in histograms:
            full, rests = self._cut(lengths)
            sizes, places = np.unique(np.append(self.size - rests, 0), return_inverse=True)
            pieces = np.bincount(places, np.append(counts * (rests > 0), full @ counts)).astype(np.int64)
            rooms.append((sizes[pieces > 0], pieces[pieces > 0]))
            by_size = zip((self.size - sizes).tolist(), pieces.tolist(), strict=True)
            groups += best_fit(by_size, self.size, ends[-1], rank)
            ends.append(groups[-1].first + groups[-1].rows if groups else 0)
            rank += int(pieces.sum())
        return _Plan(groups, ends, rooms, max(int(lengths.max(initial=0)) for lengths, _ in histograms))

    def _cut(self, lengths: Array) -> tuple[Array, Array]:
        """How many full rows each document gives, and the size of the piece after those."""
        if self.overflow == "split":
            return lengths // self.size, lengths % self.size
        is_full = lengths >= self.size if self.overflow == "truncate" else lengths == self.size
        return is_full.astype(np.int64), lengths * (lengths < self.size)

    def _tell_of_overflow(self, lengths: Array, counts: Array) -> None:
        if self.overflow == "split" or not len(lengths):
            return
        if self.overflow == "error":
            chunks = ((start, own) for start, own in self.measurer.chunks(self.source) if own.max() > self.size)
            start, own = next(chunks)
            first = int((own > self.size).argmax())
            raise CorpusError(
                f"{named(self.source, start + first)} has {own[first]:,} tokens, and a row holds {self.size:,}. "
                f'{counts.sum():,} documents are too long. Set overflow= to "split", "truncate" or "drop".'
            )
        lost = (lengths - self.size * (self.overflow == "truncate")) @ counts
        fate = "are cut short" if self.overflow == "truncate" else "are left out"
        warnings.warn(f"{counts.sum():,} documents {fate}, which loses {lost:,} tokens.", stacklevel=2)

    @cached_property
    def _ranked(self) -> NDArray[Any]:
        """Each piece's `document`, and how many full rows of that lie `before` it."""
        fences, most = list(self.source.fences()), self.layout.longest // self.size
        dtype = [("document", np.min_scalar_type(len(self.source))), ("before", np.min_scalar_type(most))]

        def chunks() -> Iterator[tuple[Array, NDArray[Any]]]:
            for start, lengths in self.measurer.chunks(self.source, SORTED_AT_ONCE):
                full, rests = self._cut(lengths)
                bounds = np.append(0, np.cumsum(full + (rests > 0)))
                for first in range(0, bounds[-1], SORTED_AT_ONCE):
                    pieces = np.arange(first, min(first + SORTED_AT_ONCE, bounds[-1]))
                    owners, rows = bounds.searchsorted(pieces, "right") - 1, np.empty(len(pieces), dtype)
                    rows["document"], rows["before"] = start + owners, pieces - bounds[owners]
                    rooms = (self.size - rests[owners]) * (rows["before"] == full[owners])
                    yield sort_keys(fences, start + owners, rooms), rows

        def writes() -> Writes:
            return counting_sort(self.layout.rooms, chunks())

        return self.measurer.array(self.source, ("pieces", self.size, self.overflow), writes)

    @cached_property
    def _maker(self) -> RowMaker:
        return RowMaker(self.size, self.pad, documents.types_of(self.source))

    def __len__(self) -> int:
        return self.layout.ends[-1]

    def fences(self) -> Sequence[int]:
        return sorted({*self.layout.ends} - {0, len(self)})

    def identity(self) -> object:
        return ("pack whole", self.size, self.pad, self.overflow, len(self), self.source.identity())

    def get(self, position: int) -> Row:
        return next(self._gather(np.array([position])))

    def read(self, positions: Positions) -> Iterator[Row]:
        return by_chunk(positions, self._gather, -(-TOKENS_AT_ONCE // self.size))

    def locate(self, positions: Array) -> Origins:
        numbers, _, _, counts = self._chosen(positions)
        return self.source.locate(numbers).renumbered(np.repeat(np.arange(len(counts)), counts))

    def _chosen(self, positions: Array) -> tuple[Array, Array, Array, list[int]]:
        """Each piece's document, start and size, and how many are in each of these rows."""
        groups = self.layout.groups
        rows = [groups[bisect_right(groups, (row + 1,)) - 1].last_move.pieces_in(row) for row in positions.tolist()]
        ranks, sizes = np.array([piece for row in rows for piece in row], np.int64).reshape(-1, 2).T
        found = self._ranked[ranks]
        starts = found["before"].astype(np.int64) * self.size
        return found["document"].astype(np.int64), starts, sizes, [*map(len, rows)]

    def _gather(self, positions: Array) -> Iterator[Row]:
        numbers, starts, sizes, counts = self._chosen(positions)
        found = iter(documents.pieces(self.source, numbers, starts, sizes, self._maker.types))
        return (self._maker.row(islice(found, count)) for count in counts)


def whole_documents(source: Index[Any], measurer: Measurer, size: int, pad: int, overflow: Overflow) -> Index[Row]:
    """Best fit gives its rows sorted by length, which is no order to train in. So they get one fixed other order."""
    return within_fences(_Fitted(source, measurer, size, pad, overflow), seed=0)
