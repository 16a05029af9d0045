"""A downloaded file: which copy is trusted, which source is asked, and what the user hears when none works."""

import glob
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, urlsplit
from urllib.request import url2pathname

from corpuspipes._errors import ArchiveError, CacheError, CorruptDownload, DownloadError
from corpuspipes._hashing import digest
from corpuspipes._storage.archives import MAX_EXPANSION, Decompress, is_gzipped_twice, suffix
from corpuspipes._storage.atomic import ReadOnly, beside, locked, log, publish, without_waiting, writing
from corpuspipes._storage.compression import COMPRESSIONS
from corpuspipes._storage.files import File, OnDisk
from corpuspipes._storage.http import Refused, Transfer
from corpuspipes._storage.receipts import Receipt, checksum, is_truncated, valid_receipt
from corpuspipes._storage.sources import Source, compare


class _WrongBytes(Refused):
    """Something arrived, and it is not the file."""


@dataclass(frozen=True)
class Download(File):
    """Lies at `folder/name`. Its origin is the published hash that it matched, or else its own checksum."""

    source: Source
    verify: bool
    timeout: float
    retries: int

    def key(self) -> object:
        return ("download", self.name)

    def path(self) -> Path:
        return self.folder / self.name

    def fetch(self) -> OnDisk:
        receipt = self.receipt() or self._obtain()
        return OnDisk(self.path(), receipt.stamp, receipt.origin, receipt.crc, self.fetch)

    def receipt(self) -> Receipt | None:
        """The receipt of the cached copy, if this run may trust it."""
        receipt = valid_receipt(self._place(), self.path())
        return receipt if receipt and self._trusts(receipt.origin) else None

    def vouches_for(self, origin: str) -> bool:
        if not self._trusts(origin):
            return False
        return self._must_match() or not self.path().exists() or super().vouches_for(origin)

    def discard(self) -> None:
        with suppress(CacheError), without_waiting(), locked(self._place()):
            receipt = valid_receipt(self._place(), self.path())
            if receipt and receipt.ours:
                self.path().unlink()

    def inspect(self) -> Receipt:
        """Hash the file that is in place, whatever its receipt says."""
        try:
            origin = self._origin(self.path(), self.source.hashes)
        except _WrongBytes as error:
            raise CorruptDownload(
                f"{self.path()} {error}. It was left as it is. Move it away to download it again, "
                "or pass verify=False to accept a copy with another hash."
            ) from None
        return Receipt.issue(self.path(), origin, ours=False)

    def _place(self) -> Path:
        return beside(self.own_path(), ".json")

    def _must_match(self) -> bool:
        return self.verify and bool(self.source.hashes)

    def _trusts(self, origin: str) -> bool:
        if self._must_match() or not origin.startswith("unverified:"):
            return origin in self.source.hashes
        _, _, urls = origin.partition(" from ")
        return urls in ("", digest(self.source.urls))

    def _obtain(self) -> Receipt:
        try:
            with locked(self._place()):
                return self.receipt() or self._adopt() or self._download()
        except ReadOnly:
            if not self.path().exists() or is_truncated(self._place(), self.path()):
                raise
            return self.inspect()

    def _adopt(self) -> Receipt | None:
        """Accept a copy that is in place already, such as torchtext's."""
        if not self.path().exists() or is_truncated(self._place(), self.path()):
            return None
        earlier = valid_receipt(self._place(), self.path())
        if earlier and earlier.ours and not compare(self.path(), self.source.hashes)[0]:
            return None  # We fetched it under verify=False, or for another hash or URL.
        receipt = self.inspect()
        receipt.save(self._place())
        return receipt

    def _download(self) -> Receipt:
        failures: list[tuple[str, Refused]] = []
        for url, hashes in self._candidates():
            partial = beside(self.own_path(), f".{digest(url)}.part")
            try:
                return self._publish(partial, self._complete(url, hashes, partial))
            except Refused as error:
                failures.append((url, error))
        corrupt = any(isinstance(error, _WrongBytes) for _, error in failures)
        causes = [f"  {_without_password(url)}: {error}" for url, error in failures]
        if _offline() and not failures:
            causes = ["  CORPUSPIPES_OFFLINE is set"]
        advice = f"Nothing was cached. {self.source.note or 'Try again later.'} A copy fetched by hand goes at"
        message = "\n".join([f"Could not get {self.name}:", *causes, f"{advice} {self.path()}"])
        raise (CorruptDownload if corrupt else DownloadError)(message)

    def _complete(self, url: str, hashes: tuple[str, ...], partial: Path) -> Receipt:
        receipt = valid_receipt(self._place(), partial)
        if receipt and self._trusts(receipt.origin):  # A run was killed just before its rename.
            return receipt
        origin = self._bring(url, hashes, partial)
        # With no hash, only its URLs tell a file from another of the same name.
        return Receipt.issue(partial, origin if hashes else f"{origin} from {digest(self.source.urls)}")

    def _publish(self, partial: Path, receipt: Receipt) -> Receipt:
        """The rename comes last, so that a crash leaves no litter and never makes our file look like a user's."""
        if is_truncated(self._place(), self.path()):
            aside = self.path().replace(beside(self.path(), ".truncated"))  # A user may have cut it on purpose.
            log.warning("corpuspipes: %s was cut short and is downloaded again. It is kept as %s", self.name, aside)
        receipt.save(self._place())
        for leftover in set(partial.parent.glob(glob.escape(self.own_path().name) + ".*.part*")) - {partial}:
            leftover.unlink()
        publish(partial, self.path())
        return receipt

    def _candidates(self) -> list[tuple[str, tuple[str, ...]]]:
        """Each place to ask, with the hashes that its copy may have."""
        if _offline():
            return []
        mirror = os.environ.get("CORPUSPIPES_MIRROR")
        if not mirror:
            return [(url, (own,) if own else self.source.hashes) for url, own in self.source.urls]
        tail = f"{self.folder.name}/{self.name}"
        return [(f"{mirror.rstrip('/')}/{quote(tail) if '://' in mirror else tail}", self.source.hashes)]

    def _bring(self, url: str, hashes: tuple[str, ...], partial: Path) -> str:
        """Fill `partial` from a URL or path, and return its origin."""
        checkable = self._must_match() or suffix(self.name) in COMPRESSIONS
        transfer = Transfer(url, partial, self.name, checkable, self.timeout, self.retries)
        restarted = False
        while True:
            if urlsplit(url).scheme in ("http", "https"):
                transfer.run()
            else:
                _copy(url, partial)
            try:
                if transfer.gzipped:
                    self._undo_content_encoding(transfer)
                return self._origin(partial, hashes)
            except _WrongBytes:
                transfer.forget()
                # Parts may be of two versions of the file, so a resumed transfer may start once more.
                if restarted or not transfer.resumed:
                    raise
                restarted = True

    def _undo_content_encoding(self, transfer: Transfer) -> None:
        """Servers declare gzip both when they compress in transit and when the file itself is a .gz."""
        packed = beside(transfer.partial, ".gz")
        try:
            os.replace(transfer.partial, packed)
            if suffix(self.name) in (".gz", ".tgz") and not is_gzipped_twice(packed):
                os.replace(packed, transfer.partial)
                return
            with writing(transfer.partial) as output:
                Decompress(MAX_EXPANSION)([packed], output)
        except ArchiveError as error:
            raise _WrongBytes(f"was sent as gzip and does not unpack ({error.__cause__ or error})") from error
        finally:
            packed.unlink(missing_ok=True)

    def _origin(self, path: Path, hashes: tuple[str, ...]) -> str:
        matched, difference = compare(path, hashes)
        if matched:
            return matched
        size = path.stat().st_size
        with open(path, "rb") as file:
            start = file.read(512).removeprefix(b"\xef\xbb\xbf").lstrip().lower()
        if start.startswith((b"<!doctype html", b"<html")):
            raise _WrongBytes("is an HTML page, not the file")
        if self._must_match():
            raise _WrongBytes(f"{difference} ({size:,} bytes)")
        if size == 0:
            raise _WrongBytes("is empty")
        return f"unverified:{size}:{checksum(path)}"


def _offline() -> bool:
    return os.environ.get("CORPUSPIPES_OFFLINE", "").lower() not in ("", "0", "false", "no")


def _without_password(url: str) -> str:
    password = urlsplit(url).password
    return url.replace(f":{password}@", ":***@") if password else url


def _copy(place: str, partial: Path) -> None:
    path = Path(url2pathname(urlsplit(place).path) if place.startswith("file:") else place).expanduser()
    if not os.access(path, os.R_OK) or not path.is_file():
        raise Refused("no such readable file")
    shutil.copyfile(path, partial)
