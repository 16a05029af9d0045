"""The stages that pass files: download, cache and decompress."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from corpuspipes._arguments import at_least
from corpuspipes._hashing import digest
from corpuspipes._storage.download import Download
from corpuspipes._storage.expansion import MAX_EXPANSION
from corpuspipes._storage.extraction import unpacked
from corpuspipes._storage.files import Derived, File, Step, absolute, default_root
from corpuspipes._storage.secrets import Secret, revealed
from corpuspipes._storage.sources import Source, name_in
from corpuspipes._storage.stores import has_secret
from corpuspipes.datapipes._file_stage import FileStage
from corpuspipes.datapipes._foreign import same_everywhere
from corpuspipes.datapipes._forms import on_any_datapipe
from corpuspipes.datapipes._paths import PathLike, decompressed, files_of


@on_any_datapipe("download")
class Downloader(FileStage):
    """The paths of files, each downloaded when it is first needed (functional name: `download`).

    Args:
        source_datapipe: `Source` values or URLs.
        verify: With False, a copy with another hash is accepted.
        timeout: The seconds to wait for a connection, or for more bytes.
        retries: How often a request is repeated without progress, before the next URL is tried.

    Example:
        >>> import corpuspipes as cp
        >>> list(cp.datapipes.Downloader(["https://example.org/birds.txt"]).cache("Birds").read_lines())
        ['red kite', 'barn owl']
    """

    def __init__(
        self, source_datapipe: Iterable[Source | str], *, verify: bool = True, timeout: float = 30, retries: int = 4
    ) -> None:
        items: Any = [source_datapipe] if isinstance(source_datapipe, Source | str) else source_datapipe
        is_listed = isinstance(items, list | tuple)
        self.source_datapipe: Iterable[Any] = list(map(_guarded, items)) if is_listed else same_everywhere(items)
        self.verify, self.timeout, self.retries = verify, timeout, at_least(0, "retries", retries)

    def __repr__(self) -> str:
        # Names only, since a URL may hold a token. A pipe of URLs is not run for this.
        items = self.source_datapipe
        if not isinstance(items, list | tuple):
            return "download(...)"
        names = [repr(name_in(item) if isinstance(item, str) else item.name) for item in items[:2]]
        return f"download({', '.join(names + ['...'] * (len(items) > 2))})"

    def _files(self) -> Iterator[File]:
        for item in map(revealed, self.source_datapipe):
            source = Source(name_in(item) or "download", {item: None}) if isinstance(item, str) else item
            folder = default_root() / "downloads" / digest(source.urls)
            yield Download(source.name, folder, source, self.verify, self.timeout, self.retries, isinstance(item, str))


@on_any_datapipe("cache")
class Cacher(FileStage):
    """Keeps the files of the stage before it in `folder`, each whole or absent (functional name: `cache`).

    Args:
        source_datapipe: A stage that gives files, such as `Downloader`.
        folder: Where downloads go, and what is made from them. On a mirror, the folder of that name is asked for.

    Example:
        >>> import corpuspipes as cp
        >>> list(cp.datapipes.Downloader(["https://example.org/birds.txt"]).cache("Birds"))
        ['...Birds/birds.txt']
    """

    def __init__(self, source_datapipe: Iterable[PathLike], folder: PathLike) -> None:
        self.source_datapipe, self.folder = same_everywhere(source_datapipe), absolute(folder)

    def __repr__(self) -> str:
        return f"{_described(self.source_datapipe)}.cache(...)"  # The folder may differ between ranks.

    def _files(self) -> Iterator[File]:
        sources: dict[Path, Source] = {}
        for file in files_of(self.source_datapipe):
            if not isinstance(file, Download):
                yield replace(file, folder=self.folder)
                continue
            kept = file.kept_in(self.folder)
            if sources.setdefault(kept.path(), file.source) != file.source:
                raise ValueError(f"Two downloads would be {kept.path()}. Give each a Source of its own name.")
            yield kept


@on_any_datapipe("unpack")
class Unpacker(FileStage):
    """The paths of decompressed files, or of members of archives (functional name: `unpack`).

    Args:
        source_datapipe: Paths of .gz, .bz2, .xz or .zst files, or of zip and tar archives.
        member: A member's whole name or its last path components, or a glob, whose matches are sorted.
            Archives need it.
        within: A tar inside the archive, which is searched too.
        max_expansion: How many times its size a file may grow to. 256 MiB is always allowed.
        natural_sort: Sort the numbers in the names that a glob matches by value.

    Example:
        >>> import corpuspipes as cp
        >>> list(cp.files("bundle.tar.gz").unpack("train.jsonl").read_jsonl())
        [1]
    """

    def __init__(
        self,
        source_datapipe: Iterable[PathLike],
        member: str | None = None,
        *,
        within: str | None = None,
        max_expansion: int = MAX_EXPANSION,
        natural_sort: bool = False,
    ) -> None:
        self.source_datapipe, self.member, self.within = same_everywhere(source_datapipe), member, within
        self.max_expansion, self.natural_sort = at_least(1, "max_expansion", max_expansion), natural_sort

    def __repr__(self) -> str:
        return f"{_described(self.source_datapipe)}.unpack({'' if self.member is None else repr(self.member)})"

    def _files(self) -> Iterator[File]:
        for file in files_of(self.source_datapipe):
            if self.member is None:
                yield decompressed(file, self.max_expansion)
            else:
                yield from unpacked(file, self.member, self.within, self.max_expansion, self.natural_sort)


class Converter(FileStage):
    """Rewrites files that cannot be sought as one that can."""

    def __init__(self, source_datapipe: Iterable[PathLike], name: str, step: Step) -> None:
        self.source_datapipe, self.name, self.step = source_datapipe, name, step

    def __repr__(self) -> str:
        return _described(self.source_datapipe)

    def _files(self) -> Iterator[File]:
        inputs = tuple(files_of(self.source_datapipe))
        yield Derived(self.name, inputs[0].folder, inputs, self.step)


def _guarded(item: Source | str) -> object:
    urls, name = ([item], name_in(item)) if isinstance(item, str) else ([url for url, _ in item.urls], item.name)
    return Secret(item, name) if any(map(has_secret, urls)) else item


def _described(source: object) -> str:
    return repr(source) if isinstance(source, FileStage) else type(source).__name__
