"""Opens a part on a disk where it lies, and fetches a remote one batch by batch."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from isal.isal_zlib import crc32

from corpuspipes._bytes.handles import pooled
from corpuspipes._bytes.ranges import Ranges
from corpuspipes._bytes.remote import RemoteBytes
from corpuspipes._errors import CorpusError, FileChanged
from corpuspipes._leaves.arrow_files import Mapped
from corpuspipes._leaves.saved.checking import Checked, is_intact, records_crc, schema_crc
from corpuspipes._leaves.saved.columns import Shape, count_tokens
from corpuspipes._leaves.saved.manifest import MANIFEST, Batch, Part
from corpuspipes._leaves.saved.sites import Bucket, Disk, Site
from corpuspipes._storage.files import File, OnDisk
from corpuspipes._storage.filtered import filtered
from corpuspipes._storage.receipts import Stamp
from corpuspipes._storage.remote import RemoteFile
from corpuspipes._storage.stores import NotThere

SHAPE = b"corpuspipes.shape"


class Opened(Mapped):
    """An Arrow file of ours. Its arrays lie in the map. `check` hears of each batch before its first use."""

    def __init__(self, on_disk: OnDisk, check: Callable[[int, Any], None]) -> None:
        super().__init__(on_disk)
        self.reader = reader = pa.ipc.open_file(self.whole)
        self.shape = msgspec.json.decode(reader.schema.metadata[SHAPE], type=Shape)
        self._check, self._records = check, dict[int, Any]()
        self._all = np.frombuffer(self.whole, np.uint8)
        self.fields: dict[tuple[int, str], Any] = {}  # Here, so that nothing outlives it with a view of its map.

    def records(self, number: int) -> Any:
        if number not in self._records:
            self._records[number] = self.checked(number)
        return self._records[number]

    def checked(self, number: int) -> Any:
        self.check()
        self._check(number, self.reader)
        return self.reader.get_batch(number).column(0)

    def place_of(self, buffer: Any) -> int:
        return int(buffer.address - self.whole.address)

    def view(self, buffer: Any, dtype: np.dtype[Any], count: int) -> Any:
        """It holds none of Arrow's objects, which would take hundreds of megabytes for a trillion tokens."""
        return self._all[self.place_of(buffer) :][: count * dtype.itemsize].view(dtype)


class Opener:
    """Of a whole part. One that has no receipt is checked no further than it is read."""

    def __init__(self, site: Any, part: Part) -> None:
        self.site, self.part = site, part
        self.types = {name: np.dtype(kind) if kind else None for name, kind in part.types().items()}
        self._checked: Checked | None = None  # Until all of it has been.

    @cached_property
    def file(self) -> Opened:
        try:
            if len(self.part.batches) > 1 and not self.site.knows(self.part) and (opened := self._unchecked()):
                return opened
            return Opened(_fetched(self.site, self.part), self._check)
        except FileNotFoundError:  # An overwrite has just deleted it.
            raise _gone(self.site, self.part) from None

    def origins(self, number: int) -> Any:
        """Only the checksum of the whole part covers them."""
        file = self.file
        self._check_whole()
        file.check()
        return file.reader.get_batch(number).column(1)

    def check_every_byte(self) -> None:
        if self.site.receipt_of(self.part, thorough=True) is None:
            raise _gone(self.site, self.part)

    def _unchecked(self) -> Opened | None:
        path = self.site.local / self.part.file
        on_disk = OnDisk(path, Stamp.of(path), "saved", self.part.crc, partial(_fetched, self.site, self.part))
        with suppress(pa.ArrowException, OSError, ValueError, LookupError, TypeError):  # The whole check will tell.
            opened = Opened(on_disk, self._check)
            if (on_disk.stamp.size, schema_crc(opened.reader.schema)) == (self.part.size, self.part.schema):
                self._checked = Checked(self.site.caching.folder, path, opened.bytes.mark())
                return opened
        return None

    def _check(self, number: int, reader: Any) -> None:
        listed = self.part.batches[number]
        if self._checked is not None and number not in self._checked:
            self._checked.add(number) if is_intact(reader, number, listed.crc) else self._check_whole()
        self._require_as_listed(reader, number, listed)

    def _require_as_listed(self, reader: Any, number: int, listed: Batch) -> None:
        """Positions are worked out from the manifest alone."""
        records = reader.get_batch(number).column(0) if number < reader.num_record_batches else None
        found = records is not None and (len(records), count_tokens(records, self.file.shape))
        if not found or found[0] != listed.records or listed.tokens not in (None, found[1]):
            raise CorpusError(f"{self.site}/{MANIFEST} does not fit {self.part.file}. Copy it again, or save anew.")

    def _check_whole(self) -> None:
        if self._checked is not None:
            _fetched(self.site, self.part)
            self._checked = None


class _Fetcher(Opener):
    """Of one batch. It lets go of its copy in time, or an evicted one would keep its room on the disk."""

    def __init__(self, site: Bucket, part: Part, number: int) -> None:
        super().__init__(site, part)
        self._step = _OneBatch(part, number)

    @pooled
    def file(self) -> Opened:
        try:
            copy = filtered(self.site.file(self.part.file), self._step)
            while True:
                on_disk = copy.fetch()
                with suppress(FileNotFoundError):  # Another process has just evicted it.
                    return Opened(on_disk, self._check)
        except (NotThere, _Differs):
            raise _gone(self.site, self.part) from None

    def check_every_byte(self) -> None:
        try:
            deque(self._step.checked(self.site.file(self.part.file)), 0)
        except (NotThere, _Differs):
            raise _gone(self.site, self.part) from None

    def _check(self, number: int, reader: Any) -> None:
        self._require_as_listed(reader, number, self.part.batches[self._step.number])


def openers_of(site: Site, part: Part) -> list[tuple[Opener, int]]:
    """For each of its batches, what opens a file that has it, and its number there."""
    if isinstance(site, Bucket):
        return [(_Fetcher(site, part, number), 0) for number in range(len(part.batches))]
    opener = Opener(site, part)
    return [(opener, number) for number in range(len(part.batches))]


class _Differs(Exception):
    pass


@dataclass(frozen=True)
class _OneBatch:
    """A checked copy of it, as a file of its own."""

    part: Part
    number: int

    def key(self) -> object:
        return ("saved batch", self.number)

    def filter(self, source: File) -> Iterator[bytes]:
        assert isinstance(source, RemoteFile)
        if len(self.part.batches) == 1:
            yield from self.checked(source)
            return
        try:
            batch = pa.ipc.open_file(Ranges(RemoteBytes(source))).get_batch(self.number)
            batch.validate(full=True)
        except (pa.ArrowException, OSError, ValueError) as error:
            raise error if isinstance(error, CorpusError) or getattr(error, "errno", None) else _Differs from None
        if records_crc(batch) != self.part.batches[self.number].crc:
            for _ in self.checked(source):  # Another version of Arrow may only have laid it out differently.
                pass
        with pa.ipc.new_file(output := pa.BufferOutputStream(), batch.schema) as writer:
            writer.write_batch(batch)
        yield output.getvalue()

    def checked(self, source: File) -> Iterator[bytes]:
        size = crc = 0
        for chunk in source.chunks():
            size, crc = size + len(chunk), crc32(chunk, crc)
            yield chunk
        if (size, crc) != (self.part.size, self.part.crc):
            raise _Differs


def _fetched(site: Disk, part: Part) -> OnDisk:
    if (receipt := site.receipt_of(part)) is None:
        raise _gone(site, part)
    return OnDisk(site.local / part.file, receipt.stamp, receipt.origin, receipt.crc, partial(_fetched, site, part))


def _gone(site: Site, part: Part) -> FileChanged:
    return FileChanged(
        f"{site}/{part.file} is damaged or gone. If the folder was saved anew, load it again. Otherwise copy the "
        "part again, or delete it and save with overwrite=True."
    )
