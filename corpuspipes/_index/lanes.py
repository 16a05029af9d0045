"""Gives each reader one contiguous lane of an order that is cheap only when it is read straight through.

Readers are dealt positions as ever. This view turns the positions of each into neighbours. So a loader's state is
still a count of the records handed out, together with the layouts of readers that they were handed to.
"""

from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from corpuspipes._index.base import Array, Index, Routed
from corpuspipes._index.fences import Stretches
from corpuspipes._index.supply import Span, without

T = TypeVar("T")


class Layout(NamedTuple):
    """From `start` on, the workers take the steps in turn. A step has `batch` positions for each rank."""

    start: int
    ranks: int
    workers: int = 1
    batch: int = 1
    runs: bool = False  # Whether a rank's positions in a step are adjacent, and not every `ranks`-th.

    def lanes_of(self, positions: Array) -> Array:
        step, place = np.divmod(positions - self.start, self.batch * self.ranks)
        rank = place // self.batch if self.runs else place % self.ranks
        lanes: Array = rank * self.workers + step % self.workers
        return lanes

    def taken(self, lanes: Array, before: Array | int) -> Array:
        """How many of the positions before these go to each lane."""
        (rank, worker), step = np.divmod(lanes, self.workers), self.batch * self.ranks
        rounds, rest = np.divmod(before - self.start, step * self.workers)
        in_step = np.minimum(np.maximum(rest - worker * step, 0), step)
        own = np.clip(in_step - rank * self.batch, 0, self.batch) if self.runs else -((rank - in_step) // self.ranks)
        taken: Array = rounds * self.batch + own
        return taken

    def sizes(self, start: int, stop: int) -> Array:
        """Each lane's positions from `start` to `stop`."""
        lanes = np.arange(self.ranks * self.workers)
        return self.taken(lanes, stop) - self.taken(lanes, start)


class Laned(Routed[T]):
    """For the positions from the last layout's start. Lanes begin anew at each fence, so phases keep their order."""

    def __init__(self, source: Index[T], layouts: Sequence[Layout]) -> None:
        self.source, self.parts, self.chunk, self.layout = source, (source,), source.chunk, layouts[-1]
        self._stretches = Stretches(source.fences(), len(source))
        self._leftovers = [self._left_by(layout, later.start) for layout, later in pairwise(layouts)][::-1]
        self._shift = lru_cache(16)(partial(_shift, self._stretches, self.layout))

    def __len__(self) -> int:
        return self._stretches.length

    def identity(self) -> object:
        return self.source.identity()

    def _left_by(self, layout: Layout, position: int) -> tuple[Array, Array]:
        """A layout that ends leaves the tail of each lane. With those joined: where each ends, and how far it moved."""
        start, stop = _stretch(self._stretches, layout, self._stretches.number_at(position))
        ends = position + np.cumsum(layout.sizes(position, stop))
        return ends, np.append(ends - start - np.cumsum(layout.sizes(start, stop)), 0)

    def route(self, positions: Array) -> tuple[None, Array]:
        if (padding := positions < self.layout.start).any():  # It repeats the epoch's first records, in no lane.
            return None, np.where(padding, positions, self.route(np.maximum(positions, self.layout.start))[1])
        lanes = self.layout.lanes_of(positions)
        places = self.layout.taken(lanes, positions)
        for number, which in self._stretches.grouped(positions):
            places[which] += self._shift(number)[lanes[which]]
        for ends, moves in self._leftovers:
            places -= moves[np.searchsorted(ends, places, "right")]
        return None, places


def _stretch(stretches: Stretches, layout: Layout, number: int) -> tuple[int, int]:
    start, stop = stretches.ends(number)
    return max(start, layout.start), stop


def _shift(stretches: Stretches, layout: Layout, number: int) -> Array:
    """For each lane in a stretch, its first place less what it has taken before."""
    start, stop = _stretch(stretches, layout, number)
    sizes = layout.sizes(start, stop)
    return start + np.cumsum(sizes) - sizes - layout.sizes(layout.start, start)


def dealt_before(layouts: Sequence[Layout], bounds: Sequence[int], position: int) -> list[tuple[int, int]]:
    """The places that `Laned` has given before `position`, which lies between two of the `bounds`."""
    number = bisect_right(bounds, position) - 1
    start, stop = bounds[number : number + 2]
    left: Sequence[Span] = [Span(None, start, stop)]
    for layout, end in zip(layouts, [*(later.start for later in layouts[1:]), position], strict=True):
        if (first := max(layout.start, start)) < (end := min(end, position)):
            sizes = layout.sizes(first, stop)
            begins = np.cumsum(sizes) - sizes
            left = without(left, list(zip(begins.tolist(), (begins + layout.sizes(first, end)).tolist(), strict=True)))
    ends = [bounds[0], *(end for span in left for end in span[1:]), stop]
    return [(first, last) for first, last in zip(ends[::2], ends[1::2], strict=True) if first < last]


def in_lanes(index: Index[T], layouts: Sequence[Layout]) -> Index[T]:
    return Laned(index, layouts) if index.laned and any(one.ranks * one.workers > 1 for one in layouts) else index
