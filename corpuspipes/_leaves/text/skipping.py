"""A text file less its bad records. The checkpoints count them all, and a stored list says which are bad."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import fields
from itertools import pairwise
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
import numpy as np
from isal.isal_zlib import crc32

from corpuspipes._bytes.background import Started
from corpuspipes._hashing import digest
from corpuspipes._index.base import Array, Positions, by_chunk
from corpuspipes._index.iterators import joined
from corpuspipes._leaves.base import Leaf, even_blocks
from corpuspipes._leaves.text.bad_records import Bad, good_and_bad, verdict
from corpuspipes._leaves.text.leaf import TextFile
from corpuspipes._leaves.text.opened import Text
from corpuspipes._storage.atomic import ReadOnly, beside, locked, writing

T = TypeVar("T")


class _Skipped(msgspec.Struct, frozen=True):
    """The stored list. docs/formats.md gives its fields."""

    version: Literal[1]
    seal: str
    positions: list[int]
    first: str


class SkippingFile(Leaf[T]):
    def __init__(self, whole: TextFile[T]) -> None:
        self._whole, self._warned = whole, False
        self._bad = np.empty(0, np.int64)
        self._good_before: Array | None = None  # For each bad record, how many good ones come before it.

    def __len__(self) -> int:
        return len(self._whole) - len(self._good_before_each_bad())

    def is_indexed(self) -> bool:
        return self._good_before is not None

    def label(self) -> str:
        return self._whole.label()

    def identity(self) -> object:
        return (len(self), crc32(self._bad.astype("<i8").tobytes(), self._whole.checksum()))

    @property
    def is_slow_to_seek(self) -> bool:
        return self._whole.is_slow_to_seek

    def block_starts(self) -> Array:
        return even_blocks(len(self), self._whole.open().bytes.size)

    def __iter__(self) -> Iterator[T]:
        return self.start(lambda: None)

    def start(self, halfway: Callable[[], object]) -> Iterator[T]:
        runs = self._good_runs(halfway)
        return joined(Started(runs) if self._whole.is_remote else runs)

    def get(self, position: int) -> T:
        return self._whole.get(position + int(self._good_before_each_bad().searchsorted(position, "right")))

    def read(self, positions: Positions) -> Iterator[T]:
        if not len(self._good_before_each_bad()) or not len(positions):
            return self._whole.read(positions)
        if not isinstance(positions, range):
            return self._whole.read(self._among_all(positions))
        if positions.step != 1:
            return by_chunk(positions, self.read)
        first, last = self._among_all(np.array([positions[0], positions[-1]])).tolist()
        fences = [first - 1, *self._bad[slice(*self._bad.searchsorted([first, last]))].tolist(), last + 1]
        return joined(self._whole.read(range(before + 1, after)) for before, after in pairwise(fences))

    def _among_all(self, positions: Array) -> Array:
        return positions + self._good_before_each_bad().searchsorted(positions, "right")

    def _good_runs(self, halfway: Callable[[], object]) -> Iterator[list[T]]:
        text, good, bad, first = self._whole.open(in_order=True), 0, 0, ""
        for outcome in good_and_bad(text, halfway):
            if isinstance(outcome, Bad):
                bad, first = bad + 1, first or outcome.description
            else:
                good += len(outcome)
                yield outcome
        self._judge(text, bad, good + bad, first)

    def _good_before_each_bad(self) -> Array:
        if self._good_before is None:
            text, total = self._whole.open(), len(self._whole)
            skipped = _skipped(text, self._whole.identity())
            self._judge(text, len(skipped.positions), total, skipped.first)
            self._bad = np.array(skipped.positions, np.int64)
            self._good_before = self._bad - np.arange(len(self._bad))
        return self._good_before

    def _judge(self, text: Text[T], bad: int, total: int, first: str) -> None:
        if bad:
            warning = verdict(self.label(), bad, total, first, text.reading.max_bad)
            if not self._warned:
                self._warned = True
                warnings.warn(warning, stacklevel=2)


def _skipped(text: Text[T], identity: object) -> _Skipped:
    """Unlike the checkpoints, the list depends on every option that decoding has."""
    values = ((field, getattr(text.format, field.name)) for field in fields(text.format))
    given = sorted((field.name, value) for field, value in values if value != field.default)
    depth = {sys.getrecursionlimit()} - {1000}  # Of JSON. Python's default is left out, as the others are.
    options = (text.key(), given, sys.get_int_max_str_digits(), *depth)
    path, subject = beside(text.file.own_path(options), ".skipped"), (options, text.first, identity)
    if stored := _load(path, subject):
        return stored
    made = None
    with suppress(ReadOnly), locked(path):
        if stored := _load(path, subject):
            return stored
        made = _make(text, subject)
        with writing(path, text.file.users_paths()) as output:
            output.write(msgspec.json.encode(made))
    return made or _make(text, subject)


def _make(text: Text[T], subject: object) -> _Skipped:
    positions, first = [], ""
    for outcome in good_and_bad(text):
        if isinstance(outcome, Bad):
            positions.append(outcome.position)
            first = first or outcome.description.encode(errors="backslashreplace").decode()
    return _Skipped(1, digest((subject, positions, first)), positions, first)


def _load(path: Path, subject: object) -> _Skipped | None:
    """None if the list is absent, stale, of another version or damaged."""
    with suppress(OSError, ValueError):
        stored = msgspec.json.decode(path.read_bytes(), type=_Skipped)
        return stored if stored.seal == digest((subject, stored.positions, stored.first)) else None
    return None
