"""Streams bytes out of compressed files and archives. Nothing is extracted by name, and no link leads out of one."""

import io
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO, Any, BinaryIO, NamedTuple

from corpuspipes._errors import ArchiveError, CorpusError
from corpuspipes._storage import signatures
from corpuspipes._storage.compression import COMPRESSIONS, ERRORS, TAR_SUFFIXES
from corpuspipes._storage.expansion import MAX_EXPANSION, Budget, metered
from corpuspipes._storage.files import Damaged, UserFile
from corpuspipes._storage.tars import tar_entries

_BLOCK = 1 << 20

_DAMAGE = (*ERRORS, tarfile.TarError, zipfile.BadZipFile)
_UTF8_FLAG = 0x800

Parts = tuple[str, ...]
Member = tuple[Parts, IO[bytes]]
_Content = IO[bytes] | Parts | None  # A file's bytes, the name that a hard link shares them with, or neither.


class Name(NamedTuple):
    inner_tar: Parts  # Empty for a member of the archive itself.
    parts: Parts


class Unreadable(ArchiveError):
    """One member cannot be read, though the others may."""


def suffix(name: str) -> str:
    return PurePosixPath(name).suffix.lower()


def holds_members(name: str) -> bool:
    return suffix(name) in (".zip", *TAR_SUFFIXES) or suffix(PurePosixPath(name).stem) == ".tar"


@contextmanager
def reporting_damage(archive: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        # A decompressor's OSError has no errno. One that has is the system's, such as a full disk.
        if isinstance(error, CorpusError) or getattr(error, "errno", None):
            raise
        with open(archive, "rb") as file:
            signatures.refuse_pointer(file.read(signatures.HEAD_BYTES), UserFile(archive.name, archive.parent, archive))
        raise Damaged(
            f"{archive} is damaged or is not what its name says ({error}). "
            "Run again if it was downloaded and has no hash. Otherwise replace it, or unpack it with another tool."
        ) from error


def members(archive: Path, within: str | None = None, max_expansion: int = MAX_EXPANSION) -> Iterator[Member]:
    """Yield the path components and bytes of each file, looking inside the inner tar named `within`."""
    return ((name.parts, stream) for name, stream in entries(archive, within, max_expansion, bool) if stream)


def entries(
    archive: Path, within: str | None, max_expansion: int, wanted: Callable[[Parts], bool]
) -> Iterator[tuple[Name, IO[bytes] | None]]:
    """Yield each wanted name with its bytes, or None if it is no file. A name that comes again replaces the earlier.

    The bytes of a hard link have gone by when it is met, so all hard links share one more pass.
    """
    # Sparse members and links grow on the way out of a tar, so each of the layers has a budget of its own.
    budget = Budget(archive, max_expansion)
    links: dict[Name, tuple[int, Name]] = {}  # Where each stands in the archive, and its target.

    def note(name: Name, number: int, content: _Content) -> Iterator[tuple[Name, IO[bytes] | None]]:
        links.pop(name, None)
        if isinstance(content, tuple):
            links[name] = number, Name(name.inner_tar, content)
        yield name, None if content is None or isinstance(content, tuple) else metered(content, budget)

    for number, (name, content) in enumerate(_walk(archive, within, max_expansion)):
        if wanted(name.parts):
            yield from note(name, number, content)
    while links:  # More than once only for a link to a link.
        waiting: dict[Name, list[tuple[int, Name]]] = {}
        for link, (number, target) in links.items():
            waiting.setdefault(target, []).append((number, link))
        links.clear()
        for number, (name, content) in enumerate(_walk(archive, within, max_expansion)):
            later = [link for place, link in waiting.get(name, ()) if place > number]
            for link, copy in zip(later, _copies(content, len(later)), strict=True):
                yield from note(link, number, copy)


def _copies(content: _Content, count: int) -> Iterator[_Content]:
    if count < 2 or content is None or isinstance(content, tuple):
        yield from [content] * count
        return
    with tempfile.SpooledTemporaryFile(_BLOCK) as copy:
        shutil.copyfileobj(content, copy, _BLOCK)
        for _ in range(count):
            copy.seek(0)
            yield copy


def _walk(archive: Path, within: str | None, max_expansion: int) -> Iterator[tuple[Name, _Content]]:
    outer, inner, sparse = (Budget(archive, max_expansion) for _ in range(3))
    ending = PurePosixPath(within or "").parts
    with open(archive, "rb") as file:
        zipped = suffix(archive.name) == ".zip" or bool(signatures.ZIP.match(file.peek(4)))
        for own, content in _zip_members(file) if zipped else _tar_members(file, archive.name, outer):
            if ending and own.parts[-len(ending) :] == ending and content and not isinstance(content, tuple):
                found = _tar_members(content, own.parts[-1], inner, (*own.inner_tar, *own.parts))
            else:
                found = iter([(own, content)])
            for name, data in found:
                yield name, data if data is None or isinstance(data, tuple) else metered(data, sparse)


def zip_parts(name: str) -> Parts:
    """Windows tools write backslashes, and many write UTF-8 without the flag, which is then read as code page 437."""
    with suppress(UnicodeError):
        name = name.encode("cp437").decode()
    return PurePosixPath(name.replace("\\", "/")).parts


class _Refusing(io.BufferedIOBase):
    def __init__(self, message: str) -> None:
        self._message = message

    def read(self, size: int | None = -1) -> bytes:
        raise Unreadable(self._message)


def _zip_members(file: BinaryIO) -> Iterator[tuple[Name, _Content]]:
    with zipfile.ZipFile(file) as archive:
        for info in archive.infolist():
            name = info.filename.replace("\\", "/")
            parts = PurePosixPath(name).parts if info.flag_bits & _UTF8_FLAG else zip_parts(name)
            if (info.external_attr >> 28) == 0o12:  # A symbolic link.
                yield Name((), parts), None
            elif not name.endswith("/"):
                try:
                    stream: Any = archive.open(info)
                except RuntimeError as error:  # Encrypted, or packed by a method that zipfile lacks.
                    cause = "it is encrypted" if info.flag_bits & 1 else error
                    stream = _Refusing(f"Cannot read {name} in {file.name}: {cause}. Unpack it with another tool.")
                with stream:
                    yield Name((), parts), stream


def _tar_members(file: IO[bytes], name: str, budget: Budget, inner_tar: Parts = ()) -> Iterator[tuple[Name, _Content]]:
    decompress = COMPRESSIONS.get(suffix(name))
    for number, info, stream in tar_entries(metered(decompress(file) if decompress else file, budget)):
        # A name that comes again in a second tar replaces nothing, and so is ambiguous.
        own = Name((*inner_tar, *[f"tar {number + 1}"] * bool(number)), PurePosixPath(info.name).parts)
        if info.islnk():
            yield own, PurePosixPath(info.linkname).parts
        elif stream and not (decompress or inner_tar or info.issparse()):
            yield own, metered(stream, None, (info.offset_data, info.size))
        elif not info.isdir():
            yield own, stream
