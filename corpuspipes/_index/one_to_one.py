"""Views with one result for each record: a function's, or the record with its number."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

from corpuspipes._index.base import Index, Positions, named

T = TypeVar("T")


class Transformed(Index[T]):
    """`transform` takes an iterator of records, and gives one result for each. `function` does that for one alone."""

    def __init__(
        self,
        source: Index[Any],
        transform: Callable[..., Iterator[T]],
        function: Callable[[Any], T] | None = None,
    ) -> None:
        self.made_from(source)
        self.source, self.transform, self.function = source, transform, function

    def __len__(self) -> int:
        return len(self.source)

    def get(self, position: int) -> T:
        if self.function is None:
            return next(self.read(range(position, position + 1)))
        return self.function(self.source.get(position))

    def read(self, positions: Positions) -> Iterator[T]:
        return self.transform(self.source.read(positions))

    def label(self) -> str:
        return self.source.label()

    def identity(self) -> object:
        return self.source.identity()

    def __iter__(self) -> Iterator[T]:
        return self.transform(iter(self.source))


class Naming(Transformed[T]):
    """`transform` also takes what names the n-th of its records, for its errors."""

    def read(self, positions: Positions) -> Iterator[T]:
        return self.transform(self.source.read(positions), lambda number: named(self.source, int(positions[number])))

    def __iter__(self) -> Iterator[T]:
        return self.transform(iter(self.source), partial(named, self.source))


class Enumerated(Transformed[tuple[int, Any]]):
    def __init__(self, source: Index[Any], start: int) -> None:
        super().__init__(source, lambda records: enumerate(records, start))
        self.start = start

    def read(self, positions: Positions) -> Iterator[tuple[int, Any]]:
        numbers = positions if isinstance(positions, range) else positions.tolist()
        return zip(map(self.start.__add__, numbers), self.source.read(positions), strict=True)

    def identity(self) -> object:
        return ("enumerate", self.start, self.source.identity())
