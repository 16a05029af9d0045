"""The limit on how far a compressed file or an archive may grow as it is unpacked."""

import io
import shutil
from pathlib import Path
from typing import IO, Any

from corpuspipes._errors import ArchiveError

MAX_EXPANSION = 200
ALWAYS_ALLOWED_BYTES = 256 << 20
_BLOCK = 1 << 20

Place = tuple[int, int]  # Of a member that lies in its archive as it is: its first byte, and its size.


def too_large(file: Path | str, limit: int) -> ArchiveError:
    return ArchiveError(f"{file} expands to more than {limit:,} bytes. If you trust it, raise max_expansion=.")


class Budget:
    """How many more bytes may come out of one archive."""

    def __init__(self, archive: Path, max_expansion: int) -> None:
        self.archive = archive
        self.limit = self.left = max(ALWAYS_ALLOWED_BYTES, max_expansion * archive.stat().st_size)

    def spend(self, size: int) -> None:
        self.left -= size
        if self.left < 0:
            raise too_large(self.archive, self.limit)


class _Metered(io.BufferedIOBase):
    """A stream that charges what is read to a budget."""

    def __init__(self, stream: IO[bytes], budget: Budget | None, place: Place | None) -> None:
        self._stream, self._budget, self.place = stream, budget, place or place_of(stream)

    def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0:
            return b"".join(iter(lambda: self.read(_BLOCK), b""))
        data = self._stream.read(size)
        if self._budget:
            self._budget.spend(len(data))
        return data


def place_of(stream: IO[bytes]) -> Place | None:
    return stream.place if isinstance(stream, _Metered) else None


def metered(stream: IO[bytes], budget: Budget | None, place: Place | None = None) -> Any:
    return _Metered(stream, budget, place)  # Any: it has the `read` of an IO[bytes], which is all that callers use.


def copy_within_limit(stream: IO[bytes], output: IO[bytes], packed: Path, max_expansion: int) -> None:
    shutil.copyfileobj(metered(stream, Budget(packed, max_expansion)), output, _BLOCK)
