"""The tokens of any index of documents: from storage through the views that only route, and else from its records."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from corpuspipes._errors import CorpusError
from corpuspipes._index.base import CHUNK, Array, Index, Routed
from corpuspipes._index.shuffling import Permuted
from corpuspipes._index.tokens import Integers, Tokens
from corpuspipes._index.views import Concat, Slice

_LENGTHS_AT_ONCE = 32 * CHUNK


def lengths(index: Index[Any]) -> Array:
    """How many tokens each document has."""
    found = np.empty(len(index), np.int64)
    if (tokens := index.tokens()) is not None:
        return np.subtract(tokens.offsets[1:], tokens.offsets[:-1], out=found)
    if isinstance(index, Concat):
        return np.concatenate([found[:0], *map(lengths, index.parts)])
    for first in range(0, len(found), _LENGTHS_AT_ONCE):
        positions = np.arange(first, min(first + _LENGTHS_AT_ONCE, len(found)))
        for holder, which, places in _holders(index, positions):
            if (tokens := holder.tokens()) is not None:
                found[first + which] = tokens.offsets[places + 1] - tokens.offsets[places]
            else:
                found[first + which] = [len(document) for document in _decoded(holder, places)]
    return found


def pieces(index: Index[Any], positions: Array, starts: Array, sizes: Array) -> list[Integers]:
    """For each i, `sizes[i]` tokens of the document at `positions[i]`, from its token `starts[i]` on."""
    found: list[Any] = [None] * len(positions)
    for holder, which, places in _holders(index, positions):
        if (tokens := holder.tokens()) is not None:
            firsts = tokens.offsets[places] + starts[which]
            for i, first, size in zip(which.tolist(), firsts.tolist(), sizes[which].tolist(), strict=True):
                found[i] = tokens.read(first, first + size)
            continue
        for i, document in zip(which.tolist(), _decoded(holder, places), strict=True):
            found[i] = document[starts[i] : starts[i] + sizes[i]]
            if len(found[i]) != sizes[i]:
                raise CorpusError(
                    f"{named(index, positions[i])} has another length each time that it is read. "
                    "If a function draws random numbers, call save() before pack()."
                )
    return found


def count_tokens(index: Index[Any]) -> int:
    return sum(run.stop - run.start for run in runs(index))


def count_listed_tokens(documents: Iterable[Any]) -> int:
    total = 0
    for document in documents:
        is_flat = isinstance(document, list | tuple | np.ndarray)
        if not is_flat or (len(document) and not isinstance(document[0], int | np.integer)):
            raise CorpusError(f"num_tokens needs lists of token ids, and got {document!r:.60}. Call tokenize() first.")
        total += len(document)
    return total


class Run:
    """Some consecutive documents of `tokens`, the first of which is at `position` in the whole."""

    def __init__(self, tokens: Tokens, position: int, first: int, last: int | None) -> None:
        self.tokens, self.shift = tokens, position - first
        # The tokens that they span. A whole part is not opened for that.
        self.start = int(tokens.offsets[first]) if first else 0
        self.stop = tokens.total if last is None else int(tokens.offsets[last])


def runs(index: Index[Any]) -> list[Run]:
    """`index` as stretches of stored tokens. Slices and concatenations cost nothing for each document."""
    found, position, stack = [], 0, [(index, 0, len(index))]
    while stack:
        index, first, last = stack.pop()
        if first >= last:
            continue
        tokens = index.tokens()
        if tokens is None and isinstance(index, Slice):
            stack.append((index.source, first + index.start, last + index.start))
        elif tokens is None and isinstance(index, Concat):
            end = len(index)
            for part in reversed(index.parts):
                end -= len(part)
                stack.append((part, max(first - end, 0), min(last - end, len(part))))
        else:
            whole = last - first == len(index)
            if tokens is None:
                found.append(Run(_Gathered(index if whole else Slice(index, first, last)), position, 0, None))
            else:
                found.append(Run(tokens, position, first, None if whole else last))
            position += last - first
    return found


def token_type(index: Index[Any]) -> np.dtype[Any]:
    """A type that holds any of its tokens."""
    types: set[np.dtype[Any]] = {np.dtype(np.uint8)}
    seen, stack = set(), [index]
    while stack:
        if id(index := stack.pop()) not in seen:
            seen.add(id(index))
            if (tokens := index.tokens()) is not None:
                types.add(tokens.dtype)
            elif isinstance(index, Routed):
                stack.extend(index.parts)
            else:
                types.add(np.dtype(np.int64))
    common = np.result_type(*types)
    return common if common.kind in "iu" else np.dtype(np.int64)  # numpy makes floats of uint64 and int64.


class _Gathered(Tokens):
    """Documents that do not lie in order in storage. Their offsets take 8 bytes each in memory."""

    def __init__(self, index: Index[Any]) -> None:
        self._index = index

    @cached_property
    def total(self) -> int:
        index = self._index
        if isinstance(index, Permuted) and isinstance(index.source, Routed):
            return count_tokens(index.source)
        return int(self.offsets[-1])

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return token_type(self._index)

    @cached_property
    def offsets(self) -> Array:
        return np.concatenate([[0], np.cumsum(lengths(self._index))])

    def read(self, start: int, stop: int) -> Integers:
        first, last = self.offsets.searchsorted(start, "right") - 1, self.offsets.searchsorted(stop)
        offsets = self.offsets[first : last + 1]
        cuts = np.minimum(np.maximum(offsets, start), stop)
        found = pieces(self._index, np.arange(first, last), (cuts - offsets)[:-1], cuts[1:] - cuts[:-1])
        return np.concatenate(found, dtype=self.dtype, casting="unsafe")


def _holders(index: Index[Any], positions: Array) -> Iterator[tuple[Index[Any], Array, Array]]:
    """Each index that routing ends in, which of the `positions` it has, and their places in it."""
    stack = [(index, np.arange(len(positions)), positions)] if len(positions) else []
    while stack:
        index, which, places = stack.pop()
        if isinstance(index, Routed) and index.tokens() is None:
            stack.extend((part, which[chosen], inside) for part, chosen, inside in index.split(places))
        else:
            yield index, which, places


def _decoded(index: Index[Any], places: Array) -> Iterator[Integers]:
    return (as_ids(record, index, place) for place, record in zip(places, index.read(places), strict=True))


def as_ids(record: Any, source: object, position: int) -> Integers:
    try:
        document = np.asarray(record)
    except ValueError:  # It is ragged.
        document = np.asarray(None)
    if document.ndim != 1 or (len(document) and document.dtype.kind not in "iu"):
        raise CorpusError(
            f"{named(source, position)} is {record!r:.60}, and not a list of token ids. "
            "Call tokenize() first, or map() each record to its ids."
        )
    return document.astype(np.int64, copy=False)


def named(source: object, position: int) -> str:
    """How an error names a record."""
    with suppress(CorpusError):  # Its origin was not kept.
        if isinstance(source, Index) and (found := source.locate(np.array([position])).lists(1)[0]):
            return f"Record {found[0][1]} of {found[0][0]}"
    return f"Record {position}"
