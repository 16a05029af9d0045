"""A file behind HTTP, read by ranges (RFC 9110, sections 13 and 14)."""

import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from http.cookiejar import DefaultCookiePolicy
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests
import urllib3
from isal.isal_zlib import crc32
from requests.adapters import HTTPAdapter

from corpuspipes._hashing import digest
from corpuspipes._storage import retry, signatures
from corpuspipes._storage.stores import CONNECTIONS, RETRIES, NoRanges, Remote, Version, sample_tag, shown

OPTIONS = ("headers", "timeout", "retries")

_FIRST_CHUNK, _CHUNK = 1 << 16, 1 << 20
_MAX_REDIRECTS = 10
# The parameters that sign a URL for S3, Google, CloudFront and Azure. They change while the file stays.
_SIGNING = re.compile(
    r"(x-amz-[^=]*|x-goog-[^=]*|(aws)?accesskeyid|googleaccessid|signature|expires|policy|key-pair-id"
    r"|(access_)?token|sig|s[eprstv]|spr|srt|sk[a-z]+)=",
    re.IGNORECASE,
)
_ADVICE = {
    401: 'Give a token, as storage_options={"headers": {"Authorization": "Bearer ..."}}.',
    403: "Check the token in storage_options=, or whether the URL's signature has expired.",
    404: "Check the URL.",
}


class _Again(Exception):
    """Another request may do better, after `wait` seconds if the server named some."""

    def __init__(self, cause: str, wait: float = 0) -> None:
        super().__init__(cause)
        self.wait = wait


@cache
def _session(process: int) -> requests.Session:
    """One a process: a connection that is shared through a fork gives each side the other's replies."""
    session = requests.Session()
    session.cookies.set_policy(DefaultCookiePolicy(allowed_domains=()))  # Or one pipe's login would serve another.
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(pool_maxsize=4 * CONNECTIONS))
    return session


def check_options(options: Mapping[str, Any]) -> None:
    if unknown := sorted(options.keys() - OPTIONS):
        raise ValueError(
            f"For HTTP, storage_options takes {', '.join(OPTIONS)}, and not {', '.join(unknown)}. "
            'Headers go inside "headers", as in {"headers": {"Authorization": ...}}.'
        )


class HttpFile(Remote):
    __slots__ = ()

    def key(self) -> str:
        # The rest of a query may choose the file, and may be secret too.
        rest = [part for part in urlsplit(self.url).query.split("&") if part and not _SIGNING.match(part)]
        return shown(self.url) + (f" {digest(rest)}" if rest else "")

    def _ask(self) -> Version:
        # Not HEAD, which a signed URL refuses, and which does not show whether ranges work.
        for _ in self._persist(self._probe, lambda: 0):
            pass
        assert self.seen
        return self.seen

    def chunks(self, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
        transfer = _Transfer(start, stop)
        return self._persist(lambda: self._continue(transfer), lambda: transfer.position)

    def _persist(self, attempt: Callable[[], Iterator[bytes]], progress: Callable[[], int]) -> Iterator[bytes]:
        """A long read may be cut any number of times, as long as it gets further."""
        failures = 0
        while True:
            self._require_network()
            before = progress()
            try:
                yield from attempt()
                return
            except (_Again, ValueError, requests.RequestException, urllib3.exceptions.HTTPError) as error:
                cause, wait = str(error) or type(error).__name__, getattr(error, "wait", 0)
                hopeless = isinstance(error, ValueError | requests.exceptions.SSLError)  # Such as a malformed header.
            failures = 0 if progress() > before else failures + 1
            if hopeless or failures > self.options.get("retries", RETRIES):
                raise self._failed(cause, "Check the URL and storage_options=." if hopeless else "Try again later.")
            time.sleep(wait) if wait else retry.back_off(failures)

    def _probe(self) -> Iterator[bytes]:
        with self._get({"Range": "bytes=0-0"}) as response:
            if response.status_code == 416:
                pass  # It is empty, and a plain request tells its version.
            elif _tag(response) and self._coding(response) is None and _extent(response)[1] is not None:
                if response.status_code == 206:
                    response.raw.read(2)  # So that the connection is used again.
                self._hold(Version(_extent(response)[1], _tag(response), response.status_code == 206))
                return
        yield next(self._continue(_Transfer(0, None)), b"")
        assert self.seen
        self.seen = self.seen._replace(ranged=False)

    def _continue(self, transfer: "_Transfer") -> Iterator[bytes]:
        whole, headers = transfer.stop is None, {}
        if not whole or (transfer.position and self.version().ranged):
            headers["Range"] = f"bytes={transfer.position}-{'' if transfer.stop is None else transfer.stop - 1}"
        if self.seen and self.seen.tag.startswith('"'):  # Only a strong ETag may be matched.
            headers["If-Match"] = self.seen.tag
        with self._get(headers) as response:
            if response.status_code == 416:
                raise self._changed()
            (offset, size), coded = _extent(response), self._coding(response) is not None
            if response.status_code == 206 and (offset != transfer.position or coded):
                raise _Again("the server sent another range than was asked for")
            if response.status_code != 206 and not whole:
                raise NoRanges
            # Before any byte is given, since not every server heeds If-Match.
            chunk = response.raw.read(_FIRST_CHUNK, decode_content=coded)
            tag, size = _tag(response), None if coded else size
            if self.seen:  # A reply may leave out what an earlier one told.
                tag = tag or self.seen.tag * (response.status_code == 206)
                size = self.seen.size if size is None else size
            ranged = bool(tag) and size is not None
            version = self._hold(Version(size, tag or sample_tag(chunk), ranged))
            if offset == 0:
                self._refuse_page(response, chunk)
            yield from self._body(response, chunk, offset, coded, transfer)
        if transfer.position < (transfer.stop or version.size or 0):
            raise _Again(f"the transfer broke off after {transfer.position:,} bytes")

    def _body(
        self, response: requests.Response, chunk: bytes, offset: int, coded: bool, transfer: "_Transfer"
    ) -> Iterator[bytes]:
        """What is new in it. A reply that starts again from the top must repeat what was given."""
        crc = 0
        while chunk:
            repeated = max(transfer.position - offset, 0)
            if repeated:
                crc = crc32(chunk[:repeated], crc)
                if repeated <= len(chunk) and crc != transfer.crc:
                    raise self._changed()
            new = chunk[repeated : None if transfer.stop is None else transfer.stop - offset]
            offset += len(chunk)
            if new:
                transfer.position, transfer.crc = transfer.position + len(new), crc32(new, transfer.crc)
                yield new
            if transfer.stop is not None and offset > transfer.stop:
                return
            chunk = response.raw.read(_CHUNK, decode_content=coded)
        if offset < transfer.position:
            raise _Again("the reply was shorter than the one before")

    def _get(self, own_headers: dict[str, str]) -> requests.Response:
        """Follows redirects itself, because requests would show another host every header but Authorization."""
        url, private = self.url, self.options.get("headers") or {}
        for _ in range(_MAX_REDIRECTS):
            headers = {**(private if _site(url) in _trusted(self.url) else {}), "Accept-Encoding": "identity"}
            response = _session(os.getpid()).get(
                url,
                headers=headers | own_headers,
                # Or requests would put what .netrc says in place of the user's header.
                auth=(lambda request: request) if "authorization" in map(str.lower, headers) else None,
                stream=True,
                allow_redirects=False,
                timeout=self.options.get("timeout", 30),
            )
            status = response.status_code
            if status in (200, 203, 206, 416):
                return response
            response.close()
            if status == 412 or (status in (404, 410) and self.seen):
                raise self._changed()
            if status in retry.TRANSIENT:
                raise _Again(f"HTTP {status}", retry.wait_asked(response.headers))
            if not response.is_redirect:
                raise self._failed(f"HTTP {status}", _ADVICE.get(status, "Check the URL and storage_options=."))
            url = urljoin(url, response.headers["Location"])
        raise self._failed("too many redirects", "Check the URL.")

    def _coding(self, response: requests.Response) -> str | None:
        """The coding to undo. Servers declare gzip also when the file itself is a .gz."""
        coding = response.headers.get("Content-Encoding", "").lower().strip()
        if coding in ("", "identity") or (coding.endswith("gzip") and shown(self.url).lower().endswith(".gz")):
            return None
        if coding not in ("gzip", "x-gzip", "deflate"):
            raise self._failed(f"it was sent in the coding {coding!r}", "Download it with another tool.")
        return coding

    def _refuse_page(self, response: requests.Response, head: bytes) -> None:
        is_page = response.headers.get("Content-Type", "").startswith("text/html")
        if is_page and signatures.is_html(head) and not shown(self.url).lower().endswith((".html", ".htm")):
            raise self._failed("the reply is an HTML page, not the file", "Give the raw file's URL, and any token.")


class _Transfer:
    """How far a read has come, over however many requests."""

    def __init__(self, position: int, stop: int | None) -> None:
        self.position, self.stop, self.crc = position, stop, 0


def _site(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return parts.scheme, parts.netloc.rpartition("@")[2].lower()


def _trusted(url: str) -> set[tuple[str, str]]:
    """Its own site, and the same one behind TLS."""
    scheme, host = _site(url)
    return {(scheme, host), ("https", host)}


def _tag(response: requests.Response) -> str:
    return response.headers.get("ETag") or response.headers.get("Last-Modified") or ""


def _extent(response: requests.Response) -> tuple[int, int | None]:
    """The offset of the reply's first byte, which is -1 if it is not told, and the size of the whole file."""
    if response.status_code != 206:
        length = response.headers.get("Content-Length", "")
        return 0, int(length) if length.isdecimal() and "Transfer-Encoding" not in response.headers else None
    match = re.fullmatch(r"bytes (\d+)-\d+/(?:(\d+)|\*)", response.headers.get("Content-Range", ""))
    return (int(match[1]), int(match[2]) if match[2] else None) if match else (-1, None)
