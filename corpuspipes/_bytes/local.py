"""A file on this machine. Each read is checked, so a changed file gives an error and not garbage."""

import mmap
import os
from collections.abc import Callable

import numpy as np

from corpuspipes._bytes.base import ByteSource
from corpuspipes._bytes.handles import pooled
from corpuspipes._errors import FileChanged
from corpuspipes._index.base import Array
from corpuspipes._storage.files import OnDisk

_pread: Callable[[int, int, int], bytes] | None = getattr(os, "pread", None)


class _Descriptor:
    def __init__(self, number: int, mtime_ns: int) -> None:
        self.number, self.mtime_ns = number, mtime_ns

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        close(self.number)


class LocalBytes(ByteSource):
    """Never moves a file offset, so threads and forked workers can share it."""

    def __init__(self, file: OnDisk) -> None:
        self.path, self._file, self._size = file.path, file, file.stamp.size

    @property
    def version(self) -> dict[str, object]:
        return {"size": self._size, "sample": self._file.stamp.sample, "origin": self._file.origin}

    @property
    def size(self) -> int:
        return self._size

    def read(self, start: int, end: int) -> bytes:
        descriptor = self._descriptor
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

    def mapped(self) -> mmap.mmap:
        """The whole file, checked now and not at each access."""
        self._check(self._descriptor)
        return self._map

    @pooled
    def _descriptor(self) -> _Descriptor:
        return _Descriptor(*self._file.open())

    @pooled
    def _map(self) -> mmap.mmap:
        descriptor = self._descriptor
        self._check(descriptor)
        return mmap.mmap(descriptor.number, 0, access=mmap.ACCESS_READ)

    def _check(self, descriptor: _Descriptor) -> None:
        status = os.fstat(descriptor.number)
        if status.st_mtime_ns != descriptor.mtime_ns or status.st_size != self._size:
            raise FileChanged(f"{self.path} changed after it was opened. Make the pipe anew to read it as it is now.")
