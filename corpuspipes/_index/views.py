"""Indexes made from others by arithmetic on positions."""

import warnings
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, islice
from typing import Any, TypeVar

import numpy as np

from corpuspipes._errors import ParseError
from corpuspipes._index.base import Array, Index, Positions, Routed, by_chunk, scatter
from corpuspipes._index.graph import inputs_first
from corpuspipes._index.iterators import joined

T = TypeVar("T")


class Slice(Routed[T]):
    def __init__(self, source: Index[T], start: int, stop: int | None) -> None:
        self.source, self.parts, self.start, self.stop = source, (source,), start, stop
        self.striped = source.striped

    def __len__(self) -> int:
        return len(range(len(self.source))[self.start : self.stop])

    def get(self, position: int) -> T:
        return self.source.get(position + self.start)

    def read(self, positions: Positions) -> Iterator[T]:
        if isinstance(positions, range):
            return self.source.read(range(positions.start + self.start, positions.stop + self.start, positions.step))
        return super().read(positions)

    def route(self, positions: Array) -> tuple[None, Array]:
        return None, positions + self.start

    def label(self) -> str:
        return self.source.label()

    def identity(self) -> object:
        whole = len(self) == len(self.source)
        return self.source.identity() if whole else ("slice", self.start, len(self), self.source.identity())

    def __iter__(self) -> Iterator[T]:
        return islice(self.source, self.stop) if self.start == 0 else super().__iter__()


class Mapped(Index[T]):
    def __init__(self, source: Index[Any], function: Callable[[Any], T]) -> None:
        self.source, self.parts, self.function, self.striped = source, (source,), function, source.striped

    def __len__(self) -> int:
        return len(self.source)

    def get(self, position: int) -> T:
        return self.function(self.source.get(position))

    def read(self, positions: Positions) -> Iterator[T]:
        return self._apply(self.source.read(positions))

    def label(self) -> str:
        return self.source.label()

    def identity(self) -> object:
        return self.source.identity()

    def __iter__(self) -> Iterator[T]:
        return self._apply(iter(self.source))

    def _apply(self, records: Iterator[Any]) -> Iterator[T]:
        # Not the builtin map, which would take a StopIteration from the function for the end of the data.
        function = self.function
        return (function(record) for record in records)


class Concat(Routed[T]):
    def __init__(self, *parts: Index[T]) -> None:
        self.parts, self.striped = parts, any(part.striped for part in parts)
        self._known_starts: list[int] = []
        self._identity: object = None

    def lengths(self) -> Sequence[int]:
        return [len(part) for part in self.parts]

    @property
    def _starts(self) -> list[int]:
        if not self._known_starts:
            for concat in self._unfinished(lambda concat: concat._known_starts):
                concat._known_starts = [0, *accumulate(concat.lengths())]
        return self._known_starts

    def _unfinished(self, result: Callable[["Concat[Any]"], object]) -> list["Concat[Any]"]:
        """This and the concatenations in it that lack a result, innermost first, so that no call goes deep."""

        def inside(index: Index[Any]) -> Sequence[Index[Any]]:
            return () if isinstance(index, Concat) and result(index) else index.parts

        nested: list[Index[Any]] = inputs_first(self, inside)
        return [index for index in nested if isinstance(index, Concat) and not result(index)]

    def __len__(self) -> int:
        return self._starts[-1]

    def get(self, position: int) -> T:
        starts = self._starts
        owner = bisect_right(starts, position) - 1
        return self.parts[owner].get(position - starts[owner])

    def read(self, positions: Positions) -> Iterator[T]:
        if isinstance(positions, range):
            return joined(self._runs(positions))
        return super().read(positions)

    def label(self) -> str:
        return f"{self.parts[0].label()} with what follows it" if self.parts else super().label()

    def identity(self) -> object:
        len(self)
        for concat in self._unfinished(lambda concat: concat._identity):
            concat._identity = [part.identity() for part in concat.parts]
        return self._identity

    def __iter__(self) -> Iterator[T]:
        return joined(self.parts)

    def _runs(self, positions: range) -> Iterator[Iterator[T]]:
        while positions:
            owner = bisect_right(self._starts, positions.start) - 1
            start, stop = self._starts[owner : owner + 2]
            run = range(positions.start - start, min(positions.stop, stop) - start, positions.step)
            yield self.parts[owner].read(run)
            positions = positions[len(run) :]

    def route(self, positions: Array) -> tuple[Array, Array]:
        starts = np.array(self._starts, np.int64)
        owners = np.searchsorted(starts, positions, "right") - 1
        return owners, positions - starts[owners]


class Repeated(Index[T]):
    """`first`, `count` times. If the passes differ, `reopen(number)` gives each."""

    def __init__(self, first: Index[T], count: int, reopen: Callable[[int], Index[T]] | None) -> None:
        self.first, self.parts, self.count, self.striped = first, (first,), count, first.striped
        self._reopen = reopen and lru_cache(16)(reopen)

    def __len__(self) -> int:
        return len(self.first) * self.count

    def _pass(self, number: int) -> Index[T]:
        return self._reopen(number) if self._reopen else self.first

    def get(self, position: int) -> T:
        number, place = divmod(position, len(self.first))
        return self._pass(number).get(place)

    def read(self, positions: Positions) -> Iterator[T]:
        return by_chunk(positions, self._gather)

    def _gather(self, positions: Array) -> Iterator[T]:
        numbers, places = np.divmod(positions, len(self.first))
        return scatter(self._pass, numbers, places) if self._reopen else self.first.read(places)

    def identity(self) -> object:
        return ("cycle", self.count, self.first.identity())

    def __iter__(self) -> Iterator[T]:
        return joined(map(self._pass, range(self.count)))


class Zip(Index[tuple[Any, ...]]):
    """Sides of unequal length are an error or, if not `strict`, are cut to the shortest with a warning."""

    def __init__(self, *sides: Index[Any], strict: bool) -> None:
        self.sides = self.parts = sides
        self.strict, self.striped = strict, any(side.striped for side in sides)

    def __len__(self) -> int:
        lengths = [len(side) for side in self.sides]
        if len(set(lengths)) > 1:
            counts = ", ".join(f"{side.label()} has {len(side):,}" for side in self.sides)
            problem = f"Parallel sides need the same number of records, but {counts}."
            if self.strict:
                raise ParseError(f"{problem} Mend the files, or use take() to cut the longer side.")
            warnings.warn(f"{problem} The surplus is left out.", stacklevel=2)
        return min(lengths)

    def get(self, position: int) -> tuple[Any, ...]:
        return tuple([side.get(position) for side in self.sides])

    def read(self, positions: Positions) -> Iterator[tuple[Any, ...]]:
        return zip(*(side.read(positions) for side in self.sides), strict=True)

    def identity(self) -> object:
        return ("zip", *(side.identity() for side in self.sides))
