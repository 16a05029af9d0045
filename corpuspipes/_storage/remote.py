"""A file that is read where it is published."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self
from urllib.parse import unquote

from corpuspipes._storage.files import File, OnDisk
from corpuspipes._storage.filtered import Filtered, filtered
from corpuspipes._storage.fsspec_store import FsspecFile
from corpuspipes._storage.retry import offline
from corpuspipes._storage.stores import Remote, is_http


class _Copy:
    def key(self) -> object:
        return "copy"

    def filter(self, source: File) -> Iterator[bytes]:
        return source.chunks()


@dataclass(frozen=True)
class RemoteFile(File):
    """It is pinned by the first request for it, since `remote` holds to the version that it first sees."""

    remote: Remote
    is_remote = True

    def key(self) -> object:
        return ("remote", self.remote.key())

    def copy(self) -> Filtered:
        """The whole file in the cache."""
        return filtered(self, _Copy())

    def fetch(self) -> OnDisk:
        copy = self.copy().fetch()
        return replace(copy, source=json.loads(copy.origin)[0])  # The same origin as with no copy.

    def chunks(self) -> Iterator[bytes]:
        return self.remote.chunks()

    def origin(self) -> str:
        return self.remote.origin()

    def stored_size(self) -> int:
        return self.remote.version().size or 0

    def folders(self) -> list[str]:
        path = self.label().partition("::")[0]
        return (unquote(path) if is_http(path) else path).split("/")[:-1]

    def pinned(self) -> Self:
        if not offline():
            self.remote.version()
        return self

    def version(self) -> object:
        return self.remote.seen and self.remote.seen.origin()

    def vouches_for(self, origin: str) -> bool:
        return (offline() and not self.remote.seen) or origin == self.origin()

    def label(self) -> str:
        return repr(self.remote)


def remote_at(url: str, options: Mapping[str, Any]) -> Remote:
    if not is_http(url):
        return FsspecFile(url, options)
    from corpuspipes._storage.http_store import HttpFile  # It needs requests, which is slow to import.

    return HttpFile(url, options)
