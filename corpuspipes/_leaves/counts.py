"""What is known of each file of a corpus, stored in one place so that a warm start opens none of them."""

import hashlib
import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from isal.isal_zlib import crc32

from corpuspipes._hashing import digest
from corpuspipes._index.base import Array
from corpuspipes._leaves.base import Leaf, Reader
from corpuspipes._storage.atomic import writing
from corpuspipes._storage.files import OWN_FOLDER, File


class Row(msgspec.Struct, array_like=True, gc=False, omit_defaults=True):
    """It is compact, since there is one for every file."""

    mark: str  # A hash of the file's `mark`, or nothing if it has none.
    count: int
    blocks: str  # Their numbers of records, as in "3x1000 1x412".
    identity_text: str
    tokens: tuple[int, str, int | None] | None = None  # As `Leaf.summary`.

    @classmethod
    def of(cls, leaf: Leaf[Any], file: File) -> "Row":
        sizes = np.diff(leaf.block_starts(), append=len(leaf)).tolist()
        blocks = " ".join(f"{len(list(run))}x{size}" for size, run in groupby(sizes))
        return cls(_mark(file), len(leaf), sys.intern(blocks), _text(leaf.identity()), leaf.summary())

    def block_starts(self) -> Array:
        runs = np.array([run.split("x") for run in self.blocks.split()], np.int64).reshape(-1, 2)
        sizes = np.repeat(runs[:, 1], runs[:, 0])
        starts: Array = np.cumsum(sizes) - sizes
        return starts

    def identity(self) -> object:
        return _tuples(msgspec.json.decode(self.identity_text))

    def describes(self, leaf: Leaf[Any]) -> bool:
        return (self.count, self.identity_text) == (len(leaf), _text(leaf.identity()))


class _Stored(msgspec.Struct):
    version: Literal[1] = msgspec.field(name="corpuspipes counts")
    crc: int
    files: msgspec.Raw


class Counts:
    """The stored rows of these files, which are pinned, as this reader reads them."""

    def __init__(self, reader: Reader[Any], files: Sequence[File]) -> None:
        key = hashlib.sha256(ascii(reader).encode())
        for file in files:
            key.update(ascii(file.key()).encode())
        self._files = files
        self._path: Path = files[0].folder / OWN_FOLDER / f"{key.hexdigest()[:16]}-{len(files)}-files.counts"

    def load(self) -> list[Row | None]:
        """Each file's row, or None where that is absent, damaged or of other bytes."""
        with suppress(OSError, ValueError):
            stored = msgspec.json.decode(self._path.read_bytes(), type=_Stored)
            if crc32(memoryview(stored.files)) == stored.crc:
                pairs = zip(msgspec.json.decode(stored.files, type=list[Row]), self._files, strict=True)
                return [row if row.mark and row.mark == _mark(file) else None for row, file in pairs]
        return [None] * len(self._files)

    def save(self, rows: Sequence[Row]) -> None:
        if any(row.mark for row in rows):
            files = msgspec.json.encode(rows)
            with suppress(OSError):  # Without it, the next start is only slower.
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with writing(self._path, (path for file in self._files for path in file.users_paths())) as output:
                    output.write(msgspec.json.encode(_Stored(1, crc32(files), msgspec.Raw(files))))

    def forget(self) -> None:
        with suppress(OSError):
            self._path.unlink()


def _mark(file: File) -> str:
    mark = file.mark()
    return "" if mark is None else digest(mark)


def _text(identity: object) -> str:
    return msgspec.json.encode(identity).decode()


def _tuples(value: object) -> object:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
