"""A remote file as a value: its name, and the places that serve it."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

_ALGORITHMS = {32: "md5", 40: "sha1", 64: "sha256"}


@dataclass(frozen=True, init=False)
class Source:
    """A file to download.

    Args:
        name: The file's name in the cache and on a mirror.
        urls: The URLs to try, in order, each with the md5, sha1 or sha256 (in hex) of what it serves, or None.
        hashes: More hashes that a copy from a mirror, or one put in place by hand, may have.
        note: Added to the error when no URL gives the file.

    Example:
        >>> import corpuspipes as cp
        >>> urls = {"https://example.org/birds.txt": "108dda46cb695c8a2078f7aea1f74a2f"}
        >>> birds = cp.datapipes.Source("birds.txt", urls)
        >>> len(cp.datapipes.Downloader([birds]).cache("data/Birds").read_lines())
        2
    """

    name: str
    urls: tuple[tuple[str, str | None], ...]
    hashes: tuple[str, ...]
    note: str

    def __init__(self, name: str, urls: Mapping[str, str | None], hashes: Iterable[str] = (), note: str = "") -> None:
        if name in ("", ".", "..") or re.search(r"[/\\]", name):
            raise ValueError(f"A source's name must be a plain file name, not {name!r}")
        places = tuple((url, None if value is None else _checked(value)) for url, value in urls.items())
        every_hash = [*map(_checked, hashes), *(value for _, value in places if value)]
        vars(self).update(name=name, urls=places, hashes=tuple(dict.fromkeys(every_hash)), note=note)


def _checked(value: str) -> str:
    if len(value) not in _ALGORITHMS or not re.fullmatch("[0-9a-fA-F]+", value):
        raise ValueError(f"{value!r} is not an md5, sha1 or sha256 in hex")
    return value.lower()


def name_in(url: str) -> str:
    return PurePosixPath(unquote(urlsplit(url).path)).name


def compare(path: Path, hashes: Iterable[str]) -> tuple[str | None, str]:
    """Return the first of `hashes` that the file has. With None comes a sentence on the difference."""
    found: dict[str, str] = {}
    difference = ""
    for expected in hashes:
        algorithm = _ALGORITHMS[len(expected)]
        if algorithm not in found:
            with open(path, "rb") as file:
                found[algorithm] = hashlib.file_digest(
                    file,
                    lambda: hashlib.new(algorithm, usedforsecurity=False),  # noqa: B023 - called at once
                ).hexdigest()
        if found[algorithm] == expected:
            return expected, ""
        difference = difference or f"has {algorithm} {found[algorithm]}, expected {expected}"
    return None, difference
