"""The records of one text file."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Generic, TypeVar

import numpy as np

from corpuspipes._formats.base import Format
from corpuspipes._index.base import Array, Positions, by_chunk
from corpuspipes._index.iterators import joined
from corpuspipes._leaves.base import Leaf
from corpuspipes._leaves.text.locator import Locator
from corpuspipes._leaves.text.opened import Reading, Text
from corpuspipes._leaves.text.scanning import END
from corpuspipes._storage.files import File

T = TypeVar("T")

_RECORDS_WORTH_NUMPY = 8


@dataclass(frozen=True)
class TextReader(Generic[T]):
    format: Format[T]
    reading: Reading

    def open(self, file: File) -> "TextFile[T]":
        return TextFile(file, self.format, self.reading)


class TextFile(Leaf[T]):
    """Fetches the file at the first read, and its checkpoints at the first seek."""

    def __init__(self, file: File, format: Format[T], reading: Reading) -> None:
        self._file, self._format, self._reading = file, format, reading
        # Not cached_property: in Python 3.11 it locks across instances, and files are indexed in parallel.
        self._text: Text[T] | None = None
        self._locator: Locator | None = None

    def __len__(self) -> int:
        return self._locate().count

    def is_indexed(self) -> bool:
        return self._locator is not None

    def label(self) -> str:
        return self._file.label()

    def identity(self) -> object:
        return (len(self), self._locate().crc)

    def __iter__(self) -> Iterator[T]:
        text = self._open()
        return joined(self._stream(text.first, END))

    def get(self, position: int) -> T:
        start, end = (self._locator or self._locate()).span(position)
        text = self._text or self._open()
        return text.decode_one(start, text.bytes.read(start, end))

    def read(self, positions: Positions) -> Iterator[T]:
        if len(positions) < _RECORDS_WORTH_NUMPY:
            return (self.get(int(position)) for position in positions)
        if isinstance(positions, range) and positions.step == 1:
            (start, _), (_, stop) = self._locate().span(positions[0]), self._locate().span(positions[-1])
            return joined(self._stream(start, stop))
        return by_chunk(positions, lambda chunk: joined(self._gather(chunk)))

    def _open(self) -> Text[T]:
        self._text = self._text or Text(self._file, self._format, self._reading)
        return self._text

    def _locate(self) -> Locator:
        self._locator = self._locator or Locator(self._open())
        return self._locator

    def _stream(self, start: int, stop: int) -> Iterator[Iterable[T]]:
        text = self._open()
        with text.locating_faults():
            for offset, data, count in text.scanner.blocks(start, stop):
                records = text.format.decode(data, count)
                if records is None:
                    pieces = list(text.scanner.records(offset, offset + len(data), len(data)))
                    records = (text.decode_one(*piece) for piece in pieces)
                yield records

    def _gather(self, positions: Array) -> Iterator[Iterable[T]]:
        text = self._open()
        starts, ends = self._locate().spans(positions)
        block_numbers = np.cumsum(ends - starts) // text.format.block_bytes
        # A last line with no newline would run into the record joined after it, so it ends its block.
        cuts = np.flatnonzero((block_numbers[1:] != block_numbers[:-1]) | (ends[:-1] == text.bytes.size)) + 1
        for first, last in pairwise([0, *cuts.tolist(), len(positions)]):
            offsets = starts[first:last]
            pieces = text.bytes.gather(offsets, ends[first:last])
            records = text.format.decode(b"".join(pieces), len(pieces))
            if records is None:
                records = (text.decode_one(*piece) for piece in zip(offsets.tolist(), pieces, strict=True))
            yield records
