"""Users' own files, named by paths and globs."""

import glob
import os
from collections.abc import Iterable, Iterator, Set
from pathlib import Path

from corpuspipes._storage.files import OWN_FOLDER, File, absolute
from corpuspipes.datapipes._file_stage import FileStage
from corpuspipes.datapipes._paths import PathLike, default_folder, user_file


def files(paths: PathLike | Iterable[PathLike], *, index_dir: PathLike | None = None) -> FileStage:
    """Your own files, ready for `read_lines`, `read_csv`, `read_jsonl` or `read_conll`.

    Args:
        paths: A path, a glob, or a list of them. A glob's matches are sorted.
        index_dir: Where checkpoints and unpacked copies go. By default that is the cache, never beside the files.
    """
    if isinstance(paths, Set):  # Its order differs between processes.
        paths = sorted(paths, key=os.fspath)
    return Listing([paths] if isinstance(paths, str | os.PathLike) else paths, index_dir)


class Listing(FileStage):
    """Users' files, named by paths and globs."""

    def __init__(self, patterns: Iterable[PathLike], index_dir: PathLike | None) -> None:
        self.patterns = tuple(os.path.expanduser(pattern) for pattern in patterns)
        self.start = Path.cwd()
        self.folder = default_folder() if index_dir is None else absolute(index_dir)
        if not self.patterns:
            raise ValueError("files() needs at least one path or glob")

    def _files(self) -> Iterator[File]:
        seen: set[Path] = set()
        for pattern in self.patterns:
            literal = self.start / pattern
            # A path given twice is meant twice. Globs that overlap are not.
            paths = [literal] if literal.exists() else [path for path in self._matches(pattern) if path not in seen]
            seen.update(paths)
            yield from (user_file(path, self.folder) for path in paths)

    def _matches(self, pattern: str) -> list[Path]:
        # Sorted by components, which is the same on every system.
        found = sorted(Path(name).parts for name in glob.glob(pattern, root_dir=self.start, recursive=True))
        paths = dict.fromkeys(self.start.joinpath(*parts) for parts in found)
        matches = [path for path in paths if not path.is_dir() and path.parent != self.folder / OWN_FOLDER]
        if not matches:
            raise FileNotFoundError(f"No file matches {self.start / pattern}. Check the path or the glob.")
        return matches
