"""Makes any iterable seekable by writing its records once to a private temporary file.

The file holds the records' pickles, then the offset of each and of their end, then a trailer.
"""

import os
import pickle
import shutil
import struct
import tempfile
import uuid
import weakref
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import msgspec
import numpy as np
from isal.isal_zlib import crc32

from corpuspipes._bytes.local import LocalBytes
from corpuspipes._errors import CacheError, CorpusError
from corpuspipes._index.base import Array, Index, Positions, by_chunk
from corpuspipes._index.origins import Origins
from corpuspipes._index.plans import Epoch, Plan
from corpuspipes._storage.atomic import locked, writing
from corpuspipes._storage.files import UserFile
from corpuspipes._storage.scratch import require_private, scratch

T = TypeVar("T")

_OFFSET = struct.Struct("<q")
_SPAN = struct.Struct("<qq")
_TRAILER = struct.Struct("<qI")  # The number of records, and a checksum of the plain values: pickles vary between runs.
_BLOCK = 1 << 16
_plain = msgspec.msgpack.Encoder(enc_hook=lambda _: None, order="deterministic").encode


class _Pickles(Index[Any]):
    def __init__(self, spool: "Spooled[Any]", path: Path) -> None:
        self._spool = spool  # The file lasts as long as that does.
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


class Spooled(Plan[T]):
    """Whichever process needs the file first writes it, and this plan's maker deletes it."""

    def __init__(self, records: Iterable[T]) -> None:
        self._records: Iterable[T] | None = records
        self._failure: BaseException | None = None
        self._path = scratch.folder() / uuid.uuid4().hex
        self._deletion = weakref.finalize(self, _delete, self._path, os.getpid())

    def open(self, epoch: Epoch) -> Index[T]:
        self.pin()
        return _Pickles(self, self._path)

    def build_checkpoints(self, workers: int | None, executor: Executor | None = None) -> None:
        self.pin()

    def pin(self) -> None:
        if self._failure:  # Repeated, because list() hides a TypeError that comes from len().
            raise CacheError(
                f"The records were not written whole, because of {self._failure!r}. Mend that, and make the pipe anew."
            ) from self._failure
        scratch.claim()
        if self._records is not None and self._path.parent.exists():
            with locked(self._path):
                if self._records is not None and not self._path.exists():
                    self._write_once(self._records)
                self._records = None
        if not self._path.exists():
            raise CacheError(
                f"{self._path} is gone. Records that cannot seek are kept only while the process that made "
                "the pipe lives, and only if they were written whole. Make the pipe anew."
            )
        require_private(self._path.parent)

    def _write_once(self, records: Iterable[T]) -> None:
        try:
            with writing(self._path) as output:
                _write(records, output, self._path.parent)
        except BaseException as error:
            if not isinstance(records, Sequence):  # It may draw on an iterator, so a second try would get the rest.
                self._records, self._failure = None, error
            raise

    def __getstate__(self) -> dict[str, object]:
        self.pin()  # The source may be huge or unpicklable, so a copy gets the file in its place.
        if deletion := vars(self).pop("_deletion", None):
            deletion.detach()  # A copy may outlive this object. The folder still goes at exit.
        return vars(self)


def _write(records: Iterable[object], output: BinaryIO, folder: Path) -> None:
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


def _delete(path: Path, maker: int) -> None:
    if os.getpid() == maker:
        for file in path.parent.glob(f"{path.name}*"):
            file.unlink(missing_ok=True)
