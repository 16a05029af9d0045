"""The index: a fixed sequence of records, any of which can be read without the others."""

import operator
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from corpuspipes._errors import CorpusError
from corpuspipes._index.iterators import joined
from corpuspipes._index.origins import Origins
from corpuspipes._index.tokens import Tokens

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
Array = NDArray[np.int64]
Positions = range | Array

CHUNK = 8192


class Notice:
    """A warning that is given once."""

    def __init__(self, text: str) -> None:
        self._text = text

    def give(self) -> None:
        if self._text:
            warnings.warn(self._text, stacklevel=2)
            self._text = ""


class Index(ABC, Generic[T_co]):
    """Callers pass only positions from 0 to len - 1, and ranges that go up. Records are decoded as they are taken."""

    parts: Sequence["Index[Any]"] = ()  # What a view is made from.
    striped = False  # Whether sources take turns in it, so that every n-th record could come from one of them.
    fenced = False  # Whether it may have `fences`.
    laned = False  # Whether it is cheap only when read straight through, so that each reader should get a lane.
    if_shuffled: Notice | None = None  # What a global shuffle of it would cost, if that is worth a warning.
    chunk = CHUNK  # How many scattered records are worth asking for at once.

    def made_from(self, *parts: "Index[Any]") -> None:
        """Set `parts`, for a view that keeps their order and so their traits."""
        self.parts = parts
        self.striped, self.fenced = any(part.striped for part in parts), any(part.fenced for part in parts)
        self.laned = any(part.laned for part in parts)
        self.chunk = max((part.chunk for part in parts), default=CHUNK)
        self.if_shuffled = next((part.if_shuffled for part in parts if part.if_shuffled), None)

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def get(self, position: int) -> T_co: ...

    @abstractmethod
    def read(self, positions: Positions) -> Iterator[T_co]: ...

    @abstractmethod
    def identity(self) -> object:
        """Plain values that are equal for the same records in the same order, on any machine."""

    def label(self) -> str:
        """How errors name these records."""
        return "a pipe"

    def fences(self) -> Sequence[int]:
        """The positions, going up, that a loader's shuffle moves no record across. It permutes what lies between."""
        found = [part.fences() for part in self.parts if self.fenced and part.fenced]
        return found[0] if len(found) == 1 else sorted(set().union(*found))

    def locate(self, positions: Array) -> Origins:
        """Where records came from. This serves a leaf, and a view whose record i is made from its parts' record i."""
        if not self.parts:
            return Origins.in_file(self.label(), positions)
        return Origins.merged(part.locate(positions) for part in self.parts)

    def tokens(self) -> Tokens | None:
        """The stored tokens, if this is a leaf whose records are lists of them."""
        return None

    def column(self, name: str | int) -> NDArray[Any]:
        """One field of each record, if this is a leaf that can read it alone."""
        raise CorpusError(
            f"column() needs a saved folder or Parquet, with no map() after it, and {self.label()} is neither here. "
            "Call save() first, or loop over the records."
        )

    def __iter__(self) -> Iterator[T_co]:
        """Every record. Overridden wherever that needs no checkpoints."""
        return self.read(range(len(self)))


class Routed(Index[T_co]):
    """A view that only says where each of its records lies."""

    parts: Sequence[Index[T_co]]

    @abstractmethod
    def route(self, positions: Array) -> tuple[Array | None, Array]:
        """Each position's part, and its place in that part. A view of one part gives None for the first."""

    def part(self, owner: int) -> Index[T_co]:
        return self.parts[owner]

    def get(self, position: int) -> T_co:
        owners, places = self.route(np.array([position]))
        return self.part(0 if owners is None else int(owners[0])).get(int(places[0]))

    def read(self, positions: Positions) -> Iterator[T_co]:
        return by_chunk(positions, self._gather, self.chunk)

    def locate(self, positions: Array) -> Origins:
        return Origins.merged(part.locate(places).renumbered(which) for part, which, places in self.split(positions))

    def split(self, positions: Array) -> Iterator[tuple[Index[T_co], Array, Array]]:
        """Each part that holds some of `positions`, which of them those are, and their places in it."""
        if len(positions):
            owners, places = self.route(positions)
            groups = [(0, np.arange(len(places)))] if owners is None else grouped(owners)
            yield from ((self.part(owner), which, places[which]) for owner, which in groups)

    def _gather(self, positions: Array) -> Iterator[T_co]:
        owners, places = self.route(positions)
        return self.parts[0].read(places) if owners is None else scatter(self.part, owners, places)


def origins_of(index: Index[Any], position: int) -> list[tuple[str, int]]:
    """`locate` for one position that a user gave, which may count from the end."""
    if not -len(index) <= operator.index(position) < len(index):
        raise IndexError(f"Position {position} is out of range for {len(index):,} records")
    return index.locate(np.array([int(position) % len(index)])).lists(1)[0]


def named(source: object, position: int) -> str:
    """How an error names a record."""
    with suppress(CorpusError):  # Its origin was not kept.
        if isinstance(source, Index) and (found := source.locate(np.array([position])).lists(1)[0]):
            return f"Record {found[0][1]} of {found[0][0]}"
    return f"Record {position}"


def grouped(owners: Array) -> list[tuple[int, Array]]:
    """Each number in `owners`, and where it stands there."""
    order = np.argsort(owners.astype(np.min_scalar_type(owners.max())), kind="stable")  # Narrow types sort by radix.
    ranked = owners[order]
    firsts = [0, *(np.flatnonzero(ranked[1:] != ranked[:-1]) + 1).tolist()]
    return [(int(ranked[first]), order[first:last]) for first, last in pairwise([*firsts, len(order)])]


def ranges(starts: Array, counts: Array) -> Array:
    """`range(start, start + count)` for each pair, joined."""
    joined = np.repeat(starts - (np.cumsum(counts) - counts), counts)
    joined += np.arange(len(joined))
    return joined


def scatter(part: Callable[[int], Index[T]], owners: Array, places: Array) -> Iterator[T]:
    """Record `places[i]` of `part(owners[i])` for each i, asking each part once."""
    readers = {owner: part(owner).read(places[which]) for owner, which in grouped(owners)}
    return (next(readers[owner]) for owner in owners.tolist())


def by_chunk(positions: Positions, read: Callable[[Array], Iterable[T]], size: int = CHUNK) -> Iterator[T]:
    """Apply `read` to arrays of a bounded size, so that memory stays flat."""
    chunks = (positions[start : start + size] for start in range(0, len(positions), size))
    return joined(
        read(np.arange(chunk.start, chunk.stop, chunk.step, dtype=np.int64) if isinstance(chunk, range) else chunk)
        for chunk in chunks
    )
