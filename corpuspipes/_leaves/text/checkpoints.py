"""The checkpoint file. docs/formats.md gives its layout."""

import json
import mmap
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np
from isal.isal_zlib import crc32
from numpy.typing import NDArray

from corpuspipes._index.base import Array
from corpuspipes._leaves.text.lengths import LONG, Lengths, among

SPACING = 16
MAX_SPACING = 1024
_TRAILER = struct.Struct("<QQI")  # The end of the last record, the number of records, the text's CRC-32.
_SEAL = struct.Struct("<I")  # The trailer's CRC-32.


def header(description: object) -> bytes:
    """A stored file is current exactly when it starts with these bytes, so nothing in it needs parsing."""
    return b"corpuspipes checkpoints 1\n" + json.dumps(description, separators=(",", ":")).encode() + b"\n"


def _group(spacing: int) -> list[tuple[str, str, tuple[int, ...]]]:
    return [("base", "<i8", ()), ("lengths", "<u2", (spacing,))]


def write(output: BinaryIO, head: bytes, spacing: int, blocks: Iterable[tuple[memoryview, Array]], end: int) -> Lengths:
    """Store the records that start where `blocks` says, the last of which runs to `end`. Return the long ones."""
    output.write(head)
    pending, count, crc = np.empty(0, np.int64), 0, 0
    long: list[Array] = []
    for data, starts in blocks:
        count, crc = count + len(starts), crc32(data, crc)
        pending = np.concatenate((pending, starts))
        ready = max(len(pending) - 1, 0) // spacing * spacing  # A length needs the next record's start.
        output.write(_encode(pending[: ready + 1], spacing))
        long += among(count - len(pending), pending[: ready + 1])
        pending = pending[ready:]
    output.write(_encode(np.concatenate((pending, np.full(-len(pending) % spacing + 1, end))), spacing))
    trailer = _TRAILER.pack(end, count, crc)
    output.write(trailer + _SEAL.pack(crc32(trailer)))
    return Lengths(long + among(count - len(pending), np.append(pending, end)))


def _encode(bounds: Array, spacing: int) -> bytes:
    groups = np.empty(max(len(bounds) - 1, 0) // spacing, _group(spacing))
    groups["base"] = bounds[:-1:spacing]
    groups["lengths"] = np.minimum(bounds[1:] - bounds[:-1], LONG).reshape(-1, spacing)
    return groups.tobytes()


class Checkpoints:
    """A mapped checkpoint file.

    A group's offset and lengths must add up to the next group's offset. That checks each lookup with no checksum:
    a group that fails holds a long record or is damaged, and `long_span` or `agrees` tells which.
    """

    def __init__(self, view: mmap.mmap | bytes, start: int, spacing: int, count: int, crc: int) -> None:
        self.count, self.crc = count, crc
        self._view, self._start, self._spacing = view, start, spacing
        self._stride = np.dtype(_group(spacing)).itemsize
        self._unpack = struct.Struct(f"<q{spacing}Hq").unpack_from
        self._row = np.dtype([*_group(spacing), ("next", "<i8", ())])

    @classmethod
    def load(cls, path: Path | str, head: bytes, spacing: int) -> Self | None:
        """None if the file is absent, stale, of another version, cut short or damaged at either end."""
        try:
            with open(path, "rb") as file:
                view = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except (FileNotFoundError, NotADirectoryError, PermissionError, ValueError):  # ValueError: it is empty.
            return None
        return cls.over(view, head, spacing)

    @classmethod
    def over(cls, view: mmap.mmap | bytes, head: bytes, spacing: int) -> Self | None:
        body = len(view) - len(head) - _TRAILER.size - _SEAL.size
        if body < 0 or view[: len(head)] != head:
            return None
        trailer = view[len(head) + body : -_SEAL.size]
        _, count, crc = _TRAILER.unpack(trailer)
        checkpoints = cls(view, len(head), spacing, count, crc)
        whole = body == -(-count // spacing) * checkpoints._stride
        return checkpoints if whole and view[-_SEAL.size :] == _SEAL.pack(crc32(trailer)) else None

    def span(self, position: int) -> tuple[int, int] | None:
        """Where a record starts and ends, or None if its group does not add up."""
        values = self._unpack(self._view, self._start + position // self._spacing * self._stride)
        place = position % self._spacing + 1
        start, length = sum(values[:place]), values[place]
        return (start, start + length) if length and sum(values) == 2 * values[-1] else None

    def long_span(self, position: int, lengths: Lengths) -> tuple[int, int] | None:
        """`span` in a group with long records. It must add up with their true lengths."""
        group, place = divmod(position, self._spacing)
        values = self._unpack(self._view, self._start + group * self._stride)
        before, first = lengths.excess_before, position - place
        earlier, start = before(first), sum(values[: place + 1])
        if not values[place + 1] or sum(values) + before(first + self._spacing) - earlier != 2 * values[-1]:
            return None
        return start + before(position) - earlier, start + values[place + 1] + before(position + 1) - earlier

    def long_groups(self) -> list[int]:
        groups = np.frombuffer(self._view, _group(self._spacing), -(-self.count // self._spacing), self._start)
        found: list[int] = np.flatnonzero(groups["lengths"].max(axis=1) == LONG).tolist()
        return found

    def has_long(self, group: int) -> bool:
        return LONG in self._unpack(self._view, self._start + group * self._stride)[1:-1]

    def spans(self, positions: Array) -> tuple[Array, Array, NDArray[np.bool_]]:
        """`span` for many records: their starts, their ends, and which of them add up."""
        groups, places = np.divmod(positions, self._spacing)
        # The rows overlap, so that each includes the next group's offset.
        shape = (-(-self.count // self._spacing),)
        stored = np.ndarray(shape, f"V{self._row.itemsize}", self._view, self._start, (self._stride,))
        rows = stored[groups].view(self._row)
        base, lengths, each = rows["base"], rows["lengths"], np.arange(len(positions))
        totals = np.cumsum(lengths, axis=1, dtype=np.int32)
        ends = base + totals[each, places]
        starts = ends - lengths[each, places]
        return starts, ends, (base + totals[:, -1] == rows["next"]) & (starts < ends)

    def extent(self, group: int) -> tuple[int, int]:
        values = self._unpack(self._view, self._start + group * self._stride)
        return values[0], values[-1]

    def agrees(self, group: int, bounds: Array) -> bool:
        """Whether the group is what we would store for records with these starts and this end."""
        records = min(self._spacing, self.count - group * self._spacing)
        if len(bounds) != records + 1:
            return False
        at = self._start + group * self._stride
        padded = np.pad(bounds, (0, self._spacing - records), "edge")
        return self._view[at : at + self._stride] == _encode(padded, self._spacing)
