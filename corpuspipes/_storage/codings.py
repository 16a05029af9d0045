"""Undoes a reply's Content-Encoding (RFC 9110, section 8.4)."""

import io
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from corpuspipes._storage.archives import reporting_damage, suffix
from corpuspipes._storage.atomic import temporary
from corpuspipes._storage.compression import COMPRESSIONS
from corpuspipes._storage.expansion import MAX_EXPANSION, copy_within_limit

# Object stores repeat whatever the uploader put in the field. None of these changes a byte.
_NO_CODING = ("", "identity", "none", "binary", "utf-8", "utf8", "aws-chunked")


class _Inflated(io.BufferedIOBase):
    """`deflate` means zlib's format. Some servers leave its wrapper out, as the RFC warns."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._input = file, file.read(2)
        wrapped = int.from_bytes(self._input) & 0x8F00 == 0x0800 and int.from_bytes(self._input) % 31 == 0
        self._inflater = zlib.decompressobj(zlib.MAX_WBITS if wrapped else -zlib.MAX_WBITS)

    def read(self, size: int | None = -1) -> bytes:
        while not self._inflater.eof:
            data = self._input or self._file.read(1 << 16)
            output = self._inflater.decompress(data, max(size or 0, 0))
            self._input = self._inflater.unconsumed_tail
            if output:
                return output
            if not data and not self._inflater.eof:
                raise EOFError("it ends inside the stream")
        if self._inflater.unused_data or self._file.read(1):
            raise zlib.error("more bytes follow the stream")
        return b""


# Each coding's reader, and how its bytes start if files are stored in it too.
CODINGS: dict[str, tuple[Callable[[IO[bytes]], Any], bytes]] = {
    "gzip": (COMPRESSIONS[".gz"], b"\x1f\x8b"),
    "zstd": (COMPRESSIONS[".zst"], b"\x28\xb5\x2f\xfd"),
    "deflate": (_Inflated, b""),
}


def codings_in(header: str) -> tuple[str, ...]:
    """In the order in which they were applied."""
    names = (name.strip().lower().removeprefix("x-") for name in header.split(","))
    return tuple(name for name in names if name not in _NO_CODING)


def is_named_for(coding: str, name: str) -> bool:
    return COMPRESSIONS.get(suffix(name)) is CODINGS[coding][0]


def decode(path: Path, coding: str, name: str) -> None:
    """Replace the file by its decoded bytes, unless the coding only describes it, as `gzip` may for a `.gz`."""
    reader, start = CODINGS[coding]
    with reporting_damage(path), open(path, "rb") as file:
        if is_named_for(coding, name) and reader(file).read(len(start)) != start:
            return
    with temporary(path.with_name("decoded")) as output:
        with reporting_damage(path), open(path, "rb") as file, output:
            copy_within_limit(reader(file), output, path, MAX_EXPANSION)
        os.replace(output.name, path)
