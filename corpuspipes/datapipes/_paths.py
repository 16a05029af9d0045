"""The files that a pipe of paths stands for."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from corpuspipes._errors import ArchiveError
from corpuspipes._storage.archives import Decompress, holds_members, suffix
from corpuspipes._storage.compression import COMPRESSIONS
from corpuspipes._storage.files import Derived, File, UserFile, absolute, default_root

PathLike = str | os.PathLike[str]


class PassesFiles:
    """To each other, stages pass files that are not fetched yet. That is why a warm cache never needs its archive."""

    def _files(self) -> Iterator[File]:
        raise NotImplementedError


def files_of(source: Iterable[Any]) -> Iterator[File]:
    """The files of one of our stages, or of any other pipe of paths."""
    if isinstance(source, PassesFiles):
        return source._files()
    return (user_file(absolute(path), default_folder()) for path in source)


def default_folder() -> Path:
    return default_root() / "files"


def user_file(path: Path, folder: Path) -> UserFile:
    return UserFile(path.name, folder, path)


def decompressed(file: File, max_expansion: int) -> File:
    """`file` without its compression, if it has one."""
    if holds_members(file.name):
        raise ArchiveError(f"{file.name} is an archive. Name the member to read, with .unpack(member).")
    if suffix(file.name) not in COMPRESSIONS:
        return file
    return Derived(PurePosixPath(file.name).stem, file.folder, (file,), Decompress(max_expansion))
