"""Interleaves indexes in proportion, by arithmetic alone."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import TypeVar

import numpy as np

from corpuspipes._index.base import Array, Index, Routed

T = TypeVar("T")


class _Interleaved(Routed[T]):
    """Of the first n records, floor(n * share) come from `second` and the rest from `first`."""

    striped = True

    def __init__(self, first: Index[T], second: Index[T], share: Fraction) -> None:
        self.first, self.second, self.share = first, second, share
        self.parts = first, second

    def __len__(self) -> int:
        """Up to the first turn of a source that has run out."""
        return min(
            math.floor(len(self.first) / (1 - self.share)),
            math.ceil((len(self.second) + 1) / self.share) - 1,
        )

    def get(self, position: int) -> T:
        before, rest = divmod(position * self.share.numerator, self.share.denominator)
        if rest + self.share.numerator >= self.share.denominator:
            return self.second.get(before)
        return self.first.get(position - before)

    def identity(self) -> object:
        return ("mix", str(self.share), self.first.identity(), self.second.identity())

    def route(self, positions: Array) -> tuple[Array, Array]:
        numerator, denominator = self.share.as_integer_ratio()
        fits = (int(positions.max()) + 1) * denominator < 2**63
        exact = positions if fits else positions.astype(object)
        before = (exact * numerator // denominator).astype(np.int64)
        owners = ((exact + 1) * numerator // denominator).astype(np.int64) - before
        return owners, np.where(owners, before, positions - before)


def mixed(*sources: Index[T], weights: Sequence[Fraction] | None) -> Index[T]:
    """A balanced tree of two-way interleavings. With no weights, each source counts by its length."""
    weights = weights or [Fraction(len(source)) for source in sources]
    weighted = [(source, weight) for source, weight in zip(sources, weights, strict=True) if weight]
    return _tree(weighted)[0] if weighted else sources[0]


def _tree(weighted: list[tuple[Index[T], Fraction]]) -> tuple[Index[T], Fraction]:
    if len(weighted) == 1:
        return weighted[0]
    half = len(weighted) // 2
    (first, first_weight), (second, second_weight) = _tree(weighted[:half]), _tree(weighted[half:])
    total = first_weight + second_weight
    return _Interleaved(first, second, second_weight / total), total
