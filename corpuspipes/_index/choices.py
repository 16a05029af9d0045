"""Views that choose or number records, or hand them to a function together."""

import hashlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from corpuspipes._index.base import Array, Index, Positions, Routed

T = TypeVar("T")


class Selected(Routed[T]):
    """The records at `positions`, of which the negative ones count from the end."""

    def __init__(self, source: Index[T], positions: Positions) -> None:
        self.made_from(source)
        self.source, self.positions, self.size, self.fenced = source, positions, len(source), False
        if len(positions):
            ends = (positions[0], positions[-1]) if isinstance(positions, range) else (positions.min(), positions.max())
            if outside := [int(end) for end in ends if not -self.size <= end < self.size]:
                raise IndexError(f"select has the position {outside[0]}, which is outside {self.size:,} records")

    def __len__(self) -> int:
        return len(self.positions)

    def get(self, position: int) -> T:
        return self.source.get(int(self.positions[position]) % self.size)

    def route(self, positions: Array) -> tuple[None, Array]:
        chosen = self.positions
        places = chosen.start + positions * chosen.step if isinstance(chosen, range) else chosen[positions]
        return None, places % self.size

    def identity(self) -> object:
        crc = hashlib.sha256()
        for start in range(0, len(self), 1 << 20):
            crc.update(self.route(np.arange(start, min(start + (1 << 20), len(self))))[1].astype("<i8").tobytes())
        return ("select", crc.hexdigest()[:16], self.source.identity())


class _OneToOne(Index[T]):
    def __init__(self, source: Index[Any]) -> None:
        self.made_from(source)
        self.source = source

    def __len__(self) -> int:
        return len(self.source)

    def get(self, position: int) -> T:
        return next(self.read(range(position, position + 1)))

    def label(self) -> str:
        return self.source.label()


class Enumerated(_OneToOne[tuple[int, Any]]):
    def __init__(self, source: Index[Any], start: int) -> None:
        super().__init__(source)
        self.start = start

    def read(self, positions: Positions) -> Iterator[tuple[int, Any]]:
        numbers = positions if isinstance(positions, range) else positions.tolist()
        return zip(map(self.start.__add__, numbers), self.source.read(positions), strict=True)

    def identity(self) -> object:
        return ("enumerate", self.start, self.source.identity())

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        return enumerate(self.source, self.start)


class Transformed(_OneToOne[T]):
    """`transform` takes an iterator of records, and gives one result for each."""

    def __init__(self, source: Index[Any], transform: Callable[[Iterator[Any]], Iterator[T]]) -> None:
        super().__init__(source)
        self.transform = transform

    def read(self, positions: Positions) -> Iterator[T]:
        return self.transform(self.source.read(positions))

    def identity(self) -> object:
        return self.source.identity()

    def __iter__(self) -> Iterator[T]:
        return self.transform(iter(self.source))
