"""A member's bytes inside a larger local file."""

from weakref import WeakKeyDictionary

from corpuspipes._bytes.base import ByteSource
from corpuspipes._bytes.local import LocalBytes
from corpuspipes._index.base import Array
from corpuspipes._storage.stretches import Holder, Stretch

_opened: WeakKeyDictionary[Holder, LocalBytes] = WeakKeyDictionary()  # So that thousands share one descriptor.


class SlicedBytes(ByteSource):
    kind = ("in place",)

    def __init__(self, file: Stretch) -> None:
        self._file, self._start, self.size = file, file.start, file.size
        self._whole = _opened[file.holder] = _opened.get(file.holder) or LocalBytes(file.holder.on_disk)

    @property
    def version(self) -> dict[str, object]:
        return {"size": self.size, "origin": self._file.origin()}

    def read(self, start: int, end: int) -> bytes:
        return self._whole.read(self._start + min(start, self.size), self._start + min(end, self.size))

    def gather(self, starts: Array, ends: Array) -> list[bytes]:
        return self._whole.gather(starts + self._start, ends + self._start)
