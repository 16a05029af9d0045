"""What a leaf needs of a file's bytes."""

from abc import ABC, abstractmethod

from corpuspipes._index.base import Array


class ByteSource(ABC):
    """The bytes of one version of a file. A read of any other version raises `FileChanged`."""

    size: int  # It may cost a pass, so reading in order does not ask.
    kind: tuple[str, ...] = ()  # Parts the checkpoints of two copies of one file, whose versions differ.
    gather_bytes = 0  # How much `gather` should be asked for at once, where that saves work.

    @property
    @abstractmethod
    def version(self) -> dict[str, object]:
        """Plain values that change whenever the bytes do. Stored checkpoints are tied to them."""

    @abstractmethod
    def read(self, start: int, end: int) -> bytes:
        """The bytes from `start` to `end`, which are fewer only where the file ends."""

    def gather(self, starts: Array, ends: Array) -> list[bytes]:
        """Many ranges, all of them inside the file."""
        return [self.read(start, end) for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]

    def between(self, start: int, stop: int) -> "ByteSource":
        """These bytes, for one pass from `start` to `stop` in small reads. It costs what one large read does."""
        return self

    def is_past_half(self, offset: int) -> bool:
        """Whether this is a remote stream, and half of it is known to lie before `offset`."""
        return False

    def check_rest(self) -> None:  # noqa: B027 - most bytes are checked before they are given
        """Raise if a checksum that is still to come shows that the bytes read so far may be wrong."""
