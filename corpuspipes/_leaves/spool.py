"""Makes any iterable seekable by writing its records once to a private temporary file."""

import binascii
import os
import pickle
import sys
import uuid
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from isal.isal_zlib import crc32

from corpuspipes._errors import CacheError, CorpusError
from corpuspipes._formats.lines import LineFormat
from corpuspipes._index.base import Index
from corpuspipes._index.plans import Plan, View
from corpuspipes._index.views import Slice
from corpuspipes._leaves.corpus import Parsed
from corpuspipes._leaves.text.leaf import TextReader
from corpuspipes._leaves.text.opened import Reading
from corpuspipes._storage.atomic import locked, writing
from corpuspipes._storage.files import OWN_FOLDER, File, UserFile
from corpuspipes._storage.scratch import require_private, scratch

T = TypeVar("T")

_plain = msgspec.msgpack.Encoder(enc_hook=lambda _: None, order="deterministic").encode


def spooled(records: Iterable[T]) -> Plan[T]:
    return View(_AfterChecksum, Parsed(_Spool(records), TextReader(_Pickles(), Reading(max_record_bytes=sys.maxsize))))


class _AfterChecksum(Slice[Any]):
    """A spool starts with a checksum of the plain values in it, because pickles differ between runs."""

    def __init__(self, source: Index[Any]) -> None:
        super().__init__(source, 1, None)

    def identity(self) -> object:
        return (len(self), self.source.get(0))


def _line(record: object) -> bytes:
    return binascii.b2a_base64(pickle.dumps(record, pickle.HIGHEST_PROTOCOL))


class _Pickles(LineFormat[Any]):
    """A pickle a line, in base64, so that a spool is read like any other file."""

    def decode_one(self, data: bytes) -> Any:
        return pickle.loads(binascii.a2b_base64(data))


class _Spool:
    """Yields the one file. Whichever process needs it first writes it, and its maker deletes it."""

    def __init__(self, records: Iterable[object]) -> None:
        self._records: Iterable[object] | None = records
        self._failure: BaseException | None = None
        self._path = scratch.folder() / uuid.uuid4().hex
        self._deletion = weakref.finalize(self, _delete, self._path, os.getpid())

    def __iter__(self) -> Iterator[File]:
        if self._failure:  # Repeated, because list() hides a TypeError that comes from len().
            raise CacheError(
                f"The records were not written whole, because of {self._failure!r}. Mend that, and make the pipe anew."
            ) from self._failure
        scratch.claim()
        if self._path.parent.exists():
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
        yield UserFile(self._path.name, self._path.parent, self._path)

    def _write_once(self, records: Iterable[object]) -> None:
        try:
            self._write(records)
        except BaseException as error:
            if not isinstance(records, Sequence):  # It may draw on an iterator, so a second try would get the rest.
                self._records, self._failure = None, error
            raise

    def _write(self, records: Iterable[object]) -> None:
        with writing(self._path) as output:
            crc = 0
            output.write(_line(f"{crc:08x}"))
            for number, record in enumerate(records):
                try:
                    output.write(_line(record))
                except (pickle.PicklingError, TypeError, AttributeError) as error:
                    raise CorpusError(f"Record {number} cannot be stored ({error}). Make it picklable.") from error
                with suppress(TypeError, ValueError, OverflowError, RecursionError):  # It is not plain.
                    crc = crc32(_plain(record), crc)
            output.seek(0)
            output.write(_line(f"{crc:08x}"))

    def __getstate__(self) -> dict[str, object]:
        list(self)  # The source may be huge or unpicklable, so a copy gets the file in its place.
        if deletion := vars(self).pop("_deletion", None):
            deletion.detach()  # A copy may outlive this object. The folder still goes at exit.
        return vars(self)


def _delete(path: Path, maker: int) -> None:
    if os.getpid() == maker:
        for file in [*path.parent.glob(f"{path.name}*"), *path.parent.glob(f"{OWN_FOLDER}/*{path.name}*")]:
            file.unlink(missing_ok=True)
