"""Chooses where a file's bytes come from: the file itself, a copy in the cache, or a stream."""

from collections import deque

from corpuspipes._bytes.background import Ahead
from corpuspipes._bytes.base import ByteSource
from corpuspipes._bytes.frames import FramedBytes, framed
from corpuspipes._bytes.local import LocalBytes
from corpuspipes._bytes.remote import RemoteBytes
from corpuspipes._bytes.sliced import SlicedBytes
from corpuspipes._bytes.streamed import Streamed
from corpuspipes._storage.decompress import Decompress
from corpuspipes._storage.files import File
from corpuspipes._storage.filtered import Filtered, published
from corpuspipes._storage.remote import RemoteFile
from corpuspipes._storage.stretches import Stretch

_LARGEST_KEPT_PLAIN = 128 << 20  # Of a whole corpus, while it is compressed.
_LARGEST_FETCHED_TO_CHECK = 256 << 20


def seekable(file: File) -> ByteSource:
    """Bytes that can be read in any order. That may take a copy in the cache."""
    if isinstance(file, RemoteFile):
        return RemoteBytes(file)
    return FramedBytes(framed(file)) if _stays_compressed(file) else _local(file)


def in_order(file: File) -> ByteSource:
    """Bytes for one pass by one reader. They come from a copy only if there is one."""
    if not can_stream(file) or _has_plain_copy(file):
        return _local(file)
    if isinstance(file, Filtered) and framed(file).receipt():
        copy = FramedBytes(framed(file))
        return copy.between(0, copy.size)
    if isinstance(file, RemoteFile):
        return Streamed(lambda: Ahead(file.chunks(), lambda: file.remote.version().size))
    return Streamed((lambda: Ahead(file.chunks())) if published(file).is_remote else file.chunks)


def check_whole(file: File) -> None:
    """A compressed file's checksum comes last. A copy in the cache has passed it."""
    if not isinstance(file, Filtered) or not is_slow_to_seek(file) or file.receipt() or framed(file).receipt():
        return
    if not published(file).is_remote or file.stored_size() <= _LARGEST_FETCHED_TO_CHECK:
        deque(file.chunks(), maxlen=0)


def can_stream(file: File) -> bool:
    """Whether `in_order` may spare work that `seekable` would do."""
    return isinstance(file, Filtered | RemoteFile)


def fixed(file: File) -> File:
    """The file at one version. A stream holds nothing open between passes, so only this would notice a change."""
    first = published(file)
    return file if first.is_remote or first.mark() else file.pinned()


def is_slow_to_seek(file: File) -> bool:
    """Whether the file is compressed or remote as it is published."""
    if isinstance(file, Filtered):
        return isinstance(file.step, Decompress) or is_slow_to_seek(file.inputs[0])
    return file.is_remote


def _local(file: File) -> ByteSource:
    return SlicedBytes(file) if isinstance(file, Stretch) else LocalBytes(file.fetch())


def _has_plain_copy(file: File) -> bool:
    copy = file.copy() if isinstance(file, RemoteFile) else file
    return isinstance(copy, Filtered) and copy.receipt() is not None


def _stays_compressed(file: File) -> bool:
    keep = published(file).keep
    if not isinstance(file, Filtered) or keep == "plain" or file.receipt():
        return False
    if keep == "compressed" or framed(file).receipt():
        return True
    # One shard stands for the rest, so that the choice touches no other file.
    return is_slow_to_seek(file) and file.stored_size() * file.one_of > _LARGEST_KEPT_PLAIN
