"""The records of one text file."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import TypeVar

import numpy as np

from corpuspipes._bytes import opening
from corpuspipes._bytes.background import Started
from corpuspipes._formats.base import Format
from corpuspipes._index.base import Array, Positions, by_chunk
from corpuspipes._index.iterators import infallible, joined
from corpuspipes._leaves.base import Leaf, even_blocks
from corpuspipes._leaves.text.locator import Locator
from corpuspipes._leaves.text.opened import EndsLinesInCr, Reading, Text
from corpuspipes._leaves.text.scanning import END
from corpuspipes._storage.files import File
from corpuspipes._storage.filtered import filtered, published
from corpuspipes._storage.transcode import LfLines

T = TypeVar("T")

_RECORDS_WORTH_NUMPY = 8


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
        return (len(self), self.checksum())

    def checksum(self) -> int:
        return self._locate().crc

    @property
    def is_remote(self) -> bool:
        return published(self._file).is_remote

    @property
    def is_slow_to_seek(self) -> bool:
        return opening.is_slow_to_seek(self._file)

    def block_starts(self) -> Array:
        return even_blocks(len(self), self.open().bytes.size)

    def shortcut(self) -> Callable[[int], list[T]] | None:
        return self._locate().shortcut()

    def __iter__(self) -> Iterator[T]:
        return self.start(lambda: None)

    def start(self, halfway: Callable[[], object]) -> Iterator[T]:
        pieces = self._every_block(halfway)
        return joined(Started(pieces) if self.is_remote else pieces)

    def get(self, position: int) -> T:
        start, end = (self._locator or self._locate()).span(position)
        text = self._text or self.open()
        return text.decode_one(start, text.bytes.read(start, end))

    def read(self, positions: Positions) -> Iterator[T]:
        remote = self._file.is_remote
        if len(positions) < (1 if remote else 2 if isinstance(positions, range) else _RECORDS_WORTH_NUMPY):
            return (self.get(int(position)) for position in positions)
        if isinstance(positions, range) and positions.step == 1:
            return joined(Started(self._run(positions)) if remote else self._run(positions))
        if remote and not isinstance(positions, range) and len(positions) <= self.chunk:
            return joined(Started(self._gather(positions)))
        return by_chunk(positions, lambda chunk: joined(self._gather(chunk)))

    def open(self, in_order: bool = False) -> Text[T]:
        """With `in_order`, the text may be a stream that serves for one pass."""
        file = self._file
        try:
            if self._text is None and in_order and opening.can_stream(file):
                self._file = file = opening.fixed(file)
                return Text(file, self._format, self._reading, opening.in_order(file))
            self._text = self._text or Text(file, self._format, self._reading, opening.seekable(file))
            return self._text
        except EndsLinesInCr:
            self._file = filtered(file, LfLines())
            return self.open(in_order)

    def _every_block(self, halfway: Callable[[], object]) -> Iterator[Iterable[T]]:
        text = self.open(in_order=True)
        yield from self._stream(text, text.first, END, halfway)

    def _run(self, positions: range) -> Iterator[Iterable[T]]:
        (start, _), (_, stop) = self._locate().span(positions[0]), self._locate().span(positions[-1])
        yield from self._stream(self.open(), start, stop)

    def _locate(self) -> Locator:
        self._locator = self._locator or Locator(self.open())
        return self._locator

    def _stream(
        self, text: Text[T], start: int, stop: int, halfway: Callable[[], object] = lambda: None
    ) -> Iterator[Iterable[T]]:
        scanner = text.between(start, stop)
        with text.locating_faults():
            for block in scanner.blocks(start, stop):
                if block.fault:
                    raise block.fault
                yield _decoded(text, block.data[: block.end], block.records, scanner.pieces(block))
                if scanner.file.is_past_half(block.offset + block.end):
                    halfway()

    def _gather(self, positions: Array) -> Iterator[Iterable[T]]:
        text = self.open()
        starts, ends = self._locate().spans(positions)
        block_numbers = np.cumsum(ends - starts) // max(text.format.block_bytes, text.bytes.gather_bytes)
        # A last line with no newline would run into the record joined after it, so it ends its block.
        cuts = np.flatnonzero((block_numbers[1:] != block_numbers[:-1]) | (ends[:-1] == text.bytes.size)) + 1
        for first, last in pairwise([0, *cuts.tolist(), len(positions)]):
            offsets = starts[first:last]
            pieces = text.bytes.gather(offsets, ends[first:last])
            yield _decoded(text, b"".join(pieces), len(pieces), zip(map(int, offsets), pieces, strict=True))


def _decoded(text: Text[T], data: bytes, count: int | None, pieces: Iterable[tuple[int, bytes]]) -> Iterable[T]:
    """The records of `data`, all at once if the format can, and otherwise from its `pieces` one by one."""
    records = text.format.decode(data, count)
    if records is None:
        return (text.decode_one(*piece) for piece in pieces)
    return records if isinstance(records, list) else infallible(iter(records))
