"""Makes any iterable seekable by writing its records once to a private temporary file.

The file holds the records' pickles, then the offset of each and of their end, then a trailer.
"""

import pickle
import shutil
import struct
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np
from isal.isal_zlib import crc32

from corpuspipes._bytes.local import LocalBytes
from corpuspipes._errors import CorpusError
from corpuspipes._index.base import Array, Index, Positions, by_chunk
from corpuspipes._index.origins import Origins
from corpuspipes._storage.files import UserFile

_OFFSET = struct.Struct("<q")
_SPAN = struct.Struct("<qq")
_TRAILER = struct.Struct("<qI")  # The number of records, and a checksum of the plain values: pickles vary between runs.
_BLOCK = 1 << 16
_plain = msgspec.msgpack.Encoder(enc_hook=lambda _: None, order="deterministic").encode


class Pickles(Index[Any]):
    def __init__(self, path: Path, owner: object) -> None:
        self._owner = owner  # The file lasts as long as that does.
        self._bytes = file = LocalBytes(UserFile(path.name, path.parent, path).fetch())
        self._count, self._crc = _TRAILER.unpack(file.read(file.size - _TRAILER.size, file.size))
        self._table: int = file.size - _TRAILER.size - (self._count + 1) * _OFFSET.size

    def __len__(self) -> int:
        return int(self._count)

    def identity(self) -> object:
        return (self._count, f"{self._crc:08x}")

    def locate(self, positions: Array) -> Origins:
        raise CorpusError(
            "These records come from a pipe that cannot seek, and their origins were not kept. "
            "Call save() on that pipe in place of to_map_dataset()."
        )

    def get(self, position: int) -> Any:
        at = self._table + position * _OFFSET.size
        return pickle.loads(self._bytes.read(*_SPAN.unpack(self._bytes.read(at, at + _SPAN.size))))

    def read(self, positions: Positions) -> Iterator[Any]:
        return by_chunk(positions, self._gather)

    def _gather(self, positions: Array) -> Iterator[Any]:
        at = self._table + positions * _OFFSET.size
        spans = np.frombuffer(b"".join(self._bytes.gather(at, at + _SPAN.size)), "<i8").reshape(-1, 2)
        blocks = np.cumsum(spans[:, 1] - spans[:, 0]) // _BLOCK
        for block in np.split(spans, np.flatnonzero(np.diff(blocks)) + 1):
            yield from map(pickle.loads, self._bytes.gather(block[:, 0], block[:, 1]))


def write(records: Iterable[object], output: BinaryIO, folder: Path) -> None:
    count = crc = end = 0
    with tempfile.TemporaryFile(dir=folder) as offsets:
        offsets.write(_OFFSET.pack(0))
        for record in records:
            try:
                end += output.write(pickle.dumps(record, pickle.HIGHEST_PROTOCOL))
            except (pickle.PicklingError, TypeError, AttributeError) as error:
                raise CorpusError(f"Record {count} cannot be stored ({error}). Make it picklable.") from error
            offsets.write(_OFFSET.pack(end))
            count += 1
            with suppress(TypeError, ValueError, OverflowError, RecursionError):  # It is not plain.
                crc = crc32(_plain(record), crc)
        offsets.seek(0)
        shutil.copyfileobj(offsets, output)
    output.write(_TRAILER.pack(count, crc))
