"""A cached copy in zstd's seekable format: small frames that each decode alone. docs/formats.md gives its layout."""

import struct
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from isal.isal_zlib import crc32

from corpuspipes._bytes.base import ByteSource
from corpuspipes._bytes.handles import pooled
from corpuspipes._bytes.local import LocalBytes
from corpuspipes._bytes.streamed import Streamed
from corpuspipes._errors import CacheError, changed
from corpuspipes._index.base import Array
from corpuspipes._storage.atomic import beside
from corpuspipes._storage.compression import zstd
from corpuspipes._storage.files import File
from corpuspipes._storage.filtered import Filtered

T = TypeVar("T")

FRAME_BYTES = 16 << 10  # Smaller frames compress worse than gzip by much, and larger ones slow a random read.
_LONGEST_FRAME = 4 << 20
_RUN_BYTES = 1 << 20
_MARK = b"corpuspipes frames 1"
_SKIPPABLE = struct.Struct("<II")  # A magic number and a size.
_OFFSETS_MAGIC, _TABLE_MAGIC, _SEEKABLE_MAGIC = 0x184D2A50, 0x184D2A5E, 0x8F92EAB1
_SEAL = struct.Struct(f"<I{len(_MARK)}s")  # The offsets' CRC-32, and the mark.
_FOOTER = struct.Struct("<IBI")  # The number of entries, flags, and a magic number.


class Reframe:
    def key(self) -> object:
        return "frames 1"

    def filter(self, source: File) -> Iterator[bytes]:
        options: dict[int, int] = {zstd.CompressionParameter.checksum_flag: 1}
        compressor, plain, packed = zstd.ZstdCompressor(options=options), array("q", [0]), array("q", [0])
        for text in _cut(source.chunks()):
            frame = compressor.compress(text, compressor.FLUSH_FRAME)
            plain.append(plain[-1] + len(text))
            packed.append(packed[-1] + len(frame))
            yield frame
        # The standard table holds sizes, which a reader must add up. Offsets can be searched where they lie.
        offsets = np.array([plain, packed], "<i8").tobytes()
        content = bytes(-packed[-1] % 8) + offsets + _SEAL.pack(crc32(offsets), _MARK)
        yield _SKIPPABLE.pack(_OFFSETS_MAGIC, len(content)) + content
        plain.append(plain[-1])
        packed.append(packed[-1] + _SKIPPABLE.size + len(content))
        table = np.diff([packed, plain]).T.astype("<u4").tobytes() + _FOOTER.pack(len(plain) - 1, 0, _SEEKABLE_MAGIC)
        yield _SKIPPABLE.pack(_TABLE_MAGIC, len(table)) + table


def _cut(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Pieces that end with a line, and with a blank one if that is near. How the chunks fall makes no difference."""
    data, start, ended = b"", 0, False
    while not ended or start < len(data):
        full = start + FRAME_BYTES
        end = data.find(b"\n", full - 1, start + _LONGEST_FRAME) + 1
        if not end and not ended and len(data) < start + _LONGEST_FRAME:
            chunk = next(chunks, b"")
            data, start, ended = data[start:] + chunk, 0, not chunk
            continue
        if end and (blank := data.rfind(b"\n\n", full - FRAME_BYTES // 4, end)) >= 0:
            end = blank + 2
        end = end or min(start + _LONGEST_FRAME, len(data))
        yield data[start:end]
        start = end


@dataclass(frozen=True)
class Framed(Filtered):
    """It has its input's name, which formats go by. On the disk that name ends in .zst."""

    def own_path(self, *details: object) -> Path:
        return super().own_path(*details) if details else beside(super().own_path(), ".zst")


def framed(file: File) -> Framed:
    return Framed(file.name, file.folder, (file,), Reframe())


class _Broken(Exception):
    """The copy contradicts itself."""


class _Offsets(NamedTuple):
    """Where each frame starts, and where the last one ends."""

    plain: Array
    packed: Array


class FramedBytes(ByteSource):
    """Every frame has a checksum, and so have the offsets. A copy that fails one is made again."""

    kind = ("frames",)
    gather_bytes = _RUN_BYTES

    def __init__(self, file: Framed) -> None:
        self._file, self._packed = file, LocalBytes(file.fetch())
        self.size = self._mending(lambda: int(self._offsets.plain[-1]))

    @property
    def version(self) -> dict[str, object]:
        return {"size": self.size, "origin": self._packed.version["origin"]}

    def read(self, start: int, end: int) -> bytes:
        end = min(end, self.size)
        if start >= end:
            return b""
        offset, text = self._mending(lambda: self._around(start, end))
        return text[start - offset : end - offset]

    def gather(self, starts: Array, ends: Array) -> list[bytes]:
        pieces, offset, text = [b""] * len(starts), 0, b""
        order = np.argsort(starts, kind="stable")  # So that no frame is decoded twice.
        for i, start, end in zip(order.tolist(), starts[order].tolist(), ends[order].tolist(), strict=True):
            if end > offset + len(text):
                offset, text = self._mending(lambda: self._around(start, end))  # noqa: B023 - called at once
            pieces[i] = text[start - offset : end - offset]
        return pieces

    def between(self, start: int, stop: int) -> ByteSource:
        return Streamed(lambda: self._run(start, min(stop, self.size)), start)

    def _run(self, start: int, stop: int) -> Iterator[bytes]:
        while start < stop:
            offset, text = self._mending(lambda: self._around(start, min(start + _RUN_BYTES, stop)))  # noqa: B023
            yield text[start - offset : stop - offset]
            start = offset + len(text)

    def _around(self, start: int, end: int) -> tuple[int, bytes]:
        """The offset and text of the frames that hold these bytes."""
        plain, packed = self._offsets
        after, last = plain.searchsorted((start + 1, end)).tolist()
        offset = plain.item(after - 1)
        frames = self._packed.read(packed.item(after - 1), packed.item(last))
        try:
            # pyarrow's decoder takes many frames in one call, and stops at the size that it is told.
            return offset, _codec().decompress(frames, plain.item(last) - offset, asbytes=True)
        except OSError as error:
            raise _Broken(error) from None

    @pooled
    def _offsets(self) -> _Offsets:
        view = self._packed.mapped()
        count = _FOOTER.unpack(view[-_FOOTER.size :])[0] if len(view) >= _FOOTER.size else 0
        seal = len(view) - _FOOTER.size - 8 * count - _SKIPPABLE.size - _SEAL.size
        if not count or seal < 16 * count:
            raise _Broken("its table does not fit in it")
        offsets = np.frombuffer(view, "<i8", 2 * count, seal - 16 * count)
        if _SEAL.unpack_from(view, seal) != (crc32(offsets.data), _MARK):
            raise _Broken("its table fails its checksum")
        return _Offsets(offsets[:count], offsets[count:])

    def _mending(self, work: Callable[[], T]) -> T:
        try:
            return work()
        except _Broken:
            self._file.discard()
        again = self._file.fetch()
        if again.origin != self._packed.version["origin"]:
            raise changed(self._file.label())
        self._packed = LocalBytes(again)
        vars(self).pop("_offsets", None)
        try:
            return work()
        except _Broken as error:
            raise CacheError(f"{again.path} is damaged as soon as it is written ({error}). Check the disk.") from None


@cache
def _codec() -> Any:
    import pyarrow as pa

    return pa.Codec("zstd")
