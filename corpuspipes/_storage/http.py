"""Brings one URL into a partial file, continuing what an earlier attempt left (RFC 9110, section 14)."""

import re
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
import requests
import urllib3
from tqdm import tqdm

from corpuspipes._storage.codings import codings_in, is_named_for
from corpuspipes._storage.drive import Page
from corpuspipes._storage.partials import forget, note_of
from corpuspipes._storage.retry import NOT_THE_FILE, TRANSIENT, Refused, back_off, http_date, retrying_session

_MAX_FORMS = 3
_MAX_PAGE_BYTES = 1 << 20
_WHOLE = (200, 203)  # 203 is a 200 that came through a proxy.
_SETTLED_SECONDS = 60  # A file may change twice within its date's second, and that date may come from another clock.


class _Interrupted(Exception):
    """The transfer broke off, and another request may finish it."""


class _Version(msgspec.Struct):
    """The version of the remote file that a partial file is the start of. The first release wrote four fields."""

    version: Literal[1]
    validator: str | None
    size: int | None
    gzipped: bool
    codings: tuple[str, ...] = ()
    received: float | None = None  # By the server's clock, or 0 if it gave no date.

    def strong_validator(self) -> str | None:
        """What If-Range may carry (sections 8.8.2.2 and 13.1.5)."""
        date = http_date(self.validator)
        return self.validator if date is None or date + _SETTLED_SECONDS <= (self.received or 0) else None


class Transfer:
    """`hashed` says that a hash will judge the file, and `checkable` that it or a checksum would expose a splice."""

    def __init__(
        self, url: str, partial: Path, name: str, hashed: bool, checkable: bool, timeout: float, retries: int
    ) -> None:
        self.url, self.partial, self.name = url, partial, name
        self.hashed, self.checkable, self.timeout, self.retries = hashed, checkable, timeout, retries
        self.resumed = False  # Whether the file came in more than one part.
        self.codings: tuple[str, ...] = ()  # What the server declared as Content-Encoding.
        self.labelled_as_page = False

    def run(self) -> None:
        with retrying_session(self.retries) as session:
            if is_named_for("gzip", self.name):  # Google Cloud Storage unpacks it for a client that does not say so.
                session.headers["Accept-Encoding"] = "gzip"
            failures, furthest = 0, self._have()
            while True:
                try:
                    return self._attempt(session, self._resumable())
                except requests.RequestException as error:
                    raise Refused(str(error)) from error
                except (_Interrupted, urllib3.exceptions.HTTPError) as error:
                    # A long download may be cut any number of times, as long as it gets further.
                    failures = 0 if self._have() > furthest else failures + 1
                    furthest = max(furthest, self._have())
                    if failures > self.retries:
                        raise Refused(f"the transfer broke off after {furthest:,} bytes ({error})") from error
                    back_off(failures)

    def _have(self) -> int:
        return self.partial.stat().st_size if self.partial.exists() else 0

    def _resumable(self) -> _Version | None:
        try:
            known = msgspec.json.decode(note_of(self.partial).read_bytes(), type=_Version)
        except (FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
            return None
        if known.received is None:
            known.received, known.codings = note_of(self.partial).stat().st_mtime, ("gzip",) * known.gzipped
        return known if self._have() and (known.strong_validator() or self.checkable) else None

    def _attempt(self, session: requests.Session, known: _Version | None) -> None:
        have = self._have() if known else 0
        headers = {"Range": f"bytes={have}-"} if known else {}
        if known and (validator := known.strong_validator()):
            headers["If-Range"] = validator
        response, start = self._request(session, headers, have)
        with response:
            status = response.status_code
            if status in _WHOLE:
                forget(self.partial)
                known, have = _version(response), 0
                note_of(self.partial).write_bytes(msgspec.json.encode(known))
                self.partial.touch()
            elif known is None or (status in TRANSIENT and status != 500):
                raise Refused(f"HTTP {status} {response.reason}")
            elif status not in (206, 416) or not _continues(response, known, have):
                response.close()
                return self._attempt(session, None)  # The range may be at fault. Our part stays until the file comes.
            self.resumed, self.codings = have > 0, known.codings
            size = known.size or _range(response)[1]
            if status != 416:
                self._receive(response, start, have, size)
        if size is not None and self.partial.stat().st_size != size:
            raise _Interrupted(f"expected {size:,} bytes")
        return None

    def _request(
        self, session: requests.Session, headers: dict[str, str], have: int
    ) -> tuple[requests.Response, bytes]:
        """The reply that holds the file, and what was read of it to tell it from one of Google Drive's pages."""
        url = self.url
        for _ in range(_MAX_FORMS + 1):
            response = session.get(url, headers=headers, stream=True, timeout=self.timeout)
            if _was_unpacked_for_us(response):
                response.close()
                session.headers["Accept-Encoding"] = "gzip"
                response = session.get(url, headers=headers, stream=True, timeout=self.timeout)
            is_page = response.headers.get("Content-Type", "").lower().startswith("text/html")
            self.labelled_as_page = is_page and "Content-Disposition" not in response.headers
            if response.status_code not in _WHOLE or not self.labelled_as_page:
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
        bar = tqdm(desc=self.name, total=size, initial=have + len(start), unit="B", unit_scale=True, disable=None)
        with bar, open(self.partial, "r+b") as file:  # Not "ab", which would make it anew if it had been cleared away.
            file.seek(have)
            file.write(start)
            # read1 returns what has arrived, so a stall or a kill loses none of it.
            while block := response.raw.read1(1 << 20, decode_content=False):
                file.write(block)
                file.flush()
                bar.update(len(block))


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
    length = headers.get("Content-Length", "")
    size = int(length) if length.isdecimal() and "Transfer-Encoding" not in headers else None
    codings = codings_in(headers.get("Content-Encoding", ""))
    return _Version(1, validator, size, codings == ("gzip",), codings, http_date(headers.get("Date")) or 0)


def _range(response: requests.Response) -> tuple[int | None, int | None]:
    """The first byte and the file's whole size, where Content-Range gives them."""
    match = re.fullmatch(r"bytes (?:(\d+)-\d+|\*)/(?:(\d+)|\*)", response.headers.get("Content-Range", ""))
    first, size = (None if text is None else int(text) for text in (match.groups() if match else (None, None)))
    return first, size


def _continues(response: requests.Response, known: _Version, have: int) -> bool:
    """Whether a 206 or 416 fits our part. Some servers ignore If-Range, so this checks for itself."""
    first, size = _range(response)
    now = _version(response)
    if (known.size and size and size != known.size) or now.validator not in (None, known.validator):
        return False
    return size == have if response.status_code == 416 else first == have and now.codings == known.codings
