"""Brings one URL into a partial file, continuing what an earlier attempt left (RFC 9110, section 14)."""

import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
import requests
import urllib3

from corpuspipes._storage.codings import codings_in, is_named_for
from corpuspipes._storage.drive import Page
from corpuspipes._storage.http import WHOLE, Client, extent, is_labelled_as_page
from corpuspipes._storage.partials import forget, note_of
from corpuspipes._storage.progress import bar
from corpuspipes._storage.retry import NOT_THE_FILE, TRANSIENT, Again, Refused, http_date

_MAX_FORMS = 3
_MAX_PAGE_BYTES = 1 << 20
_SETTLED_SECONDS = 60  # A file may change twice within its date's second, and that date may come from another clock.


class _Version(msgspec.Struct):
    """The version of the remote file that a partial file is the start of."""

    version: Literal[1]
    validator: str | None
    size: int | None
    codings: tuple[str, ...]
    received: float  # By the server's clock, or 0 if it gave no date.

    def strong_validator(self) -> str | None:
        """What If-Range may carry (sections 8.8.2.2 and 13.1.5)."""
        date = http_date(self.validator)
        return self.validator if date is None or date + _SETTLED_SECONDS <= self.received else None


class Transfer:
    """`hashed` says that a hash will judge the file, and `checkable` that it or a checksum would expose a splice."""

    def __init__(self, client: Client, partial: Path, name: str, hashed: bool, checkable: bool) -> None:
        self.client, self.partial, self.name, self.hashed, self.checkable = client, partial, name, hashed, checkable
        self.resumed = False  # Whether the file came in more than one part.
        self.codings: tuple[str, ...] = ()  # What the server declared as Content-Encoding.
        self.labelled_as_page = False
        # Google Cloud Storage unpacks a gzip file for a client that does not ask for it as it is.
        self._headers = {"Accept-Encoding": "gzip"} if is_named_for("gzip", name) else {}
        self._server_errors = 0

    def run(self) -> None:
        for _ in self.client.persist(lambda: self._attempt(self._resumable()), self._have):
            pass

    def _have(self) -> int:
        return self.partial.stat().st_size if self.partial.exists() else 0

    def _resumable(self) -> _Version | None:
        try:
            known = msgspec.json.decode(note_of(self.partial).read_bytes(), type=_Version)
        except (FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
            return None
        return known if self._have() and (known.strong_validator() or self.checkable) else None

    def _attempt(self, known: _Version | None) -> Iterator[None]:
        have = self._have() if known else 0
        headers = {"Range": f"bytes={have}-"} if known else {}
        if known and (validator := known.strong_validator()):
            headers["If-Range"] = validator
        try:
            response, start = self._request(headers, have)
        except Refused as error:
            if known is None or not self._may_refuse_ranges(error):
                raise
            return (yield from self._attempt(None))  # Our part stays until the file comes.
        with response:
            status = response.status_code
            if status in WHOLE:
                forget(self.partial)
                known, have = _version(response), 0
                note_of(self.partial).write_bytes(msgspec.json.encode(known))
                self.partial.touch()
            elif known is None:
                raise Refused(f"HTTP {status}", status)
            elif not _continues(response, known, have):
                response.close()
                return (yield from self._attempt(None))
            self.resumed, self.codings = have > 0, known.codings
            size, cause = known.size or extent(response)[1], ""
            try:
                if status != 416:
                    self._receive(response, start, have, size)
            except urllib3.exceptions.HTTPError as error:
                cause = str(error)
        if cause or size not in (None, self.partial.stat().st_size):
            raise Again(f"the transfer broke off after {self._have():,} bytes ({cause or f'expected {size:,}'})")

    def _may_refuse_ranges(self, error: Refused) -> bool:
        """Some servers answer any range with 500, but that may also pass, and starting again would lose our part."""
        if error.status != 500:
            return error.status not in (None, *TRANSIENT)
        self._server_errors += 1
        return self._server_errors > self.client.retries

    def _request(self, headers: dict[str, str], have: int) -> tuple[requests.Response, bytes]:
        """The reply that holds the file, and what was read of it to tell it from one of Google Drive's pages."""
        url = None
        for _ in range(_MAX_FORMS + 1):
            response = self.client.get(headers | self._headers, url)
            if _was_unpacked_for_us(response):
                response.close()
                self._headers = {"Accept-Encoding": "gzip"}
                response = self.client.get(headers | self._headers, url)
            self.labelled_as_page = is_labelled_as_page(response) and "Content-Disposition" not in response.headers
            if response.status_code not in WHOLE or not self.labelled_as_page:
                return response, b""
            start = response.raw.read(_MAX_PAGE_BYTES, decode_content=False)
            page = Page(_text(start))
            confirmation = page.confirmation(response.url)
            if self.hashed and not confirmation and not page.over_quota and len(start) >= min(have, _MAX_PAGE_BYTES):
                return response, start
            response.close()
            if page.over_quota:
                raise Refused("Google Drive's download quota for this file is used up; it may return within a day")
            if not confirmation:
                raise Refused(NOT_THE_FILE)
            url = confirmation
        raise Refused(f"the reply is still an HTML page after {_MAX_FORMS} confirmation forms")

    def _receive(self, response: requests.Response, start: bytes, have: int, size: int | None) -> None:
        progress = bar(self.name, size, initial=have + len(start), delay=0)
        with progress, open(self.partial, "r+b") as file:  # "ab" would make it anew if it had been cleared away.
            file.seek(have)
            file.write(start)
            # read1 returns what has arrived, so a stall or a kill loses none of it.
            while block := response.raw.read1(1 << 20, decode_content=False):
                file.write(block)
                file.flush()
                progress.update(len(block))


def _text(body: bytes) -> str:
    with suppress(zlib.error):  # It may have come as gzip.
        body = zlib.decompressobj(32 + zlib.MAX_WBITS).decompress(body, _MAX_PAGE_BYTES)
    return body.decode(errors="replace")


def _was_unpacked_for_us(response: requests.Response) -> bool:
    """Google Cloud Storage then gives no length and no ranges, and the hash may be that of the stored bytes."""
    return (
        response.headers.get("x-goog-stored-content-encoding") == "gzip"
        and "Content-Encoding" not in response.headers
        and response.request.headers["Accept-Encoding"] != "gzip"
    )


def _version(response: requests.Response) -> _Version:
    headers = response.headers
    etag = headers.get("ETag")
    # If-Range takes a strong entity tag, or a date when there is no tag.
    validator = headers.get("Last-Modified") if etag is None else None if etag.startswith("W/") else etag
    codings = codings_in(headers.get("Content-Encoding", ""))
    return _Version(1, validator, extent(response)[1], codings, http_date(headers.get("Date")) or 0)


def _continues(response: requests.Response, known: _Version, have: int) -> bool:
    """Whether a 206 or 416 fits our part. Some servers ignore If-Range, so this checks for itself."""
    first, size = extent(response)
    now = _version(response)
    if (known.size and size and size != known.size) or now.validator not in (None, known.validator):
        return False
    return size == have if response.status_code == 416 else first == have and now.codings == known.codings
