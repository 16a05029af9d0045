"""The shuffle by blocks, for files in which one random read is slow. Loader states depend on its orders.

The blocks are cut into strata of neighbours. A window takes one random block from each, and its records are permuted.
A stratum finishes one file before it starts the next, so a reader has about as many live as there are strata.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import chain, compress, pairwise
from typing import Any, NamedTuple, TypeVar
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from corpuspipes._hashing import derive_seed
from corpuspipes._index.base import Array, Index, Positions, Routed, grouped
from corpuspipes._index.iterators import joined
from corpuspipes._index.masked import Masked
from corpuspipes._index.one_to_one import Enumerated, Transformed
from corpuspipes._index.shuffling import permutation, scramble, within_fences
from corpuspipes._index.views import Concat, Selected, Slice

T = TypeVar("T")
Blocks = tuple[Array, NDArray[Any]]  # Each one's first position, and 1 for those that start a file.

PLAIN_BLOCK = 1024
_WORTH_A_WINDOW = 64  # Records.


def own_blocks(index: Any) -> Blocks:
    """Of a file, or of packed rows."""
    starts: Array = index.block_starts()
    files = index.files_at(starts) if hasattr(index, "files_at") else np.zeros_like(starts)
    return starts, np.append(True, files[1:] != files[:-1])[: len(starts)]


def blocks_of(index: Index[Any], own: Callable[[Any], Blocks] = own_blocks) -> Blocks:
    if hasattr(index, "block_starts"):
        return own(index)
    if isinstance(index, Concat) and len(index):
        found = [(len(part), *blocks_of(part, own)) for part in index.parts]
        offsets = np.cumsum([0, *(length for length, _, _ in found)])
        firsts = [offset + starts for offset, (_, starts, _) in zip(offsets, found, strict=False)]
        return np.concatenate(firsts), np.concatenate([fresh for _, _, fresh in found])
    if isinstance(index, Slice) and len(index):
        starts, fresh = blocks_of(index.source, own)
        inside = slice(
            np.searchsorted(starts, index.start, "right") - 1, np.searchsorted(starts, index.start + len(index))
        )
        return np.maximum(starts[inside] - index.start, 0), fresh[inside]
    if isinstance(index, Masked):
        starts, fresh = blocks_of(index.source, own)
        starts = index.kept_before(starts)
        has_records = np.diff(starts, append=len(index)) > 0
        return starts[has_records], np.minimum(np.diff(fresh.cumsum()[has_records], prepend=0), 1)
    if index.parts and not isinstance(index, Routed) and len(index.parts[0]) == len(index):
        return blocks_of(index.parts[0], own)
    starts = np.arange(0, len(index), PLAIN_BLOCK)
    return starts, np.ones_like(starts)


class _Layout(NamedTuple):
    """The blocks, window by window."""

    starts: Array  # In the source.
    offsets: Array  # Before the windows are permuted, and then the end.
    firsts: Array  # Each window's first block.
    bounds: Array  # Each window's first position, and then the end.


class BlockShuffled(Routed[T]):
    laned = True

    def __init__(self, source: Index[T], seed: int, window: int, blocks: Callable[[Index[T]], Blocks]) -> None:
        self.source, self.parts, self.seed, self.window, self._blocks = source, (source,), seed, window, blocks
        self._held: tuple[int, list[T]] = (-1, [])
        self._next = -1

    @cached_property
    def layout(self) -> _Layout:
        starts, fresh = self._blocks(self.source)
        windows = max(-(-len(starts) // self.window), 1)  # Also a stratum's blocks, so windows differ by at most one.
        firsts = np.append(0, np.cumsum((len(starts) - np.arange(windows) + windows - 1) // windows))
        own, offsets, files = np.empty_like(starts), np.zeros(len(starts) + 1, np.int64), np.zeros(1, np.uint64)
        for stratum, first in enumerate(range(0, len(starts), windows)):
            numbers = np.arange(first, min(first + windows, len(starts)))
            files = files[-1] + np.cumsum(fresh[numbers] | (numbers == first), dtype=np.uint64)
            keys = (("blocks", numbers.astype(np.uint64)), ("files", files))
            order = numbers[np.lexsort([scramble(values, derive_seed(self.seed, name)) for name, values in keys])]
            ends = np.where(order + 1 < len(starts), starts.take(order + 1, mode="clip"), len(self))
            places = firsts[: len(order)] + stratum
            own[places], offsets[places + 1] = starts[order], ends - starts[order]
        return _Layout(own, offsets.cumsum(out=offsets), firsts, offsets[firsts])

    def __len__(self) -> int:
        return len(self.source)

    def identity(self) -> object:
        starts = self.layout.starts.astype("<i8", copy=False)
        return ("blocks", self.seed, self.window, crc32(starts.data), self.source.identity())

    def route(self, positions: Array) -> tuple[None, Array]:
        (starts, offsets, _, bounds), unpermuted = self.layout, np.empty_like(positions)
        for window, which in grouped(bounds.searchsorted(positions, "right") - 1):
            unpermuted[which] = bounds[window] + self._permute(window, positions[which] - bounds[window])
        blocks = offsets.searchsorted(unpermuted, "right") - 1
        return None, starts[blocks] + unpermuted - offsets[blocks]

    def _permute(self, window: int, places: Array) -> Array:
        size = int(self.layout.bounds[window + 1] - self.layout.bounds[window])
        return permutation(size, derive_seed(self.seed, "window", window))(places)

    def read(self, positions: Positions) -> Iterator[T]:
        if isinstance(positions, range):
            return joined(self._run(positions))
        cuts = [0, *(np.flatnonzero(np.diff(positions) != 1) + 1).tolist(), len(positions)]
        if len(cuts) > 3 + len(positions) // 16 or not len(positions):
            if len(positions) < _WORTH_A_WINDOW or not 0 < np.diff(positions).min() <= np.diff(positions).mean() < 256:
                return super().read(positions)  # Scattered, so no window is worth reading.
            wanted = np.zeros(positions[-1] + 1 - positions[0], bool)
            wanted[positions - positions[0]] = True
            return compress(joined(self._run(range(positions[0], positions[-1] + 1))), wanted.tolist())
        runs = (range(int(positions[first]), int(positions[last - 1]) + 1) for first, last in pairwise(cuts))
        return joined(chain.from_iterable(map(self._run, runs)))

    def _run(self, positions: range) -> Iterator[Iterable[T]]:
        if len(positions) == 1 and positions[0] != self._next:
            self._next = positions[0] + 1
            self._held = (-1, []) if positions[0] < self.layout.bounds[self._held[0] + 1] else self._held
            yield [self.get(positions[0])]
            return
        while positions:
            window = bisect_right(self.layout.bounds.data, positions[0]) - 1
            start, stop = self.layout.bounds[window : window + 2].tolist()
            held, records = self._held
            # Going back reads anew, because the caller may have changed the records that it was given.
            if held != window or positions[0] < self._next:
                self._held = held, records = -1, []  # Free one window before the next is read.
                self._held = held, records = window, self._read_window(window)
            piece = records[positions.start - start : min(positions.stop, stop) - start : positions.step]
            self._next, positions = positions[len(piece) - 1] + 1, positions[len(piece) :]
            yield piece

    def _read_window(self, window: int) -> list[T]:
        starts, offsets, firsts, _ = self.layout
        first, last = firsts[window : window + 2]
        spans = zip(starts[first:last].tolist(), np.diff(offsets[first : last + 1]).tolist(), strict=True)
        # All are asked for before any is taken, so that remote blocks arrive side by side.
        records = list(chain.from_iterable([self.source.read(range(start, start + size)) for start, size in spans]))
        return list(map(records.__getitem__, self._permute(window, np.arange(len(records))).tolist()))


def block_shuffled(source: Index[T], seed: int, window: int, kind: Any = BlockShuffled) -> Index[T]:
    """Users' functions are moved after the shuffle, so that they run only for the records that are taken."""
    if isinstance(source, Transformed) and not isinstance(source, Enumerated):
        return type(source)(block_shuffled(source.source, seed, window, kind), source.transform, source.function)
    shuffled: Index[T] = kind(source, seed, window, blocks_of)
    return shuffled


def reshuffled(chosen: Index[T], seed: int) -> Index[T]:
    """A new order for what was cut from a shuffle. One by blocks reads the same windows. Phases keep their order."""
    if not chosen.laned:
        return within_fences(chosen, seed)
    if chosen.fences() or not len(chosen):
        return chosen
    starts = _windows_of(chosen)
    return BlockShuffled(chosen, seed, 1, lambda _: (starts, np.ones_like(starts)))


def _windows_of(index: Index[Any]) -> Array:
    """Where each starts. After a stage that regroups or mixes records, that is an estimate."""
    if isinstance(index, BlockShuffled):
        starts = index.layout.bounds
    elif not index.laned:
        starts = np.arange(0, len(index), PLAIN_BLOCK)
    elif isinstance(index, Concat):
        offsets = np.cumsum([0, *index.lengths()])
        starts = np.concatenate([_windows_of(part) + offsets[i] for i, part in enumerate(index.parts)])
    elif isinstance(index, Slice):
        starts = _windows_of(index.source) - index.start
    elif isinstance(index, Selected):
        starts = np.searchsorted(index.positions, _windows_of(index.source))
    else:
        part = next(part for part in index.parts if part.laned)
        starts = _windows_of(part) * len(index) // max(len(part), 1)
    return np.unique([0, *starts[(starts > 0) & (starts < len(index))]])
