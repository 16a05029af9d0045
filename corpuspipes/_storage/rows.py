"""A cached array: a line that names its kind, the rows, some notes as JSON, and a trailer."""

import struct
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np
from isal.isal_zlib import crc32
from numpy.typing import DTypeLike, NDArray

from corpuspipes._storage.atomic import writing
from corpuspipes._storage.receipts import checksum

Notes = TypeVar("Notes")

_HEAD = 64
_TRAILER = struct.Struct("<qI")  # The size of the notes, and the checksum of all that lies before the trailer.


def _head(path: Path) -> bytes:
    return f"corpuspipes {path.suffix[1:]} 1\n".encode().ljust(_HEAD, b"\0")


def store(path: Path, rows: Iterable[NDArray[Any]], notes: Callable[[], object], sources: Iterable[Path]) -> None:
    """The notes are asked for after the last rows."""
    with writing(path, sources, sync=False) as file:  # The checksum tells if a crash has cut it.
        file.write(head := _head(path))
        crc = crc32(head)
        for some in rows:
            file.write(data := some.tobytes())
            crc = crc32(data, crc)
        file.write(text := msgspec.json.encode(notes()))
        file.write(_TRAILER.pack(len(text), crc32(text, crc)))


@dataclass(frozen=True)
class Rows(Generic[Notes]):
    """It holds nothing open."""

    path: Path
    dtype: np.dtype[Any]
    count: int
    notes: Notes
    crc: int

    @staticmethod
    def at(path: Path, dtype: DTypeLike, kind: type[Notes]) -> "Rows[Notes]":
        with open(path, "rb") as file:
            end = file.seek(-_TRAILER.size, 2)
            size, crc = _TRAILER.unpack(file.read())
            file.seek(end - size)
            notes = msgspec.json.decode(file.read(size), type=kind)
        return Rows(path, np.dtype(dtype), (end - size - _HEAD) // np.dtype(dtype).itemsize, notes, crc)

    @staticmethod
    def if_whole(path: Path, dtype: DTypeLike, kind: type[Notes]) -> "Rows[Notes] | None":
        """It reads the file to tell."""
        with suppress(OSError, ValueError, OverflowError):
            rows = Rows.at(path, dtype, kind)
            return rows if checksum(path, 0, path.stat().st_size - _TRAILER.size) == rows.crc else None
        return None

    def read(self, start: int, stop: int) -> NDArray[Any]:
        start, stop, _ = slice(start, stop).indices(self.count)
        return np.fromfile(self.path, self.dtype, max(stop - start, 0), offset=_HEAD + start * self.dtype.itemsize)

    def mapped(self) -> NDArray[Any]:
        return np.asarray(np.memmap(self.path, self.dtype, "r", _HEAD, self.count)) if self.count else self.read(0, 0)
