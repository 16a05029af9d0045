"""How a file is recognised again without reading all of it."""

import hashlib
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self

import msgspec
from isal.isal_zlib import crc32

from corpuspipes._errors import CacheError
from corpuspipes._storage.atomic import locked, without_waiting, writing
from corpuspipes._storage.progress import shown

_SAMPLES = 8
_SAMPLE_BYTES = 4096


def checksum(path: Path, start: int = 0, stop: int = sys.maxsize) -> int:
    crc = 0
    with open(path, "rb", buffering=0) as file:
        file.seek(start)
        blocks = iter(lambda: file.read(min(1 << 20, stop - file.tell())), b"")
        for block in shown(blocks, f"Checking {path.name}", min(os.fstat(file.fileno()).st_size, stop) - start, len):
            crc = crc32(block, crc)
    return crc


class Stamp(msgspec.Struct, frozen=True):
    """A file's size, its time of change and a hash of evenly spread samples."""

    size: int
    mtime_ns: int
    sample: str

    @classmethod
    def of(cls, path: Path) -> Self:
        sample = hashlib.sha256()
        with open(path, "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            last = max(status.st_size - _SAMPLE_BYTES, 0)
            for offset in sorted({last * i // (_SAMPLES - 1) for i in range(_SAMPLES)}):
                file.seek(offset)
                sample.update(file.read(_SAMPLE_BYTES))
        return cls(status.st_size, status.st_mtime_ns, sample.hexdigest()[:16])


class Receipt(msgspec.Struct, frozen=True):
    """Says that a cached file was whole, and what it came from."""

    version: Literal[1]
    stamp: Stamp
    crc: int
    head: bytes  # Its first bytes, by which a truncated copy is told from another file.
    origin: str
    ours: bool  # False for a file that a user put in place, which is never replaced or deleted.

    @classmethod
    def issue(cls, path: Path, origin: str, ours: bool = True) -> Self:
        return cls(1, Stamp.of(path), checksum(path), _head(path), origin, ours)

    def save(self, place: Path, of: Path) -> None:
        with writing(place, [of]) as file:
            file.write(msgspec.json.encode(self))


def _head(path: Path) -> bytes:
    with open(path, "rb") as file:
        return file.read(64)


def stored_receipt(place: Path) -> Receipt | None:
    try:
        return msgspec.json.decode(place.read_bytes(), type=Receipt)
    except (FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
        return None


def is_truncated(place: Path, path: Path) -> bool:
    """Whether the file at `path` looks like the first part of the one that we stored there."""
    receipt = stored_receipt(place)
    if receipt is None or not receipt.ours or not path.exists():
        return False
    return path.stat().st_size < receipt.stamp.size and receipt.head.startswith(_head(path))


def _is_touched_since(place: Path, path: Path) -> bool:
    """An edit can keep the time of change, and never the ctime. Where no check can be noted, each run would make it."""
    return path.stat().st_ctime_ns > place.stat().st_mtime_ns and os.access(place.parent, os.W_OK)


def renew(place: Path) -> None:
    """For a receipt whose file has just been renamed into place, which moves that file's ctime."""
    with suppress(OSError):
        os.utime(place)


def is_untouched(place: Path, path: Path) -> bool:
    """Whether `valid_receipt` would answer without reading all of the file."""
    receipt = stored_receipt(place)
    return receipt is not None and receipt.stamp == Stamp.of(path) and not _is_touched_since(place, path)


def valid_receipt(place: Path, path: Path, thorough: bool = False) -> Receipt | None:
    """The receipt stored at `place`, if the file at `path` is still the one it describes."""
    receipt = stored_receipt(place)
    if receipt is None:
        return None
    try:
        stamp = Stamp.of(path)
        if stamp == receipt.stamp and not (thorough or _is_touched_since(place, path)):
            return receipt
        if stamp.size != receipt.stamp.size or checksum(path) != receipt.crc:
            return None
    except FileNotFoundError:
        return None
    # Its bytes are the same. Note that where we can, to spare the next run this check.
    receipt = msgspec.structs.replace(receipt, stamp=stamp)
    with suppress(CacheError, FileNotFoundError), without_waiting(), locked(place):
        if Stamp.of(path) == stamp:
            receipt.save(place, path)
    return receipt
