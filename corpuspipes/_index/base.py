"""The index: a fixed sequence of records, any of which can be read without the others."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from corpuspipes._index.iterators import joined

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
Array = NDArray[np.int64]
Positions = range | Array

CHUNK = 8192


class Index(ABC, Generic[T_co]):
    """Callers pass only positions from 0 to len - 1, and ranges that go up. Records are decoded as they are taken."""

    parts: Sequence["Index[Any]"] = ()  # What a view is made from.
    striped = False  # Whether sources take turns in it, so that every n-th record could come from one of them.

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def get(self, position: int) -> T_co: ...

    @abstractmethod
    def read(self, positions: Positions) -> Iterator[T_co]: ...

    @abstractmethod
    def identity(self) -> object:
        """Plain values that are equal for the same records in the same order, on any machine."""

    def label(self) -> str:
        """How errors name these records."""
        return "a pipe"

    def __iter__(self) -> Iterator[T_co]:
        """Every record. Overridden wherever that needs no checkpoints."""
        return self.read(range(len(self)))


class Routed(Index[T_co]):
    """A view that only says where each of its records lies."""

    parts: Sequence[Index[T_co]]

    @abstractmethod
    def route(self, positions: Array) -> tuple[Array | None, Array]:
        """Each position's part, and its place in that part. A view of one part gives None for the first."""

    def read(self, positions: Positions) -> Iterator[T_co]:
        return by_chunk(positions, self._gather)

    def _gather(self, positions: Array) -> Iterator[T_co]:
        owners, places = self.route(positions)
        return self.parts[0].read(places) if owners is None else scatter(self.parts.__getitem__, owners, places)


def scatter(part: Callable[[int], Index[T]], owners: Array, places: Array) -> Iterator[T]:
    """Record `places[i]` of `part(owners[i])` for each i, asking each part once."""
    order = np.argsort(owners, kind="stable")
    present, firsts = np.unique(owners[order], return_index=True)
    grouped, bounds = places[order], [*firsts.tolist(), len(order)]
    readers = {owner: part(owner).read(grouped[bounds[i] : bounds[i + 1]]) for i, owner in enumerate(present.tolist())}
    return (next(readers[owner]) for owner in owners.tolist())


def by_chunk(positions: Positions, read: Callable[[Array], Iterable[T]]) -> Iterator[T]:
    """Apply `read` to arrays of a bounded size, so that memory stays flat."""
    chunks = (positions[start : start + CHUNK] for start in range(0, len(positions), CHUNK))
    return joined(
        read(np.arange(chunk.start, chunk.stop, chunk.step, dtype=np.int64) if isinstance(chunk, range) else chunk)
        for chunk in chunks
    )
