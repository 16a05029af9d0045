"""A user's choices about the cache."""

import os
from pathlib import Path
from typing import Literal, NamedTuple

from corpuspipes._arguments import byte_count, one_of
from corpuspipes._storage.files import absolute, default_root
from corpuspipes._storage.remote import RemoteFile
from corpuspipes._storage.stores import Remote

Keep = Literal["plain", "compressed"] | None


class Caching(NamedTuple):
    """Where and how what we make of some files is kept."""

    folder: Path
    keep: Keep
    limit: int | None

    @classmethod
    def of(cls, index_dir: str | os.PathLike[str] | None, keep: Keep, cache_limit: float | str | None) -> "Caching":
        limit = None if cache_limit is None else byte_count("cache_limit", cache_limit)
        keep = checked_keep(keep) or (None if limit is None else "compressed")
        return cls(default_folder() if index_dir is None else absolute(index_dir), keep, limit)

    def remote(self, name: str, remote: Remote) -> RemoteFile:
        return RemoteFile(name, self.folder, remote, keep=self.keep, cache_limit=self.limit)


def checked_keep(keep: Keep) -> Keep:
    return one_of("keep", keep, ("plain", "compressed", None))


def default_folder() -> Path:
    return default_root() / "files"
