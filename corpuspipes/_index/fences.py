"""Fences part the phases of a mix. A short mix that is repeated has millions, so they are counted and not listed."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from corpuspipes._index.base import Array, grouped

_MOST_LISTED = 256


class _Counted(Sequence[int]):
    def __init__(self, up_to: Callable[[int], int], length: int) -> None:
        self.up_to, self._length, self._count = up_to, length, up_to(length - 1)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, number: Any) -> Any:
        return bisect_left(range(self._length), range(self._count)[number] + 1, key=self.up_to)


def fences_by(up_to: Callable[[int], int], length: int) -> Sequence[int]:
    """`up_to` gives how many lie at or before one of `length` positions. None lies at the first."""
    fences = _Counted(up_to, length) if length else ()
    return list(fences) if len(fences) <= _MOST_LISTED else fences


def count_to(fences: Sequence[int], position: int) -> int:
    return fences.up_to(position) if isinstance(fences, _Counted) else bisect_right(fences, position)


class Stretches:
    """What lies between the fences."""

    def __init__(self, fences: Sequence[int], length: int) -> None:
        self.fences, self.length = fences, length
        self._listed = None if isinstance(fences, _Counted) else np.array(fences, np.int64)

    def number_at(self, position: int) -> int:
        return count_to(self.fences, min(position, self.length - 1))

    def ends(self, number: int) -> tuple[int, int]:
        start = self.fences[number - 1] if number else 0
        return start, self.fences[number] if number < len(self.fences) else self.length

    def grouped(self, positions: Array) -> Iterator[tuple[int, Array]]:
        """Each stretch that has some of these, and which they are."""
        if self._listed is None:
            return iter(grouped(np.array([*map(self.number_at, positions.tolist())])))
        return iter(grouped(self._listed.searchsorted(positions, "right")))

    def identity(self) -> object:
        return len(self.fences) if self._listed is None else [0, *self.fences, self.length]
