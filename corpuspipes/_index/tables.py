"""Packed rows as tables of many, from which a batch is cut with no Python object for a row."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from corpuspipes._index.base import Array, Index, Positions, Routed, by_chunk
from corpuspipes._index.columns import holders
from corpuspipes._index.graph import inputs_first
from corpuspipes._index.iterators import infallible
from corpuspipes._index.packing import Windows
from corpuspipes._index.tokens import IDS, Integers

_TOKENS_AT_ONCE = 1 << 21


class Table(NamedTuple):
    ids: Integers  # In the type that they are stored in.
    labels: Integers
    starts: NDArray[np.int32]  # With the rows end to end: where each row, document and token of padding starts.
    lengths: list[int]  # From each of those to the next.
    firsts: list[int]  # Which of those is each row's first.


class Tabled(Index[tuple[Table, int]]):
    """Each row of `source` as a table and its number there. Rows that are read together follow each other in it."""

    def __init__(self, source: Index[Any], packers: list[Windows]) -> None:
        self.made_from(source)
        self.source, self.size, makers = source, packers[0].size, [packer.layout.maker for packer in packers]
        self._types = {name: np.result_type(*(maker.narrow(name) for maker in makers)) for name in makers[0].names}

    def __len__(self) -> int:
        return len(self.source)

    def identity(self) -> object:
        return self.source.identity()

    def get(self, position: int) -> tuple[Table, int]:
        return next(self._gather(np.array([position])))

    def read(self, positions: Positions) -> Iterator[tuple[Table, int]]:
        return by_chunk(positions, self._gather, -(-_TOKENS_AT_ONCE // self.size))

    def _gather(self, positions: Array) -> Iterator[tuple[Table, int]]:
        fields = {name: np.empty((len(positions), self.size), dtype) for name, dtype in self._types.items()}
        bounds = np.arange(len(positions) + 1) * self.size
        cuts = [bounds]
        for packer, rows, places in holders(self.source, positions):
            assert isinstance(packer, Windows)
            cuts += packer.fill(fields, rows, places)
        starts = np.sort(np.concatenate(cuts))
        starts = starts[np.diff(starts, prepend=-1) > 0]  # An empty document starts where the next does.
        lengths, firsts = np.diff(starts).tolist(), starts.searchsorted(bounds).tolist()
        table = Table(fields[IDS], fields.get("labels", fields[IDS]), starts.astype(np.int32), lengths, firsts)
        return infallible(zip(repeat(table), range(len(positions))))


def tabled(index: Index[Any]) -> Index[Any]:
    """`index` itself, unless all its records are like rows of stored ids and labels, which nothing has changed."""
    found = inputs_first(index, lambda each: each.parts if isinstance(each, Routed) else ())
    packers = [each for each in found if isinstance(each, Windows) and each.stored]
    if len(packers) < sum(not isinstance(each, Routed) for each in found):
        return index
    kinds = {(packer.size, packer.layout.maker.names) for packer in packers}
    return Tabled(index, packers) if len(kinds) == 1 and kinds.pop()[1] in ((IDS,), (IDS, "labels")) else index
