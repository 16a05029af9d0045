"""A shuffle that is computed and not stored. Loader states depend on it, so its orders must never change."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any, TypeVar

import numpy as np

from corpuspipes._hashing import derive_seed
from corpuspipes._index.base import Array, Index, Routed, grouped
from corpuspipes._index.fences import Stretches
from corpuspipes._index.views import Absent, Slice

T = TypeVar("T")

SPAN = 2048
_ROUNDS = 6
_LARGEST_TABLE = 4096
_WORTH_NUMPY = 12
_MASK = 2**64 - 1


def scramble(value: Any, key: int) -> Any:
    """SplitMix64's output function, on a Python int or an array of uint64."""
    value = (value * 0x9E3779B97F4A7C15 + key) & _MASK
    value = ((value ^ (value >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    value = ((value ^ (value >> 27)) * 0x94D049BB133111EB) & _MASK
    return value ^ (value >> 31)


class Permuted(Routed[T]):
    """A Feistel network over the smallest square that holds the positions, applied again until it lands inside."""

    def __init__(self, source: Index[T], seed: int) -> None:
        if source.if_shuffled:
            source.if_shuffled.give()
        self.source, self.seed, self.size = source, seed, len(source)
        self.parts, self.chunk = (source,), source.chunk
        self.side = math.isqrt(max(self.size - 1, 0)) + 1
        self.keys = [derive_seed(seed, turn) for turn in range(_ROUNDS)]
        # A Feistel network on a tiny square is visibly uneven, and there a table costs nothing.
        self.table: Array | None = None
        if self.size <= _LARGEST_TABLE:
            self.table = np.argsort(scramble(np.arange(self.size, dtype=np.uint64), self.keys[0]), kind="stable")

    def __len__(self) -> int:
        return self.size

    def get(self, position: int) -> T:
        return self.source.get(self.place(position))

    def place(self, position: int) -> int:
        if self.table is not None:
            return int(self.table[position])
        while (position := self._encipher(position)) >= self.size:
            pass
        return position

    def identity(self) -> object:
        return ("shuffle", self.seed, self.source.identity())

    def route(self, positions: Array) -> tuple[None, Array]:
        if self.table is not None:
            return None, self.table[positions]
        if len(positions) < _WORTH_NUMPY:
            return None, np.array([self.place(position) for position in positions.tolist()], np.int64)
        places = self._encipher(positions.astype(np.uint64))
        while len(outside := np.flatnonzero(places >= self.size)):
            places[outside] = self._encipher(places[outside])
        return None, np.asarray(places, np.int64)

    def _encipher(self, value: Any) -> Any:
        left, right = divmod(value, self.side)
        for key in self.keys:
            mixed = left + (scramble(right, key) >> 1)
            left, right = (
                right,
                mixed - mixed // self.side * self.side,
            )  # numpy divides by one number far quicker than %.
        return left * self.side + right


def permutation(size: int, seed: int) -> Callable[[Array], Array]:
    """Where a shuffle of so many records takes each position from."""
    order = Permuted(Absent(size, "A permutation has only positions"), seed)
    return lambda positions: order.route(positions)[1]


class PermutedBetween(Routed[T]):
    """Each stretch between two fences is permuted by itself."""

    def __init__(self, source: Index[T], seed: int, fences: Sequence[int]) -> None:
        self.made_from(source)
        self.source, self.seed, self.striped, self.laned = source, seed, False, False
        self._stretches = stretches = Stretches(fences, len(source))

        @lru_cache(256)
        def permuted(number: int) -> tuple[int, Permuted[T]]:
            start, stop = stretches.ends(number)
            return start, Permuted(Slice(source, start, stop), derive_seed(seed, "in", number))

        self._permuted = permuted

    def __len__(self) -> int:
        return self._stretches.length

    def get(self, position: int) -> T:
        start, permuted = self._permuted(self._stretches.number_at(position))
        return permuted.get(position - start)

    def identity(self) -> object:
        return ("shuffle", self.seed, self._stretches.identity(), self.source.identity())

    def route(self, positions: Array) -> tuple[None, Array]:
        places = np.empty_like(positions)
        for number, which in self._stretches.grouped(positions):
            start, permuted = self._permuted(number)
            places[which] = start + permuted.route(positions[which] - start)[1]
        return None, places


class Spanned(Routed[T]):
    """One global shuffle, which is the same for all seeds, is cut into spans. The seed permutes those, and each inside.

    So what is summed over each span once serves for every epoch.
    """

    def __init__(self, records: Index[T], seed: int) -> None:
        self.source, self.seed = Permuted(records, 0), seed
        self.parts, self.chunk = (self.source,), records.chunk

    def __len__(self) -> int:
        return len(self.source)

    def identity(self) -> object:
        return ("spans", self.seed, self.source.identity())

    @cached_property
    def order(self) -> Array:
        count = -(-len(self) // SPAN)
        return permutation(count, self.seed)(np.arange(count))

    @cached_property
    def bounds(self) -> Array:
        return np.append(0, np.minimum(len(self) - self.order * SPAN, SPAN).cumsum())

    def places(self, number: int) -> Array:
        """Those in the source of the span that comes at this turn."""
        size = int(self.bounds[number + 1] - self.bounds[number])
        return permutation(size, derive_seed(self.seed, number))(np.arange(size)) + int(self.order[number]) * SPAN

    def route(self, positions: Array) -> tuple[None, Array]:
        places = np.empty_like(positions)
        for number, which in grouped(self.bounds.searchsorted(positions, "right") - 1):
            places[which] = self.places(number)[positions[which] - self.bounds[number]]
        return None, places


def within_fences(source: Index[T], seed: int) -> Index[T]:
    """What a loader's `shuffle=True` makes of an index."""
    fences = source.fences()
    return PermutedBetween(source, seed, fences) if fences else Permuted(source, seed)
