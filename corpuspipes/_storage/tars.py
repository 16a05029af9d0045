"""Walks a tar to its very end. `tarfile` alone stops silently at a cut, at damage, and where a second tar begins."""

import io
import tarfile
from collections.abc import Iterator
from typing import IO, Any

_HEADER = tarfile.BLOCKSIZE
_BLOCK = 1 << 16


class _Forward:
    """A stream as a file that seeks only ahead, so that `tarfile` reads no byte that it does not need."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._held, self._position = stream, io.BytesIO(), 0
        self.last = b""  # What was read last.

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        while position > self._position and self.read(min(position - self._position, _BLOCK)):
            pass

    def read(self, size: int) -> bytes:
        data = self._held.read(size)
        while len(data) < size and (more := self._stream.read(max(size - len(data), _BLOCK))):
            self._held = io.BytesIO(more)
            data += self._held.read(size - len(data))
        self.last, self._position = data, self._position + len(data)
        return data

    def finds_another(self) -> bool:
        """Passes over the zeros that end a tar. Some tools leave other bytes after those."""
        while (block := self.read(_HEADER)) and not any(block):
            pass
        self._held, self._position = io.BytesIO(block + self._held.read()), self._position - len(block)
        try:
            tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
        except tarfile.HeaderError:
            return 0 < len(block) < _HEADER or block[257:262] == b"ustar"  # It is cut or damaged, and will raise.
        return True


def tar_entries(stream: IO[bytes]) -> Iterator[tuple[int, tarfile.TarInfo, IO[bytes] | None]]:
    """Each header, with the bytes if it is a file's, and the number of its tar among those that were joined."""
    file: Any = _Forward(stream)
    number = 0
    while not number or file.finds_another():
        start, archive = file.tell(), tarfile.TarFile(fileobj=file)
        while info := archive.next() if archive.offset > start else None:  # It has tried the first header already.
            archive.members.clear()  # type: ignore[attr-defined]  # tarfile would keep every header.
            yield number, info, archive.extractfile(info) if info.isfile() else None
        if file.last != bytes(_HEADER):
            raise tarfile.ReadError("it has no end" if len(file.last) < _HEADER else "a member's header is not valid")
        number += 1
    while stream.read(_BLOCK):  # The compression's checksum is at the very end.
        pass
