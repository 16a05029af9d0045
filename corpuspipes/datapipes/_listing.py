"""Users' own files, named by paths and globs."""

import os
from collections.abc import Iterable, Iterator, Set
from functools import cache
from pathlib import Path

from corpuspipes._storage import globs
from corpuspipes._storage.files import OWN_FOLDER, File, absolute
from corpuspipes.datapipes._file_stage import FileStage
from corpuspipes.datapipes._paths import PathLike, default_folder, user_file


def files(
    paths: PathLike | Iterable[PathLike], *, index_dir: PathLike | None = None, natural_sort: bool = False
) -> FileStage:
    """Your own files, ready for `read_lines`, `read_csv`, `read_jsonl` or `read_conll`.

    Args:
        paths: A path, a glob, or a list of them. A glob's matches are sorted.
        index_dir: Where checkpoints and unpacked copies go. By default that is the cache, never beside the files.
        natural_sort: Sort the numbers in names by value, so that `shard2` comes before `shard10`.
    """
    if isinstance(paths, Set):  # Its order differs between processes.
        paths = sorted(paths, key=lambda path: globs.natural(os.fspath(path)) if natural_sort else os.fspath(path))
    return Listing([paths] if isinstance(paths, str | os.PathLike) else paths, index_dir, natural_sort)


class Listing(FileStage):
    """Users' files, named by paths and globs."""

    def __init__(self, patterns: Iterable[PathLike], index_dir: PathLike | None, natural_sort: bool = False) -> None:
        self.patterns = tuple(os.path.expanduser(pattern) for pattern in patterns)
        self.start, self.natural_sort = Path.cwd(), natural_sort
        self.folder = default_folder() if index_dir is None else absolute(index_dir)
        if not self.patterns:
            raise ValueError("files() needs at least one path or glob")

    def _files(self) -> Iterator[File]:
        seen: set[tuple[str, str]] = set()
        real = cache(os.path.realpath)

        def place(path: Path) -> tuple[str, str]:
            return real(os.path.dirname(path)), path.name

        for pattern in self.patterns:
            literal = self.start / pattern
            # A path given twice is meant twice. Globs that overlap are not.
            paths = [literal] if literal.exists() else [p for p in self._matches(pattern) if place(p) not in seen]
            seen.update(map(place, paths))
            yield from (user_file(path, self.folder) for path in paths)

    def _matches(self, pattern: str) -> list[Path]:
        ours = self.folder / OWN_FOLDER
        matches = [path for path in globs.matches(pattern, self.start) if path.parent != ours]
        if not matches:
            raise FileNotFoundError(f"No file matches {self.start / pattern}. Check the path or the glob.")
        # Sorted by components, which is the same on every system.
        return sorted(matches, key=lambda path: [*map(globs.natural, path.parts)] if self.natural_sort else path.parts)
