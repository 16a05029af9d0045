"""A downloaded file: which copy is trusted, which source is asked, and what the user hears when none works."""

import errno
import json
import os
import re
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self
from urllib.parse import quote, urlsplit
from urllib.request import url2pathname

from corpuspipes._errors import ArchiveError, CacheError, CorruptDownload, DownloadError
from corpuspipes._hashing import digest
from corpuspipes._storage import partials, signatures
from corpuspipes._storage.archives import suffix
from corpuspipes._storage.atomic import ReadOnly, beside, locked, log, publish, without_waiting
from corpuspipes._storage.codings import CODINGS, decode
from corpuspipes._storage.compression import COMPRESSIONS
from corpuspipes._storage.files import File, OnDisk
from corpuspipes._storage.receipts import Receipt, checksum, is_truncated, stored_receipt, valid_receipt
from corpuspipes._storage.retry import NOT_THE_FILE, Refused, offline
from corpuspipes._storage.sources import Source, compare

if TYPE_CHECKING:
    from corpuspipes._storage.http_download import Transfer


class _WrongBytes(Refused):
    """Something arrived, and it is not the file."""


class _WrongHash(_WrongBytes):
    """It may be another edition of the file."""


@dataclass(frozen=True)
class Download(File):
    """Lies at `folder/name`. Its origin is the published hash that it matched, or else its own checksum."""

    source: Source
    verify: bool
    timeout: float
    retries: int
    bare: bool = False  # Its name is only the end of a URL, and not one that the user chose.

    def kept_in(self, folder: Path) -> Self:
        """This download in `folder` or, if it is bare and its name is taken there, in a folder of its own inside."""
        here = replace(self, folder=folder)
        return here if not self.bare or here._claim_name() else replace(self, folder=folder / digest(self.source.urls))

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
        """Delete our copy, unless it has its published hash: then the fault is not the download's."""
        with suppress(CacheError, FileNotFoundError), without_waiting(), locked(self._place()):
            receipt = valid_receipt(self._place(), self.path())
            if receipt and receipt.ours and not compare(self.path(), self.source.hashes)[0]:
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

    def _claim_name(self) -> bool:
        """The first URL to ask has the name for good. Creating a file decides that, even where locks do not work."""
        ours, receipt = digest(self.source.urls), stored_receipt(self._place())
        if receipt and (receipt.ours or not self._trusts(receipt.origin)):
            return receipt.origin.endswith(f" from {ours}")
        place, claim = beside(self.own_path(), ".owner"), json.dumps({"version": 1, "urls": ours})
        with suppress(OSError):  # It is taken, or the folder is read-only.
            place.parent.mkdir(parents=True, exist_ok=True)
            with open(place, "x") as file:
                file.write(claim)
        for _ in range(50):
            if not place.exists() or (text := place.read_text("latin-1")) == claim:
                return True
            if text:
                break
            time.sleep(0.02)  # It is just being written.
        return False

    def _obtain(self, attempts: int = 3) -> Receipt:
        try:
            with locked(self._place()):
                return self.receipt() or self._adopt() or self._download()
        except ReadOnly:
            if not self.path().exists() or is_truncated(self._place(), self.path()):
                raise
            return self.inspect()
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ESTALE) or attempts == 1:
                raise
            return self._obtain(attempts - 1)  # A writer that no lock kept out has cleared our partial file away.

    def _adopt(self) -> Receipt | None:
        """Accept a copy that is in place already, such as torchtext's."""
        if not self.path().exists() or is_truncated(self._place(), self.path()):
            return None
        earlier = valid_receipt(self._place(), self.path())
        if earlier and self._trusts(earlier.origin):  # Another writer has just finished.
            return earlier
        if earlier and earlier.ours and not compare(self.path(), self.source.hashes)[0]:
            return None  # We fetched it under verify=False, or for another hash or URL.
        receipt = self.inspect()
        receipt.save(self._place(), self.path())
        return receipt

    def _download(self) -> Receipt:
        failures: list[tuple[str, Refused]] = []
        for url, hashes in self._candidates():
            try:
                with partials.own_partial(beside(self.own_path(), f".{digest(url)}"), self._checkable()) as partial:
                    return self._publish(partial, self._complete(url, hashes, partial))
            except Refused as error:
                failures.append((url, error))
        corrupt = any(isinstance(error, _WrongBytes) for _, error in failures)
        causes = [f"  {_without_secrets(url)}: {_without_secrets(str(error))}" for url, error in failures]
        if offline() and not failures:
            causes = ["  CORPUSPIPES_OFFLINE is set"]
        advice = [f"Nothing was cached. {self.source.note or 'If the cause may pass, try again later.'}"]
        if any(isinstance(error, _WrongHash) for _, error in failures):
            advice.append("To accept a copy with another hash, pass verify=False.")
        advice.append(f"CORPUSPIPES_MIRROR can name a folder or URL that holds {self._on_mirror()}.")
        advice.append(f"A copy fetched by hand goes at {self.path()}")
        message = "\n".join([f"Could not get {self.name}:", *causes, " ".join(advice)])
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
        receipt.save(self._place(), self.path())
        partials.clear(self.own_path(), but=partial, living=False)
        partials.note_of(partial).unlink(missing_ok=True)
        publish(partial, self.path())
        partials.clear(self.own_path(), but=partial, living=True)
        return receipt

    def _candidates(self) -> list[tuple[str, tuple[str, ...]]]:
        """Each place to ask, with the hashes that its copy may have."""
        if offline():
            return []
        mirror = os.environ.get("CORPUSPIPES_MIRROR")
        if not mirror:
            return [(url, (own,) if own else self.source.hashes) for url, own in self.source.urls]
        tail = self._on_mirror()
        return [(f"{mirror.rstrip('/')}/{quote(tail) if '://' in mirror else tail}", self.source.hashes)]

    def _on_mirror(self) -> str:
        return f"{self.folder.name}/{self.name}"

    def _checkable(self) -> bool:
        return self._must_match() or suffix(self.name) in COMPRESSIONS

    def _bring(self, url: str, hashes: tuple[str, ...], partial: Path) -> str:
        """Fill `partial` from a URL or path, and return its origin."""
        from corpuspipes._storage.http import Client
        from corpuspipes._storage.http_download import Transfer

        client = Client(url, None, self.timeout, self.retries)
        transfer = Transfer(client, partial, self.name, bool(hashes), self._checkable())
        restarted = False
        while True:
            if urlsplit(url).scheme in ("http", "https"):
                transfer.run()
            else:
                _copy(url, partial)
            try:
                return self._judge(transfer, hashes)
            except Refused:
                partials.forget(partial)
                # Parts may be of two versions of the file, so a resumed transfer may start once more.
                if restarted or not transfer.resumed:
                    raise
                restarted = True

    def _judge(self, transfer: "Transfer", hashes: tuple[str, ...]) -> str:
        """The origin of what arrived. A hash that matches outweighs whatever the server said of it."""
        partial = transfer.partial
        if transfer.codings and (matched := compare(partial, hashes)[0]):
            return matched
        for coding in reversed(transfer.codings):
            if coding not in CODINGS:
                raise Refused(f"was sent with Content-Encoding: {coding}, which was not asked for and is not decoded")
            partials.note_of(partial).unlink(missing_ok=True)  # Decoded bytes are not the start of what is sent.
            try:
                decode(partial, coding, self.name)
            except ArchiveError as error:
                raise _WrongBytes(f"was sent as {coding} and does not unpack ({error.__cause__ or error})") from error
        if transfer.labelled_as_page and not compare(partial, hashes)[0]:
            raise Refused(NOT_THE_FILE)
        return self._origin(partial, hashes)

    def _origin(self, path: Path, hashes: tuple[str, ...]) -> str:
        matched, difference = compare(path, hashes)
        if matched:
            return matched
        size = path.stat().st_size
        with open(path, "rb") as file:
            if signatures.is_html(file.read(signatures.HEAD_BYTES)):
                raise _WrongBytes("is an HTML page, not the file")
        if self._must_match():
            raise (_WrongHash if size else _WrongBytes)(f"{difference} ({size:,} bytes)")
        if size == 0:
            raise _WrongBytes("is empty")
        return f"unverified:{size}:{checksum(path)}"


def _without_secrets(text: str) -> str:
    """Hides URLs' passwords, a token in the place of a user, and queries. Only `id=` tells Google Drive's apart."""
    text = re.sub(r"(?<=//)([^/\s:@]*:)?[^/\s]*@", r"\1***@", text)
    return re.sub(r"([?&](?!id=|export=)[^=&\s]+=)[^&\s]*", r"\1***", text)


def _copy(place: str, partial: Path) -> None:
    path = Path(url2pathname(urlsplit(place).path) if place.startswith("file:") else place).expanduser()
    if not os.access(path, os.R_OK) or not path.is_file():
        raise Refused("no such readable file")
    shutil.copyfile(path, partial)
