"""Users' own files, named by paths, URLs, globs and braces."""

import os
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote

from corpuspipes._arguments import byte_count, one_of
from corpuspipes._storage import globs
from corpuspipes._storage.files import OWN_FOLDER, File, UserFile, absolute
from corpuspipes._storage.fsspec_store import FsspecFile
from corpuspipes._storage.remote import RemoteFile
from corpuspipes._storage.secrets import Secret, revealed
from corpuspipes._storage.stores import Remote, has_secret, is_url, shown
from corpuspipes.datapipes._file_stage import FileStage
from corpuspipes.datapipes._paths import PathLike, default_folder, files_of

Keep = Literal["plain", "compressed"] | None
Places = tuple[tuple[str, ...], dict[str, Any]]  # The patterns, and the options of their store.
_KEEPS = ("plain", "compressed", None)


def files(
    paths: PathLike | Iterable[PathLike],
    *,
    index_dir: PathLike | None = None,
    natural_sort: bool = False,
    keep: Keep = None,
    storage_options: Mapping[str, Any] | None = None,
    cache_limit: float | str | None = None,
) -> FileStage:
    """Your own files, local or remote, ready for a reader such as `read_lines` or `read_jsonl`.

    Args:
        paths: A path, a URL, or a list of them. Each may hold braces, as in `{000..127}`, and outside HTTP may be
            a glob, whose matches are sorted.
        index_dir: Where checkpoints and unpacked copies go. By default that is the cache, never beside the files.
        natural_sort: Sort the numbers in names by value, so that `shard2` comes before `shard10`.
        keep: How the cache holds a compressed file that must seek: "plain" or "compressed". By default, plain
            if the corpus is small and there is no `cache_limit`.
        storage_options: For HTTP, `headers`, `timeout` and `retries`. For other URLs, the arguments of their
            fsspec file system.
        cache_limit: How much we may keep in `index_dir`, in bytes or as a string such as "200GB". The copies that
            were opened longest ago are deleted, and are made again when they are needed.

    Example:
        >>> import corpuspipes as cp
        >>> shards = cp.files("https://example.org/part-{000..127}.jsonl.gz", keep="compressed").read_jsonl()
    """
    if isinstance(paths, Set):  # Its order differs between processes.
        paths = sorted(paths, key=lambda path: globs.natural(os.fspath(path)) if natural_sort else os.fspath(path))
    patterns = tuple(map(os.path.expanduser, [paths] if isinstance(paths, str | os.PathLike) else paths))
    if not patterns:
        raise ValueError("files() needs at least one path or glob")
    limit = None if cache_limit is None else byte_count("cache_limit", cache_limit)
    keep = one_of("keep", keep, _KEEPS) or (None if limit is None else "compressed")
    urls, options = list(filter(is_url, patterns)), dict(storage_options or {})
    if urls and all(map(_is_http, urls)):
        from corpuspipes._storage.http_store import check_options

        check_options(options)
    if starred := [shown(url) for url in urls if _is_http(url) and "*" in shown(url)]:
        raise ValueError(f"HTTP cannot list {starred[0]}. Use braces, as in part-{{000..127}}.txt, or a list.")
    folder = default_folder() if index_dir is None else absolute(index_dir)
    named = [shown(pattern) if is_url(pattern) else pattern for pattern in patterns[:2]]
    text = f"files({', '.join(map(repr, named))}{f', ... {len(patterns)} in all' * (len(patterns) > 2)})"
    places = (patterns, options)
    is_secret = any(map(has_secret, urls)) or has_secret("", options)
    return Listing(Secret(places, text) if is_secret else places, text, Path.cwd(), folder, natural_sort, keep, limit)


@dataclass(eq=False)
class Listing(FileStage):
    places: Places | Secret[Places]
    text: str
    start: Path  # Where relative ones begin.
    folder: Path
    natural_sort: bool
    keep: Keep
    cache_limit: int | None

    def __repr__(self) -> str:
        return self.text

    def _files(self) -> Iterator[File]:
        # A path given twice is meant twice. Globs that overlap are not.
        seen: set[str] = set()
        real = cache(lambda folder: os.path.realpath(folder + os.sep))
        patterns, options = revealed(self.places)
        for pattern in patterns:
            for remote, is_glob in self._remotes(pattern, options) if is_url(pattern) else ():
                if not is_glob or remote.key() not in seen:
                    seen.add(remote.key())
                    name = repr(remote).partition("::")[0].rpartition("/")[2]
                    name = unquote(name) if _is_http(pattern) else name
                    yield RemoteFile(name, self.folder, remote, keep=self.keep, cache_limit=self.cache_limit)
            for path, is_glob in () if is_url(pattern) else self._paths(pattern):
                folder, _, name = path.rpartition(os.sep)
                place = real(folder) + os.sep + name
                if not is_glob or place not in seen:
                    seen.add(place)
                    yield UserFile(name, self.folder, path, keep=self.keep, cache_limit=self.cache_limit)

    def _paths(self, pattern: str) -> Iterator[tuple[str, bool]]:
        """Each file, and whether a glob found it. Braces stand for themselves if some name has them."""
        if (self.start / pattern).exists():
            yield str(self.start / pattern), False
            return
        ours = f"{self.folder / OWN_FOLDER}"
        if paths := [path for path in globs.matches(pattern, self.start) if path.rpartition(os.sep)[0] != ours]:
            yield from ((path, True) for path in sorted(paths, key=lambda path: self._rank(path.split(os.sep))))
        elif (choices := globs.expanded(pattern)) != [pattern]:
            for choice in choices:
                yield from self._paths(choice)
        else:
            raise FileNotFoundError(f"No file matches {self.start / pattern}. Check the path or the glob.")

    def _remotes(self, pattern: str, options: Mapping[str, Any]) -> Iterator[tuple[Remote, bool]]:
        for url in globs.expanded(pattern):
            if _is_http(url):
                from corpuspipes._storage.http_store import HttpFile

                yield HttpFile(url, options), False
            elif not any(sign in shown(url) for sign in "*?["):
                yield FsspecFile(url, options), False
            elif found := FsspecFile(url, options).matches():
                yield from ((file, True) for file in sorted(found, key=lambda file: self._rank(file.path.split("/"))))
            else:
                raise FileNotFoundError(f"No file matches {shown(url)}. Check the glob and storage_options=.")

    def _rank(self, parts: list[str]) -> list[Any]:
        """By components, which is the same on every system."""
        return [*map(globs.natural, parts)] if self.natural_sort else parts


class Keeping(FileStage):
    """The files of another stage, with `keep` as `files` takes it."""

    def __init__(self, source_datapipe: FileStage, keep: Keep) -> None:
        self.source_datapipe, self.keep = source_datapipe, one_of("keep", keep, _KEEPS)

    def __repr__(self) -> str:
        return repr(self.source_datapipe)

    def _files(self) -> Iterator[File]:
        return (replace(file, keep=self.keep) for file in files_of(self.source_datapipe))


def _is_http(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))
