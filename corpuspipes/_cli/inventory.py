"""What a pipe keeps in the cache, found without fetching anything."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from torch.utils.data.graph import traverse_dps
from torch.utils.data.graph_settings import get_all_graph_pipes

from corpuspipes._storage.download import Download
from corpuspipes._storage.files import Derived, File
from corpuspipes.datapipes._parser import Parser
from corpuspipes.datapipes._paths import files_of
from corpuspipes.datapipes._records import Records


def parsed_files(pipe: Records[Any]) -> list[File]:
    """The files whose text the pipe reads."""
    parsers = (node for node in get_all_graph_pipes(traverse_dps(pipe)) if isinstance(node, Parser))
    return [file for parser in parsers for file in files_of(parser.source)]


def with_inputs(files: Iterable[File]) -> Iterator[File]:
    """Each file, after those that it is made from."""
    for file in files:
        yield from with_inputs(file.inputs if isinstance(file, Derived) else ())
        yield file


def downloads(pipes: Iterable[Records[Any]]) -> list[Download]:
    every = (file for pipe in pipes for file in with_inputs(parsed_files(pipe)))
    return list(dict.fromkeys(file for file in every if isinstance(file, Download)))


def is_cached(file: File) -> bool:
    """Whether the file can be had with no download."""
    if isinstance(file, Derived):
        return file.receipt() is not None or all(map(is_cached, file.inputs))
    return isinstance(file, Download) and file.path().exists()


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
