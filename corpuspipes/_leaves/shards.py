"""The files of a corpus, of which only those that are being read are open."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any, Generic, TypeVar, cast
from weakref import WeakSet

import numpy as np

from corpuspipes import _jobs
from corpuspipes._bytes import opening
from corpuspipes._bytes.background import Started, side_by_side
from corpuspipes._errors import FileChanged
from corpuspipes._index.base import Array, Positions
from corpuspipes._index.iterators import joined
from corpuspipes._index.tokens import IDS, Integers, Tokens
from corpuspipes._leaves.base import Leaf, Reader
from corpuspipes._leaves.counts import Counts, Row
from corpuspipes._storage.files import File
from corpuspipes._storage.filtered import published

T = TypeVar("T")

_OPEN_LEAVES = 512
_REMOTE_WORKERS = 8
_WORTH_OPENING = 32  # Records of one file.


class Shelf(Generic[T]):
    """Holds a row of facts for each file, and a bounded number of leaves. It pins `files` in place."""

    def __init__(self, reader: Reader[T], files: list[File]) -> None:
        self.reader, self.files = reader, files
        self.is_remote = any(published(file).is_remote for file in files)
        self.leaf = lru_cache(_OPEN_LEAVES)(partial(_open, reader, files))
        self._rows: list[Row] = []
        self._shortcuts: dict[int, Callable[[int], list[T]] | None] = {}
        self._checked: WeakSet[Leaf[T]] = WeakSet()

    def is_counted(self) -> bool:
        return self.leaf(0).is_indexed() if len(self.files) == 1 else bool(self._rows)

    def rows(self) -> list[Row]:
        return self._rows or self._count(None, every=False)

    def build(self, workers: int | None, executor: Executor | None) -> None:
        """Store what seeking needs for every file, even where the counts are known without it."""
        if executor:
            files = (replace(file, one_of=len(self.files)) for file in self.files)
            _jobs.run([partial(_index, self.reader, file) for file in files], "Indexing", workers, executor)
        self._count(workers, every=not executor)

    @property
    def is_crowded(self) -> bool:
        return len(self.files) > _OPEN_LEAVES

    def get(self, number: int, position: int) -> T:
        if (shortcut := self._shortcuts.get(number)) and (found := shortcut(position)):
            return found[0]
        leaf = self.counted_leaf(number)
        if self.is_crowded:
            self._shortcuts[number] = leaf.shortcut()
        return leaf.get(position)

    def counted_leaf(self, number: int) -> Leaf[T]:
        """A leaf to seek in, which is known to hold the records that were counted."""
        row, leaf = self.rows()[number], self.leaf(number)
        if leaf not in self._checked:
            if not row.describes(leaf):
                Counts(self.reader, self.files).forget()
                raise FileChanged(f"{leaf.label()} changed after it was counted. Make the pipe anew.")
            self._checked.add(leaf)
        return leaf

    def _count(self, workers: int | None, every: bool) -> list[Row]:
        if len(self.files) <= 1:  # Its own index is as quick.
            self._rows = [Row.of(self.leaf(0), file) for file in self.files]
            return self._rows
        self.files[:] = pinned(self.files, opening.fixed)
        counts = Counts(self.reader, self.files)
        known = counts.load()
        rows = list(known)

        def count(number: int) -> None:
            rows[number] = Row.of(self.leaf(number), self.files[number])

        # Threads suffice, because reading and numpy release the GIL.
        if jobs := [partial(count, number) for number, row in enumerate(known) if every or row is None]:
            _jobs.run(jobs, "Indexing", workers or (_REMOTE_WORKERS if self.is_remote else None))
        self._rows = [row for row in rows if row]
        assert len(self._rows) == len(rows)
        if rows != known:
            counts.save(self._rows)
        return self._rows


def pinned(files: list[File], pin: Callable[[File], File] = lambda file: file.pinned()) -> list[File]:
    """Remote files are asked for their versions many at a time, and keep them."""
    side_by_side(lambda file: file.pinned(), [file for file in files if published(file).is_remote])
    return list(map(pin, files))


def _open(reader: Reader[T], files: list[File], number: int) -> Leaf[T]:
    if len(files) > 1:  # A leaf that is dropped and opened again must find the same version.
        files[number] = opening.fixed(files[number])
    return reader.open(replace(files[number], one_of=len(files)))


def _index(reader: Reader[Any], file: File) -> None:
    len(reader.open(file))


class _Unopened(Tokens):
    """A file's tokens, of which the stored counts tell enough to lay out rows."""

    def __init__(self, shelf: Shelf[Any], number: int, total: int, dtype: str) -> None:
        self._shelf, self._number, self._total, self._dtype = shelf, number, total, np.dtype(dtype)

    @cached_property
    def _opened(self) -> Tokens:
        return cast(Tokens, self._shelf.counted_leaf(self._number).tokens())

    @property
    def total(self) -> int:
        return self._total

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def offsets(self) -> Integers:
        return self._opened.offsets

    def read(self, start: int, stop: int) -> Integers:
        return self._opened.read(start, stop)

    def mapped(self, name: str = IDS) -> Integers | None:
        return self._opened.mapped(name)


class Shard(Leaf[T]):
    """Stands for one file's leaf, and opens it only to read."""

    def __init__(self, shelf: Shelf[T], number: int) -> None:
        self._shelf, self._number = shelf, number
        self._tokens: Tokens | None = None

    def __len__(self) -> int:
        return self._shelf.rows()[self._number].count

    def is_indexed(self) -> bool:
        return self._shelf.is_counted()

    def identity(self) -> object:
        return self._shelf.rows()[self._number].identity()

    def block_starts(self) -> Array:
        return self._shelf.rows()[self._number].block_starts()

    @property
    def is_slow_to_seek(self) -> bool:
        return self._untouched().is_slow_to_seek

    def label(self) -> str:
        return self._untouched().label()

    def tokens(self) -> Tokens | None:
        summary = self.summary()
        self._tokens = self._tokens or (summary and _Unopened(self._shelf, self._number, *summary[:2]))
        return self._tokens

    def summary(self) -> tuple[int, str, int | None] | None:
        return self._shelf.rows()[self._number].tokens

    def column(self, name: str | int) -> Any:
        return self._shelf.counted_leaf(self._number).column(name)

    def get(self, position: int) -> T:
        return self._shelf.get(self._number, position)

    def read(self, positions: Positions) -> Iterator[T]:
        if self._shelf.files[self._number].is_remote:  # Opening it takes a request.
            return joined(Started(self._opening(positions)))
        if self._shelf.is_crowded and len(positions) < _WORTH_OPENING and not isinstance(positions, range):
            return self._later(positions)
        return joined(self._opening(positions))

    def __iter__(self) -> Iterator[T]:
        return iter(self._shelf.leaf(self._number))

    def start(self, halfway: Callable[[], object]) -> Iterator[T]:
        return self._shelf.leaf(self._number).start(halfway)

    def _opening(self, positions: Positions) -> Iterator[Iterator[T]]:
        yield self._shelf.counted_leaf(self._number).read(positions)

    def _later(self, positions: Positions) -> Iterator[T]:
        """It holds no leaf while it waits, and a shuffle has thousands of these waiting."""
        for position in positions:
            yield self.get(int(position))

    def _untouched(self) -> Leaf[T]:
        return self._shelf.reader.open(self._shelf.files[self._number])
