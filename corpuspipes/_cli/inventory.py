"""What a pipe keeps in the cache, found without fetching anything."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from corpuspipes._ops.sources import Read
from corpuspipes._storage.download import Download
from corpuspipes._storage.files import Derived, File
from corpuspipes.datapipes._paths import files_of
from corpuspipes.datapipes._pipe import Records


def reads(pipe: Records[Any]) -> list[Read]:
    return [node.op for node in pipe._tree.walk() if isinstance(node.op, Read)]


def parsed_files(pipe: Records[Any]) -> list[File]:
    """The files whose text the pipe reads."""
    return [file for read in reads(pipe) for file in files_of(read.stage or ())]


def with_inputs(files: Iterable[File]) -> Iterator[File]:
    """Each file, after those that it is made from."""
    for file in files:
        yield from with_inputs(file.inputs if isinstance(file, Derived) else ())
        yield file


def downloads(pipes: Iterable[Records[Any]]) -> list[Download]:
    every = (file for pipe in pipes for file in with_inputs(parsed_files(pipe)))
    return list(dict.fromkeys(file for file in every if isinstance(file, Download)))


def is_cached(pipe: Records[Any]) -> bool:
    """Whether it can be read with no download."""
    return all(map(_is_cached, parsed_files(pipe)))


def _is_cached(file: File) -> bool:
    if isinstance(file, Derived):
        return file.receipt() is not None or all(map(_is_cached, file.inputs))
    return isinstance(file, Download) and file.path().exists()


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
