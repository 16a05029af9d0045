"""How many tokens documents have, and the arrays that a pass over those lengths gives.

Every pass goes in chunks. For many stored documents its result is kept in the cache, and each process maps that.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from corpuspipes._hashing import digest
from corpuspipes._index.base import Array, Index, Routed
from corpuspipes._index.blocks import BlockShuffled
from corpuspipes._index.columns import holders
from corpuspipes._index.documents import as_ids, decoded
from corpuspipes._index.graph import fingerprint, inputs_first
from corpuspipes._index.one_to_one import Enumerated, Transformed
from corpuspipes._index.shuffling import Permuted, PermutedBetween, Spanned
from corpuspipes._index.views import Concat, Slice

T = TypeVar("T")
Writes = Iterable[tuple[int, NDArray[Any]]]  # Where some rows of an array start, and those rows. It is never empty.
Keep = Callable[[str, str, Callable[[], Writes]], NDArray[Any]]  # Takes a name for its kind, and one for its order.

MANY = 1 << 18  # Documents.
SORTED_AT_ONCE = 1 << 19  # Each takes about 100 bytes meanwhile. Fewer would make more and shorter writes.
_AT_ONCE = 1 << 18
_IN_THE_PROCESSORS_CACHE = 1 << 14
_WORTH_ALL_OFFSETS = 100  # Scattered lengths cost that many times as much, where they lie in many files.
_SHUFFLES = Permuted, PermutedBetween, Spanned, BlockShuffled
_STRETCH = 40  # The bits of a histogram's key that hold the length.


class Memo(dict[object, Any]):
    """An index is made for each epoch and each `len`. This keeps what may have cost a pass. A copy is empty."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Memo, ()


class Measurer:
    """With no `keep`, the documents are computed. Their identity then says too little to store anything by."""

    def __init__(self, memo: Memo, room: int, keep: Keep | None) -> None:
        """`room` is how many results the memo holds."""
        self._memo, self._room, self._keep = memo, room, keep

    def recall(self, index: Index[Any], kind: object, make: Callable[[], T]) -> T:
        functions = () if self._keep else _functions_in(index)
        key = kind, _key_of(index), functions
        found: T = self._memo.pop(key) if key in self._memo else make()
        self._memo[key] = found
        for old in list(self._memo)[: -self._room]:
            self._memo.pop(old, None)
        return found

    def array(self, index: Index[Any], kind: object, writes: Callable[[], Writes]) -> NDArray[Any]:
        if self._keep is None or len(index) <= MANY:
            return self.recall(index, kind, lambda: _in_memory(writes()))
        plain = unshuffled(index)
        name = digest((kind, _key_of(plain), plain is index))
        return self.recall(index, kind, partial(self._keep, name, _key_of(index), writes))

    def offsets(self, index: Index[Any]) -> NDArray[Any]:
        """As `Tokens.offsets`."""

        def writes() -> Writes:
            yield 0, (last := np.zeros(1, np.int64))
            for start, lengths in self.chunks(index):
                yield start + 1, (last := last[-1] + lengths.cumsum())

        return self.array(index, "offsets", writes) if (tokens := index.tokens()) is None else tokens.offsets

    def chunks(self, index: Index[Any], size: int = _AT_ONCE) -> Iterator[tuple[int, Array]]:
        """All the lengths, each chunk with its first position."""
        return (
            (start, self.between(index, start, min(start + size, len(index)))) for start in range(0, len(index), size)
        )

    def between(self, index: Index[Any], start: int, stop: int) -> Array:
        found = [np.empty(0, np.int64)]
        for part, first, last in flattened(index, start, stop):
            if (tokens := part.tokens()) is not None:
                found.append(np.diff(tokens.offsets[first : last + 1]))
            else:
                starts = range(first, last, _IN_THE_PROCESSORS_CACHE)
                found += [self._at(part, np.arange(at, min(at + starts.step, last)), len(index)) for at in starts]
        return np.concatenate(found, dtype=np.int64)

    def _at(self, index: Index[Any], positions: Array, measured: int) -> Array:
        """A shuffle is measured through what it shuffles, which serves for every epoch."""

        def is_shuffle(holder: Index[Any]) -> bool:
            most = _WORTH_ALL_OFFSETS * measured if self._keep else measured * (holder is index)
            return len(holder) <= most and unshuffled(holder) is not holder

        found = np.empty(len(positions), np.int64)
        for holder, which, places in holders(index, positions, is_shuffle):
            if (tokens := holder.tokens()) is None and not is_shuffle(holder):
                found[which] = [len(as_ids(*each)) for each in decoded(holder, places)]
                continue
            offsets, places = (tokens.offsets, places) if tokens else self._through(holder, places)
            found[which] = offsets[places + 1] - offsets[places]
        return found

    def _through(self, shuffled: Index[Any], places: Array) -> tuple[NDArray[Any], Array]:
        for layer in _layers(shuffled)[:-1]:
            places = layer.route(places)[1] if isinstance(layer, Routed) else places
        return self.offsets(unshuffled(shuffled)), places

    def total(self, index: Index[Any]) -> int:
        """No order changes it, so a new epoch takes no pass for it."""
        plain = unshuffled(index)
        return sum(self.total_between(*each) for each in flattened(plain, 0, len(plain)))

    def total_between(self, part: Index[Any], first: int, last: int) -> int:
        is_whole = last - first == len(part)
        if (tokens := part.tokens()) is not None:  # A whole part is not opened for that.
            return tokens.total if is_whole else int(tokens.offsets[last] - tokens.offsets[first])
        part = part if is_whole else Slice(part, first, last)
        return int(self.offsets(part)[-1]) if unshuffled(part) is part else self.total(part)

    def histograms(self, index: Index[Any]) -> list[tuple[Array, Array]]:
        """For each stretch between fences: the lengths that occur there, going up, and how often."""
        fences = list(index.fences())
        source = index if fences else unshuffled(index)

        def writes() -> Writes:
            keys = counts = np.empty(0, np.int64)
            for start, lengths in self.chunks(source):
                more, times = np.unique(sort_keys(fences, start, lengths), return_counts=True)
                keys, places = np.unique(np.concatenate([keys, more]), return_inverse=True)
                counts = np.bincount(places, np.concatenate([counts, times])).astype(np.int64)
            yield 0, np.column_stack([keys, counts])

        keys, counts = self.array(source, ("histogram", digest(fences)), writes).T
        bounds = keys.searchsorted(np.arange(len(fences) + 2) << _STRETCH)
        return [(keys[first:last] % (1 << _STRETCH), counts[first:last]) for first, last in pairwise(bounds)]


def sort_keys(fences: Sequence[int], positions: int | Array, values: Array) -> Array:
    """They order values within each stretch. One position is that of the first of consecutive documents."""
    positions = positions + np.arange(len(values)) if isinstance(positions, int) else positions
    return np.asarray(np.searchsorted(fences, positions, "right") << _STRETCH | values)


def counting_sort(histograms: Sequence[tuple[Array, Array]], chunks: Iterable[tuple[Array, NDArray[Any]]]) -> Writes:
    """Each chunk has `sort_keys` and as many rows. The histograms are of those values. Equal ones keep their order."""
    keys = np.concatenate([number << _STRETCH | values for number, (values, _) in enumerate(histograms)])
    cursors = np.cumsum(counts := np.concatenate([counts for _, counts in histograms])) - counts
    for own, rows in chunks:
        above = own - own.min()
        order = above.astype(np.min_scalar_type(above.max())).argsort(kind="stable")  # Narrow types sort by radix.
        own, rows = own[order], rows[order]
        bounds = np.flatnonzero(np.diff(own, prepend=-1, append=-1))
        classes = keys.searchsorted(own[bounds[:-1]])
        for at, (start, stop) in zip(cursors[classes].tolist(), pairwise(bounds.tolist()), strict=True):
            yield at, rows[start:stop]
        cursors[classes] += np.diff(bounds)


def flattened(index: Index[Any], start: int, stop: int) -> Iterator[tuple[Index[Any], int, int]]:
    """A range of it as ranges of what is neither a slice nor a concatenation. That costs nothing for each document."""
    stack = [(index, start, stop)]
    while stack:
        index, start, stop = stack.pop()
        if isinstance(index, Slice) and start < stop:
            stack.append((index.source, start + index.start, stop + index.start))
        elif isinstance(index, Concat):
            stack += reversed([(part, run.start, run.stop) for part, run in index.runs(range(start, stop))])
        elif start < stop:
            yield index, start, stop


def unshuffled(index: Index[Any]) -> Index[Any]:
    """The same records without the shuffles at its end, which functions of each record may follow."""
    *layers, plain = _layers(index)
    for layer in reversed(layers):
        if isinstance(layer, Transformed):
            plain = type(layer)(plain, layer.transform, layer.function)
    return plain


def _layers(index: Index[Any]) -> list[Index[Any]]:
    """From itself down to what the innermost of those shuffles is of."""
    layers, shuffled = [index], 0
    while isinstance(top := layers[-1], (*_SHUFFLES, Transformed)) and not isinstance(top, Enumerated):
        layers.append(top.source)
        shuffled = len(layers) - 1 if isinstance(top, _SHUFFLES) else shuffled
    return layers[: shuffled + 1]


def _functions_in(index: Index[Any]) -> tuple[object, ...]:
    """An identity leaves them out."""
    return tuple(each.transform for each in inputs_first(index, lambda one: one.parts) if isinstance(each, Transformed))


def _key_of(index: Index[Any]) -> str:
    """Kept with the index, since the identity of a large corpus is long."""
    if "_fingerprint" not in vars(index):
        vars(index)["_fingerprint"] = fingerprint(index.identity())
    return str(vars(index)["_fingerprint"])


def _in_memory(writes: Writes) -> NDArray[Any]:
    listed = sorted(writes, key=lambda write: write[0])
    return np.concatenate([rows for _, rows in listed])
