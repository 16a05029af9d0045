"""The index: a fixed sequence of records, any of which can be read without the others."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
Array = NDArray[np.int64]
Positions = range | Array

_CHUNK = 8192


class Index(ABC, Generic[T_co]):
    """Callers pass only positions from 0 to len - 1, and ranges that go up. Records are decoded as they are taken."""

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
        return by_chunk(positions, self._scatter)

    def _scatter(self, positions: Array) -> Iterator[T_co]:
        """Asks each part once."""
        owners, places = self.route(positions)
        if owners is None:
            return self.parts[0].read(places)
        order = np.argsort(owners, kind="stable")
        present, firsts = np.unique(owners[order], return_index=True)
        groups = zip(present.tolist(), np.split(places[order], firsts[1:]), strict=True)
        readers = {owner: self.parts[owner].read(group) for owner, group in groups}
        return (next(readers[owner]) for owner in owners.tolist())


def by_chunk(positions: Positions, read: Callable[[Array], Iterable[T]]) -> Iterator[T]:
    """Apply `read` to arrays of a bounded size, so that memory stays flat."""
    chunks = (positions[start : start + _CHUNK] for start in range(0, len(positions), _CHUNK))
    return chain.from_iterable(
        read(np.arange(chunk.start, chunk.stop, chunk.step, dtype=np.int64) if isinstance(chunk, range) else chunk)
        for chunk in chunks
    )
