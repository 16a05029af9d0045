"""Many documents in one array, so that no Python object is made for a token until a user asks for lists."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise, repeat
from typing import Any

import numpy as np

from corpuspipes._index.base import Array, ranges
from corpuspipes._index.tokens import Integers


@dataclass(frozen=True, eq=False)
class Flat:
    """Document i is `values[offsets[i]:offsets[i + 1]]`."""

    values: Integers
    offsets: Array

    @classmethod
    def sized(cls, values: Integers, lengths: Any) -> "Flat":
        return cls(values, np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]))

    @classmethod
    def of(cls, documents: Sequence[Sequence[int]]) -> "Flat":
        lengths = list(map(len, documents))
        return cls.sized(np.fromiter(chain.from_iterable(documents), np.int64, sum(lengths)), lengths)

    @classmethod
    def joined(cls, parts: Sequence["Flat"]) -> "Flat":
        if len(parts) < 2:
            return parts[0] if parts else cls.of([])
        return cls.sized(np.concatenate([p.values for p in parts]), np.concatenate([p.lengths for p in parts]))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, number: int) -> Integers:
        return self.values[self.offsets[number] : self.offsets[number + 1]]

    @property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    def views(self) -> Iterator[Integers]:
        return (self.values[start:stop] for start, stop in pairwise(self.offsets.tolist()))

    def lists(self) -> list[list[int]]:
        return [view.tolist() for view in self.views()]

    def framed(self, before: Sequence[int], after: Sequence[int]) -> "Flat":
        """With these values around each document."""
        if not (frame := [*before, *after]):
            return self
        places = np.column_stack([*[self.offsets[:-1]] * len(before), *[self.offsets[1:]] * len(after)]).ravel()
        dtype = np.result_type(self.values, *map(np.min_scalar_type, frame))
        values = np.insert(self.values.astype(dtype, copy=False), places, np.tile(frame, len(self)))
        return Flat(values, self.offsets + np.arange(len(self.offsets)) * len(frame))

    def without(self, starts: Any, counts: Array) -> "Flat":
        """Each document, less `counts[i]` values from its `starts[i]`-th on."""
        if not counts.any():
            return self
        return Flat.sized(np.delete(self.values, ranges(self.offsets[:-1] + starts, counts)), self.lengths - counts)


# Some records: documents, or dicts as their columns.
Block = Flat | Mapping[str, Flat | list[Any]]


def records_of(block: Block, form: Callable[[Integers], Any] = np.ndarray.tolist) -> Iterator[Any]:
    """Each document is `form` of its part of the array."""

    def listed(column: Flat | list[Any]) -> Iterable[Any]:
        return column if isinstance(column, list) else map(form, column.views())

    if isinstance(block, Flat):
        return iter(listed(block))
    return map(dict, map(zip, repeat(tuple(block)), zip(*map(listed, block.values()), strict=True)))
