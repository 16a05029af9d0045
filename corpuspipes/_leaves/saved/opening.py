"""Opens a part on a disk where it lies, and fetches a remote one batch by batch."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import msgspec
import pyarrow as pa
from isal.isal_zlib import crc32

from corpuspipes._bytes.handles import pooled
from corpuspipes._bytes.ranges import Ranges
from corpuspipes._bytes.remote import RemoteBytes
from corpuspipes._errors import CorpusError, FileChanged
from corpuspipes._leaves.arrow_files import Mapped
from corpuspipes._leaves.saved.columns import Shape
from corpuspipes._leaves.saved.manifest import Part
from corpuspipes._leaves.saved.sites import Bucket, Disk, Site
from corpuspipes._storage.files import File, OnDisk
from corpuspipes._storage.filtered import filtered
from corpuspipes._storage.remote import RemoteFile
from corpuspipes._storage.stores import NotThere

SHAPE = b"corpuspipes.shape"


class Opened(Mapped):
    """An Arrow file of ours. Its arrays lie in the map."""

    def __init__(self, on_disk: OnDisk) -> None:
        super().__init__(on_disk)
        reader = pa.ipc.open_file(self.whole)
        self.shape = msgspec.json.decode(reader.schema.metadata[SHAPE], type=Shape)
        self.batches = [reader.get_batch(number) for number in range(reader.num_record_batches)]
        self.records = [batch.column(0) for batch in self.batches]
        self.fields: dict[tuple[int, str], Any] = {}  # Here, so that nothing outlives it with a view of its map.


class Opener:
    """Of a whole part."""

    def __init__(self, site: Any, part: Part) -> None:
        self.site, self.part = site, part

    @cached_property
    def file(self) -> Opened:
        try:
            return Opened(_fetched(self.site, self.part))
        except FileNotFoundError:  # An overwrite has just deleted it.
            raise _gone(self.site, self.part) from None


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
                    return Opened(on_disk)
        except (NotThere, _Differs):
            raise _gone(self.site, self.part) from None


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
            yield from self._checked(source)
            return
        try:
            batch = pa.ipc.open_file(Ranges(RemoteBytes(source))).get_batch(self.number)
            batch.validate(full=True)
        except (pa.ArrowException, OSError, ValueError) as error:
            raise error if isinstance(error, CorpusError) or getattr(error, "errno", None) else _Differs from None
        if crc32(batch.select([0]).serialize()) != self.part.batches[self.number].crc:
            for _ in self._checked(source):  # Another version of Arrow may only have laid it out differently.
                pass
        with pa.ipc.new_file(output := pa.BufferOutputStream(), batch.schema) as writer:
            writer.write_batch(batch)
        yield output.getvalue()

    def _checked(self, source: File) -> Iterator[bytes]:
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
