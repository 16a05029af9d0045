"""Finds a record's bytes through the checkpoints, and builds those when they are absent, stale or damaged."""

import io
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from corpuspipes._bytes.handles import pooled
from corpuspipes._bytes.local import LocalBytes
from corpuspipes._bytes.sliced import SlicedBytes
from corpuspipes._errors import CacheError, FileChanged, changed
from corpuspipes._formats.base import Fault
from corpuspipes._index.base import Array
from corpuspipes._leaves.text import checkpoints, lengths
from corpuspipes._leaves.text.checkpoints import Checkpoints
from corpuspipes._leaves.text.lengths import Lengths
from corpuspipes._leaves.text.opened import Text
from corpuspipes._leaves.text.shortcut import Shortcut, shared
from corpuspipes._storage.atomic import ReadOnly, beside, locked, writing
from corpuspipes._storage.progress import shown
from corpuspipes._storage.recognition import FileVersion
from corpuspipes._storage.scratch import scratch

_WORTH_STORING = 60_000  # Bytes of an archive's member. A smaller one is scanned as fast as its index is opened.
_ATTEMPTS = 5  # Where locks do not work, the checkpoints may be pruned before they are opened.


class Locator:
    def __init__(self, text: Text[Any]) -> None:
        self._text, self._spacing = text, text.reading.spacing
        options = text.key()
        self._path = beside(text.file.own_path(options, *text.bytes.kind), ".checkpoints")
        self._header = checkpoints.header({"options": options, **text.bytes.version})
        self._built = False
        self._lengths: Lengths | None = None
        stored = self._confirmed(text.file.users_version())
        self.count, self.crc = stored.count, stored.crc

    def span(self, position: int) -> tuple[int, int]:
        return self._stored.span(position) or self._long_span(position) or self._span_by_scanning(position)

    def spans(self, positions: Array) -> tuple[Array, Array]:
        starts, ends, sound = self._stored.spans(positions)
        scanned: dict[int, Array] = {}
        for i in np.flatnonzero(~sound).tolist():
            if span := self._long_span(int(positions[i])):
                starts[i], ends[i] = span
                continue
            group, place = divmod(int(positions[i]), self._spacing)
            if group not in scanned:
                scanned[group] = self._bounds(group)
            starts[i], ends[i] = scanned[group][place : place + 2]
        return starts, ends

    def shortcut(self) -> Shortcut | None:
        source = self._text.bytes
        if not isinstance(source, LocalBytes):
            return None
        checkpoints = str(self._path), self._header, self._spacing
        return Shortcut(str(source.path), source.mark(), shared(self._text.format), *checkpoints)

    def _confirmed(self, version: FileVersion | None) -> Checkpoints:
        """The checkpoints hold the text's checksum, by which a user's file is known again at no further cost."""
        stored, first = self._stored, self._text.first
        if version:
            if not self._built and not version.confirms(first, stored.crc):
                stored = vars(self)["_stored"] = self._load_or_build(trust_stored=False)
            version.remember(first, stored.crc)
        return stored

    @pooled
    def _stored(self) -> Checkpoints:
        return self._load_or_build(trust_stored=True)

    def _load_or_build(self, trust_stored: bool) -> Checkpoints:
        if isinstance(self._text.bytes, SlicedBytes) and self._text.bytes.size < _WORTH_STORING:
            self._write(output := io.BytesIO())
            made = Checkpoints.over(output.getvalue(), self._header, self._spacing)
            assert made
            return made
        try:
            return self._at(self._path, trust_stored)
        except ReadOnly:
            warnings.warn(f"{self._path.parent} is read-only, so checkpoints last for this run only.", stacklevel=2)
            folder = scratch.folder()
            scratch.claim()
            return self._at(folder / self._path.name, trust_stored)

    def _at(self, path: Path, trust_stored: bool) -> Checkpoints:
        text, header, spacing = self._text, self._header, self._spacing
        if trust_stored and (stored := Checkpoints.load(path, header, spacing)):
            return stored
        for _ in range(_ATTEMPTS):
            with locked(path):
                if trust_stored and (stored := Checkpoints.load(path, header, spacing)):
                    return stored
                with writing(path, text.file.users_paths()) as output:
                    long = self._write(output)
                    written = output.tell()
                self._built = True
                if stored := Checkpoints.load(path, header, spacing):
                    text.file.make_room(path, written)
                    self._lengths = long
                    if long:
                        self._store(long, path, stored)
                    return stored
        raise FileChanged(f"{path} changed as it was written. Stop whatever else writes there, and run again.")

    def _write(self, output: BinaryIO) -> Lengths:
        text = self._text
        with text.locating_faults():
            starts = text.between(text.first, size := text.bytes.size).starts(text.first, size)
            starts = shown(starts, f"Indexing {text.file.name}", size - text.first, lambda block: len(block[0]))
            return checkpoints.write(output, self._header, self._spacing, starts, size)

    def _long_span(self, position: int) -> tuple[int, int] | None:
        stored = self._stored
        if self._lengths is None:
            if not stored.has_long(position // self._spacing):
                return None
            self._lengths = self._load_or_find_lengths(stored)
        return self._stored.long_span(position, self._lengths)

    def _load_or_find_lengths(self, stored: Checkpoints) -> Lengths:
        """Where they cannot be stored, a scan of just the group that is read costs less."""
        path, head = self._lengths_file(self._path, stored)
        if (long := Lengths.load(path, head)) is None:
            with suppress(CacheError), locked(path):
                if (long := Lengths.load(path, head)) is None:
                    found = (
                        lengths.among(group * self._spacing, self._bounds(group)) for group in stored.long_groups()
                    )
                    long = Lengths([part for parts in found for part in parts])
                    self._store(long, self._path, stored)
        return long or Lengths()

    def _lengths_file(self, path: Path, stored: Checkpoints) -> tuple[Path, bytes]:
        subject = {"options": self._text.key(), "size": self._text.bytes.size, "count": stored.count, "crc": stored.crc}
        return path.with_suffix(".lengths"), lengths.header(subject)

    def _store(self, long: Lengths, beside_path: Path, stored: Checkpoints) -> None:
        path, head = self._lengths_file(beside_path, stored)
        with suppress(OSError):  # They only save time.
            with writing(path, self._text.file.users_paths()) as output:
                size = output.write(long.encode(head))
            self._text.file.make_room(path, size)

    def _span_by_scanning(self, position: int) -> tuple[int, int]:
        group, place = divmod(position, self._spacing)
        start, end = self._bounds(group)[place : place + 2].tolist()
        return start, end

    def _bounds(self, group: int) -> Array:
        """Scan a group that does not add up. If the text contradicts it, build the checkpoints anew."""
        bounds = self._scan(group)
        if bounds is None:
            vars(self)["_stored"] = self._load_or_build(trust_stored=False)
            bounds = self._scan(group)
        if bounds is None:
            raise changed(self._text.file.label())
        return bounds

    def _scan(self, group: int) -> Array | None:
        stored = self._stored
        start, stop = stored.extent(group)
        if not (start < stop and self._could_be_boundary(start) and self._could_be_boundary(stop)):
            return None
        found: list[int] = []
        try:
            for _, starts in self._text.between(start, stop).starts(start, stop):
                found += starts.tolist()
                if len(found) > self._spacing:
                    return None
        except Fault:
            return None
        bounds = np.array([*found, stop], np.int64)
        return bounds if stored.agrees(group, bounds) else None

    def _could_be_boundary(self, offset: int) -> bool:
        first, file = self._text.first, self._text.bytes
        if not first < offset < file.size:
            return offset in (first, file.size)
        return self._text.format.could_part(file.read(offset - 1, offset + 1))
