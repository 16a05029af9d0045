"""The files that a pipe of paths stands for."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from corpuspipes._errors import ArchiveError
from corpuspipes._storage.archives import holds_members
from corpuspipes._storage.caching import default_folder
from corpuspipes._storage.compression import COMPRESSIONS
from corpuspipes._storage.decompress import Decompress
from corpuspipes._storage.expansion import MAX_EXPANSION
from corpuspipes._storage.files import File, UserFile, absolute
from corpuspipes._storage.filtered import filtered
from corpuspipes._storage.signatures import SUFFIXES
from corpuspipes._storage.transcode import Transcode

PathLike = str | os.PathLike[str]
Compression = Literal["gzip", "zstd", "xz", "bz2", "none"]


class PassesFiles:
    """To each other, stages pass files that are not fetched yet. That is why a warm cache never needs its archive."""

    def _files(self) -> Iterator[File]:
        raise NotImplementedError


def files_of(source: Iterable[Any]) -> Iterator[File]:
    """The files of one of our stages, or of any other pipe of paths."""
    if isinstance(source, PassesFiles):
        return source._files()
    return (UserFile(path.name, default_folder(), path) for path in map(absolute, source))


@lru_cache(64)
def _names_an_archive(after_tar: bool, ending: str) -> bool:
    """By the suffixes alone, which thousands of shards share."""
    return holds_members("a" + ".tar" * after_tar + ending)


def decompressed(file: File, max_expansion: int, compression: str | None = None) -> File:
    """`file` without its compression, which its suffix tells unless `compression` names it or is "none"."""
    if compression == "none":
        return file
    stem, ending = os.path.splitext(file.name)
    if _names_an_archive(os.path.splitext(stem)[1].lower() == ".tar", ending):
        raise ArchiveError(f"{file.name} is an archive. Name the member to read, with .unpack(member).")
    by_name = ending.lower() in COMPRESSIONS
    if not by_name and compression is None:
        return file
    step = Decompress(SUFFIXES[compression] if compression else ending.lower(), max_expansion)
    return filtered(file, step, stem if by_name else file.name)


def opens_an_array(file: File, compression: str | None = None) -> bool:
    """Files that are named .json hold JSON lines as often as one array."""
    head = next(decompressed(file, MAX_EXPANSION, compression).chunks(), b"")
    return head.lstrip(b"\xef\xbb\xbf\xfe\xff\0 \t\r\n").startswith(b"[")


@dataclass(eq=False)
class PlainFiles:
    """The files of a pipe, uncompressed and, with `transcode`, as UTF-8."""

    source: Iterable[PathLike]
    max_expansion: int = MAX_EXPANSION
    transcode: Transcode | None = None
    compression: Compression | None = None

    def __iter__(self) -> Iterator[File]:
        for packed in files_of(self.source):
            file = decompressed(packed, self.max_expansion, self.compression)
            yield filtered(file, self.transcode) if self.transcode else file
