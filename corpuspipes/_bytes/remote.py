"""A remote file, read by range. Each read is checked against the version that was first seen."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from corpuspipes._bytes.background import Ahead, side_by_side
from corpuspipes._bytes.base import ByteSource
from corpuspipes._bytes.local import LocalBytes
from corpuspipes._bytes.streamed import Streamed
from corpuspipes._index.base import Array
from corpuspipes._storage.remote import RemoteFile
from corpuspipes._storage.stores import NoRanges

_FIRST_HEAD, _LONGEST_HEAD = 8 << 10, 128 << 10
_GAP_WORTH_A_REQUEST = 32 << 10
_LONGEST_REQUEST = 4 << 20


class RemoteBytes(ByteSource):
    """From a server that ignores ranges, the file is downloaded once, and the cached copy is read."""

    gather_bytes = 16 << 20

    def __init__(self, file: RemoteFile) -> None:
        self._file, self._head = file, b""
        self._copy: LocalBytes | None = None
        if file.copy().receipt() or not file.remote.version().ranged:
            copy = self._download()
            self.size, self._origin = copy.size, copy.version["origin"]
        else:
            self.size, self._origin = file.stored_size(), file.origin()

    @property
    def version(self) -> dict[str, object]:
        return {"size": self.size, "origin": self._origin}

    def read(self, start: int, end: int) -> bytes:
        end = min(end, self.size)
        if self._copy or end > _LONGEST_HEAD:
            return self._request((start, end))
        # A format looks at the first records many times, in small reads.
        if end > len(head := self._head):
            head = self._head = head + self._request((len(head), min(max(2 * end, _FIRST_HEAD), self.size)))
        return head[start:end]

    def gather(self, starts: Array, ends: Array) -> list[bytes]:
        if self._copy:
            return self._copy.gather(starts, ends)
        order = np.argsort(starts, kind="stable")
        starts, ends = starts[order], ends[order]
        reached = np.maximum.accumulate(ends)
        apart = (starts[1:] - reached[:-1] > _GAP_WORTH_A_REQUEST) | (np.diff(starts // _LONGEST_REQUEST) > 0)
        runs = list(pairwise([0, *(np.flatnonzero(apart) + 1).tolist(), len(starts)]))

        def cut_out(run: tuple[int, int]) -> list[bytes]:
            first, last = run
            base = int(starts[first])
            data = self._request((base, int(reached[last - 1])))
            spans = zip((starts[first:last] - base).tolist(), (ends[first:last] - base).tolist(), strict=True)
            return [data[start:end] for start, end in spans]

        pieces = [piece for run in side_by_side(cut_out, runs) for piece in run]
        return [pieces[i] for i in np.argsort(order).tolist()]

    def between(self, start: int, stop: int) -> ByteSource:
        stop = min(stop, self.size)
        if self._copy or stop <= len(self._head):
            return self
        return Streamed(lambda: Ahead(self._chunks(start, stop)), start)

    def _request(self, span: tuple[int, int]) -> bytes:
        return b"".join(self._chunks(*span))

    def _chunks(self, start: int, stop: int) -> Iterator[bytes]:
        try:
            if start < stop and not self._copy:
                for chunk in self._file.remote.chunks(start, stop):
                    start += len(chunk)
                    yield chunk
        except NoRanges:
            self._download()
        while start < stop and self._copy:
            yield self._copy.read(start, start := min(start + _LONGEST_REQUEST, stop))

    def _download(self) -> LocalBytes:
        self._copy = LocalBytes(self._file.fetch())
        return self._copy
