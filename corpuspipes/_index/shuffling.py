"""A shuffle that is computed and not stored. Loader states depend on it, so its orders must never change."""

import math
from typing import Any, TypeVar

import numpy as np

from corpuspipes._hashing import derive_seed
from corpuspipes._index.base import Array, Index, Routed

T = TypeVar("T")

_ROUNDS = 6
_LARGEST_TABLE = 4096
_MASK = 2**64 - 1


def _scramble(value: Any, key: int) -> Any:
    """SplitMix64's output function, on a Python int or an array of uint64."""
    value = (value * 0x9E3779B97F4A7C15 + key) & _MASK
    value = ((value ^ (value >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    value = ((value ^ (value >> 27)) * 0x94D049BB133111EB) & _MASK
    return value ^ (value >> 31)


class Permuted(Routed[T]):
    """A Feistel network over the smallest square that holds the positions, applied again until it lands inside."""

    def __init__(self, source: Index[T], seed: int) -> None:
        self.source, self.seed, self.size = source, seed, len(source)
        self.parts = (source,)
        self.side = math.isqrt(max(self.size - 1, 0)) + 1
        self.keys = [derive_seed(seed, turn) for turn in range(_ROUNDS)]
        # A Feistel network on a tiny square is visibly uneven, and there a table costs nothing.
        self.table: Array | None = None
        if self.size <= _LARGEST_TABLE:
            self.table = np.argsort(_scramble(np.arange(self.size, dtype=np.uint64), self.keys[0]), kind="stable")

    def __len__(self) -> int:
        return self.size

    def get(self, position: int) -> T:
        if self.table is not None:
            return self.source.get(int(self.table[position]))
        while (position := self._encipher(position)) >= self.size:
            pass
        return self.source.get(position)

    def identity(self) -> object:
        return ("shuffle", self.seed, self.source.identity())

    def route(self, positions: Array) -> tuple[None, Array]:
        if self.table is not None:
            return None, self.table[positions]
        places = self._encipher(positions.astype(np.uint64))
        while len(outside := np.flatnonzero(places >= self.size)):
            places[outside] = self._encipher(places[outside])
        return None, np.asarray(places, np.int64)

    def _encipher(self, value: Any) -> Any:
        left, right = divmod(value, self.side)
        for key in self.keys:
            left, right = right, (left + (_scramble(right, key) >> 1)) % self.side
        return left * self.side + right
