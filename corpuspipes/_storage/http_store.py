"""A file behind HTTP, read by ranges (RFC 9110, sections 13 and 14)."""

import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import requests
from isal.isal_zlib import crc32

from corpuspipes._errors import changed
from corpuspipes._hashing import digest
from corpuspipes._storage import signatures
from corpuspipes._storage.http import Client, extent, is_labelled_as_page
from corpuspipes._storage.retry import NOT_THE_FILE, Again, Refused
from corpuspipes._storage.stores import NoRanges, Remote, Version, sample_tag, shown

OPTIONS = ("headers", "timeout", "retries")

_FIRST_CHUNK, _CHUNK = 1 << 16, 1 << 20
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
        for _ in self._persist(self._probe, _Transfer(0, None)):
            pass
        assert self.seen
        return self.seen

    def chunks(self, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
        return self._persist(self._continue, _Transfer(start, stop))

    def _persist(
        self, attempt: Callable[[Client, "_Transfer"], Iterator[bytes]], transfer: "_Transfer"
    ) -> Iterator[bytes]:
        self._require_network()
        client = Client(self.url, **self.options)
        try:
            yield from client.persist(partial(attempt, client, transfer), lambda: transfer.position)
            return
        except Refused as error:
            cause, status = str(error), error.status
            advice = "Try again later." if isinstance(error, Again) else "Check the URL and storage_options=."
        if status == 412 or (status in (404, 410) and self.seen):
            raise changed(self)
        raise self._failed(cause, self._advice(status) or advice, status in (404, 410))

    def _get(self, client: Client, headers: Mapping[str, str]) -> requests.Response:
        return client.get(headers)

    def _tag(self, response: requests.Response) -> str:
        return response.headers.get("ETag") or response.headers.get("Last-Modified") or ""

    def _advice(self, status: int | None) -> str | None:
        return _ADVICE.get(status or 0)

    def _probe(self, client: Client, transfer: "_Transfer") -> Iterator[bytes]:
        with self._get(client, {"Range": "bytes=0-0"}) as response:
            if response.status_code == 416:
                pass  # It is empty, and a plain request tells its version.
            elif self._tag(response) and self._coding(response) is None and extent(response)[1] is not None:
                if response.status_code == 206:
                    response.raw.read(2)  # So that the connection is used again.
                self._hold(Version(extent(response)[1], self._tag(response), response.status_code == 206))
                return
        yield next(self._continue(client, transfer), b"")
        assert self.seen
        self.seen = self.seen._replace(ranged=False)

    def _continue(self, client: Client, transfer: "_Transfer") -> Iterator[bytes]:
        whole, headers = transfer.stop is None, {}
        if not whole or (transfer.position and self.version().ranged):
            headers["Range"] = f"bytes={transfer.position}-{'' if transfer.stop is None else transfer.stop - 1}"
        if self.seen and self.seen.tag.startswith('"'):  # Only a strong ETag may be matched.
            headers["If-Match"] = self.seen.tag
        with self._get(client, headers) as response:
            if response.status_code == 416:
                if (size := extent(response)[1]) is None:
                    deque(self._probe(client, _Transfer(0, None)) if headers.get("Range") else (), 0)
                elif size != self.version().size:
                    raise changed(self)
                raise Again("HTTP 416 for a range that lies inside the file", 416)
            (offset, size), coded = extent(response), self._coding(response) is not None
            if response.status_code == 206 and (offset != transfer.position or coded):
                raise Again("the server sent another range than was asked for")
            if response.status_code != 206 and not whole:
                raise NoRanges
            # Before any byte is given, since not every server heeds If-Match.
            chunk = response.raw.read(_FIRST_CHUNK, decode_content=coded)
            tag, size = self._tag(response), None if coded else size
            if self.seen:  # A reply may leave out what an earlier one told.
                tag = tag or self.seen.tag * (response.status_code == 206)
                size = self.seen.size if size is None else size
            ranged = bool(tag) and size is not None
            version = self._hold(Version(size, tag or sample_tag(chunk), ranged))
            if offset == 0:
                self._refuse_page(response, chunk)
            yield from self._body(response, chunk, offset or 0, coded, transfer)
        if transfer.position < (transfer.stop or version.size or 0):
            raise Again(f"the transfer broke off after {transfer.position:,} bytes")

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
                    raise changed(self)
            new = chunk[repeated : None if transfer.stop is None else transfer.stop - offset]
            offset += len(chunk)
            if new:
                transfer.position, transfer.crc = transfer.position + len(new), crc32(new, transfer.crc)
                yield new
            if transfer.stop is not None and offset > transfer.stop:
                return
            chunk = response.raw.read(_CHUNK, decode_content=coded)
        if offset < transfer.position:
            raise Again("the reply was shorter than the one before")

    def _coding(self, response: requests.Response) -> str | None:
        """The coding to undo. Servers declare gzip also when the file itself is a .gz."""
        coding = response.headers.get("Content-Encoding", "").lower().strip()
        if coding in ("", "identity") or (coding.endswith("gzip") and shown(self.url).lower().endswith(".gz")):
            return None
        if coding not in ("gzip", "x-gzip", "deflate"):
            raise self._failed(f"it was sent in the coding {coding!r}", "Download it with another tool.")
        return coding

    def _refuse_page(self, response: requests.Response, head: bytes) -> None:
        is_page = is_labelled_as_page(response) and signatures.is_html(head)
        if is_page and not shown(self.url).lower().endswith((".html", ".htm")):
            raise self._failed(NOT_THE_FILE, "Give the raw file's URL, and any token.")


class _Transfer:
    """How far a read has come, over however many requests."""

    def __init__(self, position: int, stop: int | None) -> None:
        self.position, self.stop, self.crc = position, stop, 0
