"""A file in any store that fsspec knows: s3://, gs:// and the rest."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from corpuspipes._errors import changed
from corpuspipes._hashing import digest
from corpuspipes._storage import globs
from corpuspipes._storage.retry import RETRIES, Again, persistently
from corpuspipes._storage.stores import SAMPLE_BYTES, Remote, Version, sample_tag, shown

T = TypeVar("T")

_PIECE = 4 << 20
_CHUNK = 1 << 20
# What stores call the thing that changes with a file's bytes, the surest first.
# Google's etag also changes with the metadata.
_TAGS = (
    *("generation", "ETag", "etag", "blob_id", "sha", "CRC"),
    *("mtime", "LastModified", "last_modified", "modify", "created"),
)
_AZURE = ("abfs://", "abfss://", "az://", "wasb://", "wasbs://")
_shared: dict[tuple[object, ...], Any] = {}


class FsspecFile(Remote):
    """`url` says which store, and may be the glob that found the file. `path` is the file's name in that store."""

    __slots__ = ("path",)

    def __init__(self, url: str, options: Mapping[str, Any], path: str = "", seen: Version | None = None) -> None:
        super().__init__(url, options, seen)
        self.path = path

    def __repr__(self) -> str:
        if not self.path:
            return shown(self.url)
        scheme, _, rest = shown(self.url).partition("://")
        host, (_, link, outer) = rest.partition("/")[0], rest.partition("::")
        in_path = link or not host or not self.path.startswith("/") or self.path.startswith(f"/{host}/")
        return f"{scheme}://{self.path if in_path else host + self.path}{link}{outer}"

    def key(self) -> str:
        endpoint = self.options.get("endpoint_url") or self.options.get("client_kwargs", {}).get("endpoint_url")
        if self.url.startswith(_AZURE):  # Its container may stand where a user's name would, and its account anywhere.
            login = self.options.get("connection_string") or os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "")
            account = self.options.get("account_name") or os.environ.get("AZURE_STORAGE_ACCOUNT_NAME")
            endpoint = self.url.split("/")[2], account, re.findall(r"(?:AccountName|BlobEndpoint)=([^;]*)", login)
        return repr(self) + (f" {digest(endpoint)}" if endpoint else "")

    def matches(self) -> list["FsspecFile"]:
        """The files that this glob means, in no order, each with its version if the listing tells that."""

        def list_them(store: Any, pattern: str) -> tuple[list[str], dict[str, dict[str, Any]]]:
            store.invalidate_cache()
            return pattern.split("/"), dict(store.glob(pattern, detail=True))

        pattern, found = self.call(list_them)
        return [
            FsspecFile(self.url, self.options, path, _version(facts))
            for path, facts in found.items()
            if facts["type"] != "directory" and not path.endswith("/") and not globs.hides(path.split("/"), pattern)
        ]

    def _ask(self) -> Version:
        def describe(store: Any, path: str) -> dict[str, Any]:
            store.invalidate_cache(path)
            return dict(store.info(path))

        facts = self.call(describe)
        if facts["type"] == "directory":
            raise self._failed("it is a folder", "Name files, or a glob such as 'folder/*.txt'.")
        return _version(facts) or Version(facts["size"], sample_tag(self._head(facts["size"])), True)

    def _head(self, size: int) -> bytes:
        return self.call(
            lambda store, path: store.cat_file(path, start=0, end=min(size, SAMPLE_BYTES)) if size else b""
        )

    def chunks(self, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
        size = self.version().size or 0
        for first in range(start, size if stop is None else stop, _PIECE):
            data = self._piece(first, min(first + _PIECE, size if stop is None else stop))
            yield from (data[at : at + _CHUNK] for at in range(0, len(data), _CHUNK))

    def _piece(self, start: int, end: int) -> bytes:
        def read(store: Any, path: str) -> bytes:
            data: bytes = store.cat_file(path, start=start, end=end)
            if len(data) != end - start:
                raise ConnectionError(f"{len(data):,} bytes came in place of {end - start:,}")
            return data

        try:
            return self.call(read)
        finally:
            # fsspec has no conditional read. A version that still holds afterwards held throughout.
            self._hold(self._ask())

    def call(self, work: Callable[[Any, str], T], doing: str = "read") -> T:
        """Each store's own client has retried what it knows to be passing. A cut body is left to us."""
        self._require_network()

        def attempt() -> Iterator[T]:
            try:
                store, path = _store(self.url, self.options)
                yield work(store, self.path or path)
            except (ConnectionError, TimeoutError) as error:
                raise Again(f"{type(error).__name__}: {error}") from None

        try:
            return next(persistently(attempt, lambda: 0, RETRIES))
        except Exception as error:  # Each store has errors of its own.
            kind, cause = type(error), error if isinstance(error, Again) else f"{type(error).__name__}: {error}"
        if issubclass(kind, FileNotFoundError) and self.seen:
            raise changed(self)
        install = "Install corpuspipes[remote], and the store's own package, such as s3fs or gcsfs."
        advice = install if issubclass(kind, ImportError) else "Check the URL and storage_options=."
        raise self._failed(cause, advice, issubclass(kind, FileNotFoundError), doing)


def _store(url: str, options: Mapping[str, Any]) -> tuple[Any, str]:
    """A client of this process, and the path in it. fsspec makes one for each thread, which for S3 is slow."""
    import fsspec

    key = (os.getpid(), *url.split("/")[:3], repr(options))
    if store := _shared.get(key):
        return store, fsspec.core.strip_protocol(url)
    store, path = fsspec.url_to_fs(url, **options)
    if store.async_impl and "::" not in url:  # Threads may share those.
        _shared[key] = store
    return store, path


def _version(facts: Mapping[str, Any]) -> Version | None:
    # S3 quotes an ETag in one reply and not in another, on some servers.
    tag = next((str(facts[name]).strip('"') for name in _TAGS if facts.get(name)), "")
    return Version(facts["size"], tag, True) if tag else None
