"""What a leaf needs of a file's bytes."""

from abc import ABC, abstractmethod

from corpuspipes._index.base import Array


class ByteSource(ABC):
    """The bytes of one version of a file. A read of any other version raises `FileChanged`."""

    @property
    @abstractmethod
    def version(self) -> dict[str, object]:
        """Plain values that change whenever the bytes do. Stored checkpoints are tied to them."""

    @property
    @abstractmethod
    def size(self) -> int:
        """It may cost a pass, so reading in order does not ask."""

    @abstractmethod
    def read(self, start: int, end: int) -> bytes:
        """The bytes from `start` to `end`, which are fewer only where the file ends."""

    def gather(self, starts: Array, ends: Array) -> list[bytes]:
        """Many ranges, all of them inside the file."""
        return [self.read(start, end) for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
