"""Documents laid end to end, as runs of tokens. What lies in order in storage needs no pass over its lengths."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache, partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from corpuspipes._index.base import Array, Index
from corpuspipes._index.documents import Piece, Types, pieces
from corpuspipes._index.lengths import Measurer, flattened
from corpuspipes._index.shuffling import SPAN, Spanned
from corpuspipes._index.tokens import IDS, Integers, Tokens
from corpuspipes._index.views import Selected, Slice


class Run(NamedTuple):
    """The tokens from `start` on. Their document i is at the position `i + shift` in the whole."""

    tokens: Tokens
    start: int
    shift: int


class Runs(NamedTuple):
    at: Callable[[int], Run]
    starts: Array  # In tokens, and then the total.


def runs_of(index: Index[Any], measurer: Measurer, types: Types) -> Runs:
    if isinstance(index, Spanned):
        return _runs_of_spans(index, measurer, types)
    runs, sizes, position = [], [], 0
    for part, first, last in flattened(index, 0, len(index)):
        size, count = measurer.total_between(part, first, last), last - first
        if (tokens := part.tokens()) is None:
            part = part if count == len(part) else Slice(part, first, last)
            tokens, first = _Gathered(part, partial(measurer.offsets, part), types), 0
        if size:
            runs.append(Run(tokens, int(tokens.offsets[first]) if first else 0, position - first))
            sizes.append(size)
        position += count
    return Runs(runs.__getitem__, np.array([0, *accumulate(sizes)]))


def _runs_of_spans(spanned: Spanned[Any], measurer: Measurer, types: Types) -> Runs:
    source = spanned.source
    offsets = measurer.offsets(source)
    sizes = measurer.array(source, "spans", lambda: [(0, np.diff(offsets[:-1:SPAN], append=offsets[-1]))])

    @lru_cache(64)
    def run(number: int) -> Run:
        places = spanned.places(number)
        own = np.append(0, np.cumsum(offsets[places + 1] - offsets[places]))
        return Run(_Gathered(Selected(source, places), lambda: own, types), 0, int(spanned.bounds[number]))

    return Runs(run, np.append(0, sizes[spanned.order].cumsum()))


class _Gathered(Tokens):
    """Documents that do not lie in order in storage."""

    def __init__(self, index: Index[Any], offsets: Callable[[], Integers], types: Types) -> None:
        self._index, self._find_offsets, self._types = index, offsets, types
        self._begun: tuple[int, Piece] = (-1, ())

    @property
    def total(self) -> int:
        return int(self.offsets[-1])

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._types[IDS]

    @cached_property
    def offsets(self) -> Integers:
        return self._find_offsets()

    def read(self, start: int, stop: int) -> Integers:
        return self.fields(start, stop, tuple(self._types))[0]

    def fields(self, start: int, stop: int, names: Sequence[str]) -> Piece:
        """The last document is kept for the next row. Going back for it would read its block or its window again."""
        first, last = self.offsets.searchsorted(start, "right") - 1, self.offsets.searchsorted(stop)
        offsets, (begun, held) = self.offsets[first : last + 1], self._begun
        found = [held] * int(begun == first)
        positions, sizes = np.arange(first + len(found), last), np.diff(offsets[len(found) :])
        found += pieces(self._index, positions, np.zeros_like(sizes), sizes, self._types)
        self._begun = int(last) - 1, found[-1]
        found[-1] = [values[: stop - offsets[-2]] for values in found[-1]]
        found[0] = [values[start - offsets[0] :] for values in found[0]]
        columns = zip(zip(*found, strict=True), self._types.values(), strict=True)
        return [np.concatenate(column, dtype=dtype, casting="unsafe") for column, dtype in columns]
