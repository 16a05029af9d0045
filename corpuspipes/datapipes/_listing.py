"""Users' own files, named by paths, URLs, globs and braces."""

import os
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from corpuspipes._arguments import at_least
from corpuspipes._storage import globs
from corpuspipes._storage.caching import Caching, Keep, checked_keep
from corpuspipes._storage.files import OWN_FOLDER, File, UserFile
from corpuspipes._storage.fsspec_store import FsspecFile
from corpuspipes._storage.remote import remote_at
from corpuspipes._storage.secrets import Secret, revealed
from corpuspipes._storage.stores import Remote, has_secret, is_http, is_hub, is_url, shown
from corpuspipes.datapipes._file_stage import FileStage
from corpuspipes.datapipes._paths import PathLike, files_of

Places = tuple[tuple[str, ...], dict[str, Any]]  # The patterns, and the options of their store.


def files(
    paths: PathLike | Iterable[PathLike],
    *,
    index_dir: PathLike | None = None,
    natural_sort: bool = False,
    keep: Keep = None,
    storage_options: Mapping[str, Any] | None = None,
    cache_limit: float | str | None = None,
    max_names: int = globs.MAX_NAMES,
) -> FileStage:
    """Your own files, local or remote, ready for a reader such as `read_lines` or `read_jsonl`.

    Args:
        paths: A path, a URL, or a list of them. Each may hold braces, as in `{000..127}`, and outside HTTP may be
            a glob, whose matches are sorted.
        index_dir: Where checkpoints and unpacked copies go. By default that is the cache, never beside the files.
        natural_sort: Sort the numbers in names by value, so that `shard2` comes before `shard10`.
        keep: How the cache holds a compressed file that must seek: "plain" or "compressed". By default, plain
            if the corpus is small and there is no `cache_limit`.
        storage_options: For HTTP, `headers`, `timeout` and `retries`. For hf://, `token` and `endpoint`.
            For other URLs, the arguments of their fsspec file system.
        cache_limit: How much we may keep in `index_dir`, in bytes or as a string such as "200GB". The copies that
            were opened longest ago are deleted, and are made again when they are needed.
        max_names: The most names that the braces in one path may stand for.

    Example:
        >>> import corpuspipes as cp
        >>> shards = cp.files("https://example.org/part-{000..127}.jsonl.gz", keep="compressed").read_jsonl()
    """
    if isinstance(paths, Set):  # Its order differs between processes.
        paths = sorted(paths, key=lambda path: globs.natural(os.fspath(path)) if natural_sort else os.fspath(path))
    patterns = tuple(map(os.path.expanduser, [paths] if isinstance(paths, str | os.PathLike) else paths))
    if not patterns:
        raise ValueError("files() needs at least one path or glob")
    caching, max_names = Caching.of(index_dir, keep, cache_limit), at_least(1, "max_names", max_names)
    urls, options = list(filter(is_url, patterns)), dict(storage_options or {})
    if urls and all(map(is_http, urls)):
        from corpuspipes._storage.http_store import check_options

        check_options(options)
    if starred := [shown(url) for url in urls if is_http(url) and "*" in shown(url)]:
        raise ValueError(f"HTTP cannot list {starred[0]}. Use braces, as in part-{{000..127}}.txt, or a list.")
    named = [shown(pattern) if is_url(pattern) else pattern for pattern in patterns[:2]]
    text = f"files({', '.join(map(repr, named))}{f', ... {len(patterns)} in all' * (len(patterns) > 2)})"
    places = (patterns, options)
    is_secret = any(map(has_secret, urls)) or has_secret("", options)
    return Listing(Secret(places, text) if is_secret else places, text, Path.cwd(), natural_sort, caching, max_names)


@dataclass(eq=False)
class Listing(FileStage):
    places: Places | Secret[Places]
    text: str
    start: Path  # Where relative ones begin.
    natural_sort: bool
    caching: Caching
    max_names: int = globs.MAX_NAMES
    repositories: dict[str, Any] = field(default_factory=dict)  # On the Hub, each at the commit that it first had.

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
                    name = unquote(name) if is_http(pattern) else name
                    yield self.caching.remote(name, remote)
            for path, is_glob in () if is_url(pattern) else self._paths(pattern):
                folder, _, name = path.rpartition(os.sep)
                place = real(folder) + os.sep + name
                if not is_glob or place not in seen:
                    seen.add(place)
                    yield UserFile(
                        name, self.caching.folder, path, keep=self.caching.keep, cache_limit=self.caching.limit
                    )

    def _paths(self, pattern: str) -> Iterator[tuple[str, bool]]:
        """Each file, and whether a glob found it. Braces stand for themselves if some name has them."""
        if (self.start / pattern).exists():
            yield str(self.start / pattern), False
            return
        ours = f"{self.caching.folder / OWN_FOLDER}"
        if paths := [path for path in globs.matches(pattern, self.start) if path.rpartition(os.sep)[0] != ours]:
            yield from ((path, True) for path in sorted(paths, key=lambda path: self._rank(path.split(os.sep))))
        elif (choices := globs.expanded(pattern, self.max_names)) != [pattern]:
            for choice in choices:
                yield from self._paths(choice)
        else:
            raise FileNotFoundError(f"No file matches {self.start / pattern}. Check the path or the glob.")

    def _remotes(self, pattern: str, options: Mapping[str, Any]) -> Iterator[tuple[Remote, bool]]:
        listings: dict[tuple[str, str], Any] = {}
        for url in globs.expanded(pattern, self.max_names):
            is_glob = globs.has_wildcard(shown(url))
            if is_hub(url):
                found = self._on_the_hub(url, options, listings)
            elif is_glob and not is_http(url):
                found = FsspecFile(url, options).matches()
            else:
                yield remote_at(url, options), False
                continue
            if not found:
                raise FileNotFoundError(f"No file matches {shown(url)}. Check the glob and storage_options=.")
            yield from ((file, is_glob) for file in sorted(found, key=lambda file: self._rank(file.path.split("/"))))

    def _on_the_hub(self, url: str, options: Mapping[str, Any], listings: dict[tuple[str, str], Any]) -> list[Any]:
        from corpuspipes._storage.hub import Repository

        repository, pattern = Repository.parsed(url, self.caching.folder, options)
        repository, folder = self.repositories.setdefault(repr(repository), repository), globs.fixed_folder([pattern])
        if (key := (repr(repository), folder)) not in listings:
            listings[key] = repository.files(folder, options.get("token"))
        if pattern in (listed := listings[key]):
            return [listed[pattern]]
        return [file for path, file in listed.items() if globs.fits(tuple(path.split("/")), tuple(pattern.split("/")))]

    def _rank(self, parts: list[str]) -> list[Any]:
        """By components, which is the same on every system."""
        return [*map(globs.natural, parts)] if self.natural_sort else parts


class Keeping(FileStage):
    """The files of another stage, with `keep` as `files` takes it."""

    def __init__(self, source_datapipe: FileStage, keep: Keep) -> None:
        self.source_datapipe, self.keep = source_datapipe, checked_keep(keep)

    def __repr__(self) -> str:
        return repr(self.source_datapipe)

    def _files(self) -> Iterator[File]:
        return (replace(file, keep=self.keep) for file in files_of(self.source_datapipe))
