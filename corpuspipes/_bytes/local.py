"""A file on this machine. Each read is checked, so a changed file gives an error and not garbage."""

import mmap
import os
import time
from collections.abc import Callable

import numpy as np

from corpuspipes._bytes.base import ByteSource
from corpuspipes._bytes.handles import drop, held, pooled
from corpuspipes._index.base import Array
from corpuspipes._storage.files import OnDisk, Watch
from corpuspipes._storage.recognition import Mark, mark_of

_pread: Callable[[int, int, int], bytes] | None = getattr(os, "pread", None)
_EVICTED_BYTES = 64 << 20  # So much may stay open, which spares a small corpus from being made again and again.
_SECONDS_BETWEEN_LOOKS = 0.05
_last_look = 0.0


class _Descriptor:
    def __init__(self, number: int, mtime_ns: int, cached: bool) -> None:
        self.number, self.mtime_ns, self.cached = number, mtime_ns, cached

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        close(self.number)


def _let_go_of_evicted() -> None:
    """A deleted file keeps its room on the disk while it is open. What was not evicted is cheap to open again."""
    global _last_look
    if time.monotonic() - _last_look >= _SECONDS_BETWEEN_LOOKS:
        _last_look = time.monotonic()
        cached = {value for value in held() if isinstance(value, _Descriptor) and value.cached}
        try:
            statuses = [os.fstat(descriptor.number) for descriptor in cached]
            if sum(status.st_size for status in statuses if not status.st_nlink) > _EVICTED_BYTES:
                drop()
        except OSError:  # A network file system has lost one.
            drop()


class LocalBytes(ByteSource):
    """Never moves a file offset, so threads and forked workers can share it."""

    def __init__(self, file: OnDisk) -> None:
        self.path, self._file, self.size = file.path, file, file.stamp.size
        self._watch = Watch(file)

    @property
    def version(self) -> dict[str, object]:
        return {"size": self.size, "sample": self._file.stamp.sample, "origin": self._file.origin}

    def read(self, start: int, end: int) -> bytes:
        descriptor = self._descriptor
        # The map would be a little faster, but a truncated file would then kill the process.
        # Windows has no pread. It refuses to truncate a mapped file, so there a map is as safe.
        data = _pread(descriptor.number, end - start, start) if _pread else self._map[start:end]
        self._check(descriptor)  # Afterwards: a write moves the time before it moves the bytes.
        return data

    def gather(self, starts: Array, ends: Array) -> list[bytes]:
        """Many ranges, with no system call for each."""
        descriptor, view = self._descriptor, self._map
        self._check(descriptor)  # Touching a map past the end of a truncated file would kill the process.
        # Touch each range's first cache lines from numpy, where the misses overlap. In the loop each would stall.
        np.frombuffer(view, np.uint8).take(np.minimum(starts[:, None] + (0, 64, 128, 192, 256), ends[:, None] - 1))
        pieces = [view[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
        self._check(descriptor)
        return pieces

    def mark(self) -> Mark:
        """Of the file as it is now, which has the bytes that were opened."""
        mark = mark_of(os.fstat((descriptor := self._descriptor).number))
        self._check(descriptor)
        return mark

    def mapped(self) -> mmap.mmap:
        """The whole file, checked now and not at each access."""
        self._check(self._descriptor)
        return self._map

    @pooled
    def _descriptor(self) -> _Descriptor:
        if cached := self._file.again is not None:
            _let_go_of_evicted()
        return _Descriptor(*self._file.open(), cached)

    @pooled
    def _map(self) -> mmap.mmap:
        descriptor = self._descriptor
        self._check(descriptor)
        return mmap.mmap(descriptor.number, 0, access=mmap.ACCESS_READ)

    def _check(self, descriptor: _Descriptor) -> None:
        self._watch.check(descriptor.number, descriptor.mtime_ns)
