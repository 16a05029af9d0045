"""What a remote file needs of the place that serves it, and how that place's secrets are kept out of sight."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote
from zlib import crc32

from corpuspipes._errors import DownloadError, changed
from corpuspipes._storage.retry import offline

CONNECTIONS = 32
SAMPLE_BYTES = 1 << 14
_READ_WHOLE = 64 << 20  # Up to here, a file that has no version is known by all its bytes.


class Version(NamedTuple):
    """What a store says of a file. Equal versions hold equal bytes."""

    size: int | None
    tag: str  # An ETag or a time of change. Failing both, a checksum of the first bytes.
    ranged: bool  # Whether parts of it can be asked for safely.

    def origin(self) -> str:
        return f"{self.size}:{self.tag}"

    @property
    def is_sampled(self) -> bool:
        return self.tag.startswith("crc ")


def sample_tag(head: bytes) -> str:
    """For a file of which its store tells only the size."""
    return f"crc {crc32(head[:SAMPLE_BYTES])}"


class NotThere(DownloadError):
    """The store has no such file."""


class NoRanges(Exception):
    """The server sent the whole file in place of a part."""


class Remote(ABC):
    """One file in a store. It holds to the first version that it sees, and raises `FileChanged` for any other."""

    __slots__ = ("_checksum", "options", "seen", "url")

    def __init__(self, url: str, options: Mapping[str, Any], seen: Version | None = None) -> None:
        self.url, self.options, self.seen = url, options, seen
        self._checksum: str | None = None

    def __repr__(self) -> str:
        return shown(self.url)

    @abstractmethod
    def key(self) -> str:
        """What tells it from other files, with no secret in it."""

    @abstractmethod
    def _ask(self) -> Version:
        """The version that the store has now."""

    @abstractmethod
    def chunks(self, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
        """The whole file or, given `stop`, a part that lies inside it."""

    def commit(self) -> tuple[str, str] | None:
        """For a file in a repository, its name and the commit that is read."""
        return None

    def version(self) -> Version:
        return self.seen or self._hold(self._ask())

    def origin(self) -> str:
        """What stored results name it by."""
        return self.version().origin() + self.checksum()

    def checksum(self) -> str:
        """Nothing if its store tells its version, or if it is too long to be read for this."""
        version = self.version()
        if self._checksum is None and version.is_sampled and (version.size or 0) <= _READ_WHOLE:
            crc = size = 0
            for chunk in self.chunks():
                crc, size = crc32(chunk, crc), size + len(chunk)
                if size > _READ_WHOLE:
                    break
            self._checksum = f", all {crc}" if size <= _READ_WHOLE else ""
        return self._checksum or ""

    def _hold(self, now: Version) -> Version:
        self.seen = self.seen or now
        if self.seen.origin() != now.origin():
            raise changed(self)
        return self.seen

    def _require_network(self) -> None:
        if offline():
            raise DownloadError(f"Could not read {self!r}: CORPUSPIPES_OFFLINE is set. Unset it, or read a local copy.")

    def _failed(
        self, cause: object, advice: str = "Try again later.", is_missing: bool = False, doing: str = "read"
    ) -> DownloadError:
        """Raise it outside any `except`, or the error that it replaces would stay attached, with its URL."""
        text = re.sub(r"\?[^\s'\"]*=[^\s'\"]*|(?<=//)[^/\s]*@", "", str(cause))
        for secret in sorted({*_strings(self.options), *_strings(_private_parts(self.url))}, key=len, reverse=True):
            text = text.replace(secret, "***")
        return (NotThere if is_missing else DownloadError)(f"Could not {doing} {self!r}: {text}. {advice}")


def is_url(path: str) -> bool:
    return "://" in path and re.match(r"[A-Za-z][A-Za-z0-9+.-]+(://|::)", path) is not None


def is_http(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def is_hub(url: str) -> bool:
    """The Hub's buckets have no commits, and are left to fsspec."""
    return url.startswith("hf://") and not url.startswith("hf://buckets/")


def shown(url: str) -> str:
    """A URL without its user, password, query and fragment. Outside HTTP, a ? that no = follows is a glob's."""
    query = r"[?#].*" if url.lower().startswith("http") else r"\?[^/]*=.*"
    return re.sub(r"(?<=//)[^/]*@", "", re.sub(query, "", url, flags=re.DOTALL))


def has_secret(url: str, options: Mapping[str, Any] | None = None) -> bool:
    """Any query may be one, apart from a file's name on Google Drive or SharePoint. So may text in the options."""
    hidden = re.sub(r"[?&](id|export|SourceUrl)=[^&#]*", "", url) if is_url(url) else ""
    return hidden not in ("", shown(url)) or any(_strings(options))


def _private_parts(url: str) -> list[str]:
    parts = re.findall(r"[?&][^=&]*=([^&]+)", url) + re.findall(r"//[^/:@]*:([^/]+)@", url)
    return parts + [unquote(part) for part in parts]


def _strings(value: object) -> Iterator[str]:
    """Every word that is long enough to be a secret, so that a token is found without its "Bearer"."""
    if isinstance(value, bytes):
        value = value.decode("latin-1")
    if isinstance(value, str):
        yield from (word for word in value.split() if len(word) > 5)
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(item)
