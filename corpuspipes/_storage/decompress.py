"""Decompression as a filter: the same code streams a file and fills its copy."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from corpuspipes._errors import CorpusError
from corpuspipes._storage import signatures
from corpuspipes._storage.compression import COMPRESSIONS, ERRORS
from corpuspipes._storage.expansion import ALWAYS_ALLOWED_BYTES, too_large
from corpuspipes._storage.files import Damaged, File
from corpuspipes._storage.progress import if_showing

_FIRST_CHUNK, _CHUNK = 1 << 16, 1 << 20


class ChunksAsFile(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = chunks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._rest:
            self._rest = memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


@dataclass(frozen=True)
class Decompress:
    suffix: str  # A key of COMPRESSIONS.
    max_expansion: int

    def key(self) -> object:
        return "decompress"

    def filter(self, source: File) -> Iterator[bytes]:
        given, limit, head = 0, ALWAYS_ALLOWED_BYTES, b""
        try:
            packed = io.BufferedReader(ChunksAsFile(if_showing(source.chunks(), source.name, source.stored_size)))
            if not (head := packed.peek(signatures.HEAD_BYTES)):
                raise EOFError("it is empty")
            signatures.refuse_pointer(head, source)
            stream = COMPRESSIONS[self.suffix](packed)
            # Small at first, so that the first record comes soon. One behind, so that a short file is checked first.
            following = stream.read(_FIRST_CHUNK)
            while chunk := following:
                following = stream.read(min(max(given, _FIRST_CHUNK), _CHUNK))
                given += len(chunk)
                if given > limit and given > (limit := max(limit, self.max_expansion * source.stored_size())):
                    raise too_large(source.label(), limit)
                yield chunk
        except ERRORS as error:
            # A decompressor's OSError has no errno. One that has is the system's, such as a missing file.
            if isinstance(error, CorpusError) or getattr(error, "errno", None):
                raise
            raise Damaged(
                f"{source.label()} is damaged or is not what its name says ({error}). "
                "Any records already given from it may be wrong. "
                f"{self._advice(head)}Run again if it was downloaded with no hash, and otherwise replace it."
            ) from error

    def _advice(self, head: bytes) -> str:
        found = signatures.compression_of(head)
        if found is None:
            return 'If it is plain text, set compression="none". ' if head else ""
        if COMPRESSIONS[signatures.SUFFIXES[found]] is COMPRESSIONS[self.suffix]:
            return ""
        return f'It begins as {found} does, so set compression="{found}". '
