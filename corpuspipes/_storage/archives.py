"""Streams bytes out of compressed files and archives. Nothing is extracted by name, and links are never followed."""

import io
import shutil
import tarfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any, BinaryIO

from corpuspipes._errors import ArchiveError, CorpusError
from corpuspipes._storage.compression import COMPRESSIONS, ERRORS, TAR_SUFFIXES
from corpuspipes._storage.files import Damaged

MAX_EXPANSION = 200
_ALWAYS_ALLOWED_BYTES = 256 << 20
_BLOCK = 1 << 20

_DAMAGE = (*ERRORS, tarfile.TarError, zipfile.BadZipFile)

Member = tuple[tuple[str, ...], IO[bytes]]


def suffix(name: str) -> str:
    return PurePosixPath(name).suffix.lower()


def holds_members(name: str) -> bool:
    return suffix(name) in (".zip", *TAR_SUFFIXES) or suffix(PurePosixPath(name).stem) == ".tar"


class _Budget:
    """How many more bytes may come out of one archive."""

    def __init__(self, archive: Path, max_expansion: int) -> None:
        self.archive = archive
        self.limit = self.left = max(_ALWAYS_ALLOWED_BYTES, max_expansion * archive.stat().st_size)

    def spend(self, size: int) -> None:
        self.left -= size
        if self.left < 0:
            raise ArchiveError(
                f"{self.archive} expands to more than {self.limit:,} bytes. If you trust it, raise max_expansion=."
            )


class _Metered(io.BufferedIOBase):
    """A stream that charges what is read to a budget."""

    def __init__(self, stream: IO[bytes], budget: _Budget) -> None:
        self._stream, self._budget = stream, budget

    def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0:
            return b"".join(iter(lambda: self.read(_BLOCK), b""))
        data = self._stream.read(size)
        self._budget.spend(len(data))
        return data


def _metered(stream: IO[bytes], budget: _Budget) -> Any:
    return _Metered(stream, budget)  # Any: it has the `read` of an IO[bytes], which is all that callers use.


@contextmanager
def reporting_damage(archive: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        # A decompressor's OSError has no errno. One that has is the system's, such as a full disk.
        if isinstance(error, CorpusError) or getattr(error, "errno", None):
            raise
        raise Damaged(
            f"{archive} is damaged or is not what its name says ({error}). "
            "Run again if it was downloaded, and otherwise replace it."
        ) from error


def is_gzipped_twice(path: Path) -> bool:
    with reporting_damage(path), open(path, "rb") as file:
        return bool(COMPRESSIONS[".gz"](file).read(2) == b"\x1f\x8b")


def members(archive: Path, within: str | None = None, max_expansion: int = MAX_EXPANSION) -> Iterator[Member]:
    """Yield the path components and bytes of each regular file, looking inside the inner tar named `within`."""
    # Sparse members grow on the way out of a tar, so each of the layers has a budget of its own.
    outer, inner, contents = (_Budget(archive, max_expansion) for _ in range(3))
    with open(archive, "rb") as file:
        zipped = suffix(archive.name) == ".zip"
        for parts, stream in _zip_members(file) if zipped else _tar_members(file, archive.name, outer):
            nested = within is not None and _ends_with(parts, within)
            for name, data in _tar_members(stream, parts[-1], inner) if nested else [(parts, stream)]:
                yield name, _metered(data, contents)


def _zip_members(file: BinaryIO) -> Iterator[Member]:
    with zipfile.ZipFile(file) as archive:
        for info in archive.infolist():
            is_link = (info.external_attr >> 28) == 0o12
            if not info.is_dir() and not is_link:
                try:
                    stream = archive.open(info)
                except RuntimeError as error:  # Encrypted, or packed by a method that zipfile lacks.
                    raise ArchiveError(f"{file.name}: {error}. Unpack it with another tool.") from error
                with stream:
                    yield PurePosixPath(info.filename).parts, stream


def _tar_members(file: IO[bytes], name: str, budget: _Budget) -> Iterator[Member]:
    decompress = COMPRESSIONS.get(suffix(name))
    stream = _metered(decompress(file) if decompress else file, budget)
    with tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 16) as archive:
        while info := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # tarfile would keep every header.
            if info.isfile() and (data := archive.extractfile(info)):
                yield PurePosixPath(info.name).parts, data
    while stream.read(_BLOCK):  # The compression's checksum is at the very end.
        pass


def _ends_with(parts: tuple[str, ...], name: str) -> bool:
    wanted = PurePosixPath(name).parts
    return parts[-len(wanted) :] == wanted


@dataclass(frozen=True)
class Decompress:
    max_expansion: int

    def key(self) -> object:
        return "decompress"

    def __call__(self, inputs: Sequence[Path], output: BinaryIO) -> None:
        (path,) = inputs
        with reporting_damage(path), open(path, "rb") as file:
            if not file.peek(1):
                raise EOFError("it is empty")
            stream = COMPRESSIONS[suffix(path.name)](file)
            shutil.copyfileobj(_metered(stream, _Budget(path, self.max_expansion)), output, _BLOCK)


@dataclass(frozen=True)
class Extract:
    """Copies out the member whose whole name is `member` or, failing that, the only one that ends so."""

    member: str
    within: str | None
    max_expansion: int

    def key(self) -> object:
        return ("extract", self.member, self.within)

    def __call__(self, inputs: Sequence[Path], output: BinaryIO) -> None:
        (path,) = inputs
        first_names: list[str] = []
        whole: list[str] = []
        endings: list[str] = []
        with reporting_damage(path):
            for parts, stream in members(path, self.within, self.max_expansion):
                name = "/".join(parts)
                if len(first_names) < 20:
                    first_names.append(name)
                if _ends_with(parts, self.member):
                    matches = whole if parts == PurePosixPath(self.member).parts else endings
                    if not matches and not whole:
                        output.seek(0)
                        output.truncate()
                        shutil.copyfileobj(stream, output, _BLOCK)
                    matches.append(name)
        matches = whole or endings
        if not matches:
            raise ArchiveError(f"{path} has no member {self.member!r}. Its first members are {first_names}.")
        if len(matches) > 1:
            raise ArchiveError(f"{self.member!r} matches {matches[:20]} in {path}. Give more of the member's path.")
