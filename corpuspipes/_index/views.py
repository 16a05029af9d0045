"""Indexes made from others by arithmetic on positions."""

import hashlib
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate, chain, islice
from typing import Any, NoReturn, TypeVar

import numpy as np

from corpuspipes._errors import CorpusError, ParseError, StateError
from corpuspipes._index.base import Array, Index, Positions, Routed
from corpuspipes._index.fences import count_to, fences_by
from corpuspipes._index.graph import inputs_first
from corpuspipes._index.iterators import joined

T = TypeVar("T")


class Slice(Routed[T]):
    def __init__(self, source: Index[T], start: int, stop: int | None) -> None:
        self.source, self.start, self.stop = source, start, stop
        self.made_from(source)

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

    def fences(self) -> Sequence[int]:
        if not (own := self.source.fences()):
            return ()
        return fences_by(lambda position: count_to(own, self.start + position) - count_to(own, self.start), len(self))

    def label(self) -> str:
        return self.source.label()

    def identity(self) -> object:
        whole = len(self) == len(self.source)
        return self.source.identity() if whole else ("slice", self.start, len(self), self.source.identity())

    def __iter__(self) -> Iterator[T]:
        # From the very start it needs no index. After a skip there is one, and a known end spares reading past it.
        seeks = self.start or (isinstance(self.source, Slice) and self.source.start)
        return super().__iter__() if seeks else islice(self.source, self.stop)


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


class Concat(Routed[T]):
    def __init__(self, *parts: Index[T]) -> None:
        self.made_from(*parts)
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
            runs = (part.read(run) for part, run in self.runs(positions))
            return joined(chain(list(islice(runs, 1)), runs))  # The first is asked for now: a remote one then starts.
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

    def runs(self, positions: range) -> Iterator[tuple[Index[T], range]]:
        """The same positions in each part that has some."""
        while positions:
            owner = bisect_right(self._starts, positions.start) - 1
            start, stop = self._starts[owner : owner + 2]
            run = range(positions.start - start, min(positions.stop, stop) - start, positions.step)
            yield self.parts[owner], run
            positions = positions[len(run) :]

    def route(self, positions: Array) -> tuple[Array, Array]:
        owners = self._searched.searchsorted(positions, "right") - 1
        return owners, positions - self._searched[owners]

    @cached_property
    def _searched(self) -> Array:
        return np.array(self._starts, np.int64)

    def fences(self) -> Sequence[int]:
        if not self.fenced:
            return ()
        own = [part.fences() for part in self.parts]
        before = [0, *accumulate(map(len, own))]

        def up_to(position: int) -> int:
            owner = bisect_right(self._starts, position) - 1
            return before[owner] + count_to(own[owner], position - self._starts[owner])

        return fences_by(up_to, len(self))


class Repeated(Routed[T]):
    """`first`, `count` times. If the passes differ, `reopen(number)` gives each."""

    def __init__(self, first: Index[T], count: int, reopen: Callable[[int], Index[T]] | None) -> None:
        self.first, self.count = first, count
        self.made_from(first)
        self._reopen = reopen and lru_cache(16)(reopen)

    def __len__(self) -> int:
        return len(self.first) * self.count

    def part(self, owner: int) -> Index[T]:
        if not (owner and self._reopen):
            return self.first
        if len(later := self._reopen(owner)) != len(self.first):
            raise CorpusError(
                f"One pass over {self.first.label()} has {len(self.first):,} records, and another has {len(later):,}. "
                "Give its shuffle a seed=, or save() it before it is repeated."
            )
        return later

    def get(self, position: int) -> T:
        number, place = divmod(position, len(self.first))
        return self.part(number).get(place)

    def read(self, positions: Positions) -> Iterator[T]:
        if isinstance(positions, range) and positions.step == 1:
            return joined(self._runs(positions))
        return super().read(positions)

    def _runs(self, positions: range) -> Iterator[Iterator[T]]:
        while positions:
            number, start = divmod(positions.start, len(self.first))
            run = range(start, min(start + len(positions), len(self.first)))
            yield self.part(number).read(run)
            positions = positions[len(run) :]

    def route(self, positions: Array) -> tuple[Array | None, Array]:
        numbers, places = np.divmod(positions, len(self.first))
        return numbers if self._reopen else None, places

    def fences(self) -> Sequence[int]:
        inside, size = self.first.fences(), len(self.first)
        if not inside:
            return ()
        return fences_by(lambda at: at // size * (len(inside) + 1) + count_to(inside, at % size), len(self))

    def identity(self) -> object:
        return ("cycle", self.count, self.first.identity())

    def __iter__(self) -> Iterator[T]:
        return joined(map(self.part, range(self.count)))


class Absent(Index[Any]):
    """Only the length of some records that cannot be read."""

    def __init__(self, length: int, why: str) -> None:
        self._length, self._why = length, why

    def __len__(self) -> int:
        return self._length

    def identity(self) -> object:
        return ("absent", self._length)

    def get(self, position: object) -> NoReturn:
        raise StateError(f"{self._why}, so its records are not known. Ask a loader that has it.")

    def read(self, positions: Positions) -> NoReturn:
        self.get(positions)

    def locate(self, positions: Array) -> NoReturn:
        self.get(positions)


class Zip(Index[tuple[Any, ...]]):
    def __init__(self, *sides: Index[Any], remedy: str) -> None:
        """`remedy` is for sides of unequal length."""
        self.sides, self._remedy = sides, remedy
        self.made_from(*sides)

    def __len__(self) -> int:
        if len({len(side) for side in self.sides}) > 1:
            counts = ", ".join(f"{side.label()} has {len(side):,}" for side in self.sides)
            raise ParseError(f"Parallel sides need the same number of records, but {counts}. {self._remedy}")
        return len(self.sides[0])

    def get(self, position: int) -> tuple[Any, ...]:
        return tuple([side.get(position) for side in self.sides])

    def read(self, positions: Positions) -> Iterator[tuple[Any, ...]]:
        return zip(*(side.read(positions) for side in self.sides), strict=True)

    def identity(self) -> object:
        return ("zip", *(side.identity() for side in self.sides))
