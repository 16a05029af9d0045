"""What a new kind of file must provide."""

import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

import numpy as np

from corpuspipes._index.base import Array, Index
from corpuspipes._index.blocks import PLAIN_BLOCK
from corpuspipes._index.iterators import joined
from corpuspipes._storage.files import File

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

BLOCK_BYTES = 1 << 20


class Leaf(Index[T_co]):
    """The records of one file. Its `len` stores whatever seeking needs."""

    @abstractmethod
    def is_indexed(self) -> bool:
        """Whether `len` is known already."""

    @property
    def is_slow_to_seek(self) -> bool:
        """Whether one random read is slow: the file is remote, compressed or Parquet. No cache changes this."""
        return False

    def block_starts(self) -> Array:
        """The first record of each run that is best read at once. It depends on the file's content alone."""
        return np.arange(0, len(self), PLAIN_BLOCK, dtype=np.int64)

    def summary(self) -> tuple[int, str, int | None] | None:
        """If it has `tokens`: their number, their type and, where that is known already, their checksum."""
        return None

    def shortcut(self) -> Callable[[int], list[T_co]] | None:
        """A small stand-in for `get` that outlives the leaf. It gives a list of the record, or none if it fails."""
        return None

    def start(self, halfway: Callable[[], object]) -> Iterator[T_co]:
        """Every record. A remote file begins to arrive now, and may call `halfway`, often, once half is taken."""
        return iter(self)


class Reader(Protocol[T_co]):
    """A kind of file, with the options for reading it. It pickles, and its repr, which shows them all, keys counts."""

    def open(self, file: File) -> Leaf[T_co]:
        """Touches nothing: the leaf fetches its file at the first read."""


def even_blocks(count: int, size: int) -> Array:
    """`block_starts` for `count` records in `size` bytes."""
    blocks = max(round(size / BLOCK_BYTES), 1)
    return np.arange(0, count, max(-(-count // blocks), 1), dtype=np.int64)


def in_turn(leaves: Iterable[Leaf[T]]) -> Iterator[T]:
    """The records of each leaf in order. The next file is started when the one before it says `halfway`."""
    waiting, started = iter(leaves), list[Iterator[T]]()
    reader = [threading.get_ident()]

    def halfway() -> None:
        # A remote file's first block is read in another thread, which must not race this one for the next file.
        if threading.get_ident() == reader[0]:
            start_next()

    def start_next() -> bool:
        if not started and (leaf := next(waiting, None)) is not None:
            started.append(leaf.start(halfway))
        return bool(started)

    def pieces() -> Iterator[Iterator[T]]:
        while start_next():
            reader[0] = threading.get_ident()
            yield started.pop()

    return joined(pieces())
