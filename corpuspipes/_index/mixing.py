"""Interleaves indexes in proportion, by arithmetic alone."""

from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import cached_property
from itertools import accumulate
from typing import TypeVar

import numpy as np

from corpuspipes._errors import CorpusError
from corpuspipes._index.base import CHUNK, Array, Index, Positions, Routed, by_chunk
from corpuspipes._index.fences import count_to, fences_by
from corpuspipes._index.interleaving import Interleaving
from corpuspipes._index.views import Concat, Repeated

T = TypeVar("T")
Weights = Sequence[Fraction] | None  # With none, each source counts by its length.

_WORTH_NUMPY = 8
_WORTH_A_READ = 512  # Records from one source, which spread the fixed cost of asking it.
_LARGEST_CHUNK = 32 * CHUNK


def _interleaving(sources: Sequence[Index[T]], weights: Weights) -> Interleaving:
    return Interleaving(weights or [Fraction(len(source)) for source in sources])


class Mix(Routed[T]):
    """Ends at the first turn of a source that has run out."""

    def __init__(self, *sources: Index[T], weights: Weights) -> None:
        self.made_from(*sources)
        self.order, self.skipped = _interleaving(sources, weights), [0] * len(sources)
        self.striped = len(self.order.drawn) > 1 or sources[self.order.drawn[0]].striped
        self.chunk = min(max(self.chunk, _WORTH_A_READ * len(self.order.drawn)), _LARGEST_CHUNK)

    def __len__(self) -> int:
        return self.length

    @cached_property
    def length(self) -> int:
        return self.order.limit(self._available)

    def _available(self, source: int) -> int:
        if not (count := len(self.parts[source])) and len(self.order.drawn) > 1:
            raise CorpusError(
                f"Source {source} of the mix ({self.parts[source].label()}) is empty, and would end the mix at its "
                "first turn. Leave it out, or give it the weight 0."
            )
        return count

    def usage(self) -> list[tuple[int, int]]:
        """How many records each source gives, and how many it has. One that gives none is not opened."""
        counts = self.order.counts(len(self))
        return [(count, count and len(source)) for count, source in zip(counts, self.parts, strict=True)]

    def get(self, position: int) -> T:
        source, place = self.order.turn(position)
        return self.parts[source].get(self.skipped[source] + place)

    def route(self, positions: Array) -> tuple[Array, Array]:
        owners, places = self.order.route(positions)
        return owners, places + np.array(self.skipped)[owners]

    def read(self, positions: Positions) -> Iterator[T]:
        if len(positions) < _WORTH_NUMPY:
            return (self.get(int(position)) for position in positions)
        if not isinstance(positions, range) or positions.step > 1 or len(positions) < 8 * len(self.parts):
            return super().read(positions)
        # In order, each source is asked once for one range, which it can stream.
        firsts, lasts = self.order.counts(positions.start), self.order.counts(positions.stop)
        readers = [
            source.read(range(skipped + first, skipped + last)) if first < last else iter(())
            for source, skipped, first, last in zip(self.parts, self.skipped, firsts, lasts, strict=True)
        ]
        return by_chunk(positions, lambda chunk: (next(readers[i]) for i in self.order.route(chunk)[0].tolist()))

    def fences(self) -> Sequence[int]:
        """Where a source that has phases of its own starts its next one."""
        own = {source: fences for source in self.order.drawn if (fences := self.parts[source].fences())}

        def up_to(position: int) -> int:
            counts, skipped = self.order.counts(position + 1), self.skipped
            reached = ((own[i], skipped[i], skipped[i] + counts[i] - 1) for i in own if counts[i])
            return sum(count_to(fences, last) - count_to(fences, first) for fences, first, last in reached)

        return fences_by(up_to, len(self)) if own else ()

    def identity(self) -> object:
        return self.order.identity(lambda source: self.parts[source].identity())

    def __iter__(self) -> Iterator[T]:
        return iter(self.parts[self.order.drawn[0]]) if len(self.order.drawn) == 1 else super().__iter__()


class _Phase(Mix[T]):
    """`length` records, for which each source goes on after the `skipped` records that earlier phases took."""

    def __init__(self, sources: Sequence[Index[T]], weights: Weights, length: int, skipped: list[int]) -> None:
        super().__init__(*sources, weights=weights)
        self.length, self.skipped = length, skipped

    def identity(self) -> object:
        return ("phase", self.length, super().identity())

    def __iter__(self) -> Iterator[T]:
        return self.read(range(self.length))


def repeated(source: Index[T], count: int) -> Index[T]:
    """As often as it takes to give `count` records."""
    return Repeated(source, -(-count // len(source)), None) if count > len(source) else source


class Phases(Concat[T]):
    """Mixes of given lengths, one after another. `supply(source, count)` has the records that they take of a source."""

    def __init__(
        self,
        sources: Sequence[Index[T]],
        phases: Sequence[tuple[int, Weights]],
        names: Sequence[object],
        supply: Callable[[int, int], Index[T]],
    ) -> None:
        self._sources = sources
        phases = [(length, weights or [Fraction(len(source)) for source in sources]) for length, weights in phases]
        taken = [[0] * len(sources)]
        for length, weights in phases:
            counts = _interleaving(sources, weights).counts(length)
            taken.append([before + count for before, count in zip(taken[-1], counts, strict=True)])
        self._counts = taken[-1]
        for name, (count, available) in zip(names, self.usage(), strict=True):
            if count and not available:
                raise CorpusError(
                    f"Source {name!r} of the mix is empty, and cannot give {count:,} records. Leave it out."
                )
        supplied = [supply(number, count) if count else sources[number] for number, count in enumerate(self._counts)]
        super().__init__(*(_Phase(supplied, weights, length, taken[i]) for i, (length, weights) in enumerate(phases)))
        self.fenced = self.fenced or len(phases) > 1

    def usage(self) -> list[tuple[int, int]]:
        return [(count, count and len(source)) for count, source in zip(self._counts, self._sources, strict=True)]

    def fences(self) -> Sequence[int]:
        ends, inside = sorted({*accumulate(map(len, self.parts))} - {0, len(self)}), super().fences()
        return fences_by(lambda position: count_to(ends, position) + count_to(inside, position), len(self))
