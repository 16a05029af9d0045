"""A Parquet file's footer, which is its index. That of a remote file is stored."""

import json
import struct
from contextlib import suppress

from isal.isal_zlib import crc32

from corpuspipes._bytes.base import ByteSource
from corpuspipes._errors import ParseError
from corpuspipes._storage.atomic import beside, writing
from corpuspipes._storage.files import File
from corpuspipes._storage.signatures import HEAD_BYTES, is_not

_MAGIC = b"PAR1"
_END = struct.Struct("<I4s")  # The footer's length, and the magic number.
_CRC = struct.Struct("<I")


def footer_of(file: File, source: ByteSource) -> bytes:
    """The file's last bytes, from the start of its metadata."""
    if not file.is_remote:
        return _read(file, source)
    path = beside(file.own_path("footer"), ".footer")
    head = b"corpuspipes footer 1\n" + json.dumps(source.version, separators=(",", ":")).encode() + b"\n"
    with suppress(OSError):
        stored = path.read_bytes()
        footer = stored[len(head) + _CRC.size :]
        if stored.startswith(head + _CRC.pack(crc32(footer))):
            return footer
    footer = _read(file, source)
    with suppress(OSError):  # Without it, the next start only fetches it again.
        path.parent.mkdir(parents=True, exist_ok=True)
        with writing(path) as output:
            output.write(head + _CRC.pack(crc32(footer)) + footer)
    return footer


def _read(file: File, source: ByteSource) -> bytes:
    size = source.size
    length, magic = _END.unpack(_once(source, size - _END.size, size)) if size > _END.size else (0, b"")
    if magic == _MAGIC and length + _END.size + len(_MAGIC) <= size:
        return _once(source, size - _END.size - length, size)
    head = source.read(0, HEAD_BYTES)
    if magic == b"PARE":
        raise encrypted(file)
    if head.startswith(_MAGIC):
        raise ParseError(f"{file.label()} is a Parquet file that was cut short, or is still being written. Replace it.")
    raise is_not(head, file, "a Parquet file")


def encrypted(file: File) -> ParseError:
    return ParseError(f"{file.label()} is encrypted. Decrypt it with pyarrow first.")


def _once(source: ByteSource, start: int, end: int) -> bytes:
    return source.between(start, end).read(start, end)
