"""Whose turn each position of a mix is. Loader states depend on this order, so it must never change."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from corpuspipes._index.base import Array


class _Fork(NamedTuple):
    """Of the first n turns, floor(n * numerator / denominator) go to `second` and the rest to `first`."""

    first: int
    second: int
    numerator: int
    denominator: int


class Interleaving:
    """A balanced tree of two-way forks. The nodes are numbered, and the first ones are the sources."""

    def __init__(self, weights: Sequence[Fraction]) -> None:
        self.sources = len(weights)
        self.drawn = [source for source, weight in enumerate(weights) if weight] or [0]
        # A source passes every turn on to itself, so that all positions can go down the same number of levels.
        self._nodes = [_Fork(source, source, 0, 1) for source in range(self.sources)]
        self._root, _ = self._grow(self.drawn, weights)
        self._levels = (len(self.drawn) - 1).bit_length()
        self._children = np.array([node[:2] for node in self._nodes]).ravel()
        self._shares = np.array([node.numerator / node.denominator for node in self._nodes])
        self._largest = max(node.denominator for node in self._nodes)
        self._ratios = np.array([node[2:] for node in self._nodes], np.int64 if self._largest < 2**63 else object).T

    def _grow(self, sources: list[int], weights: Sequence[Fraction]) -> tuple[int, Fraction]:
        if len(sources) == 1:
            return sources[0], weights[sources[0]]
        half = len(sources) // 2
        (first, light), (second, heavy) = self._grow(sources[:half], weights), self._grow(sources[half:], weights)
        self._nodes.append(_Fork(first, second, *(heavy / (light + heavy)).as_integer_ratio()))
        return len(self._nodes) - 1, light + heavy

    def turn(self, position: int) -> tuple[int, int]:
        """The source whose turn this is, and how many it has had."""
        node = self._root
        while node >= self.sources:
            first, second, numerator, denominator = self._nodes[node]
            before, rest = divmod(position * numerator, denominator)
            node, position = (second, before) if rest + numerator >= denominator else (first, position - before)
        return node, position

    def route(self, positions: Array) -> tuple[Array, Array]:
        """`turn` for many positions, at a cost that follows the tree's depth and not its width."""
        fits = (int(positions.max()) + 1) * self._largest < 2**63
        nodes = np.full(len(positions), self._root)
        for _ in range(self._levels):
            if fits:
                numerators, denominators = self._ratios[0].take(nodes), self._ratios[1].take(nodes)
                before, rest = np.divmod(positions * numerators, denominators)
                second = rest + numerators >= denominators
            else:
                before = self._to_second(positions, nodes)
                second = self._to_second(positions + 1, nodes) > before
            nodes, positions = self._children.take(2 * nodes + second), np.where(second, before, positions - before)
        return nodes, positions

    def _to_second(self, counts: Array, nodes: Array) -> Array:
        """For ratios too long for int64. Floats decide, except where their rounding could."""
        estimates = counts * self._shares.take(nodes)
        floors: Array = estimates.astype(np.int64)
        close = np.flatnonzero(np.abs(estimates - np.rint(estimates)) < estimates * 1e-15)
        numerators, denominators = self._ratios[:, nodes[close]].astype(object)
        floors[close] = counts[close].astype(object) * numerators // denominators
        return floors

    def counts(self, turns: int) -> list[int]:
        """How many of the first `turns` each source has."""
        counts = [0] * len(self._nodes)
        counts[self._root] = turns
        for node in reversed(range(self.sources, len(self._nodes))):
            first, second, numerator, denominator = self._nodes[node]
            counts[second] = counts[node] * numerator // denominator
            counts[first] = counts[node] - counts[second]
        return counts[: self.sources]

    def limit(self, length: Callable[[int], int]) -> int:
        """The first turn of a source that has run out."""
        limits = {source: length(source) for source in self.drawn}
        for node, fork in enumerate(self._nodes[self.sources :], self.sources):
            share = Fraction(fork.numerator, fork.denominator)
            limits[node] = min(
                math.floor(limits[fork.first] / (1 - share)), math.ceil((limits[fork.second] + 1) / share) - 1
            )
        return limits[self._root]

    def identity(self, identity: Callable[[int], object]) -> object:
        found = {source: identity(source) for source in self.drawn}
        for node, fork in enumerate(self._nodes[self.sources :], self.sources):
            found[node] = ("mix", str(Fraction(*fork[2:])), found[fork.first], found[fork.second])
        return found[self._root]
