"""What all that hand a file to pyarrow need: a map that is safe to touch, and damage told from other errors."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pyarrow as pa

from corpuspipes._bytes.local import LocalBytes
from corpuspipes._errors import CorpusError, ParseError
from corpuspipes._storage.files import OnDisk


class Mapped:
    """A file on this machine as one buffer, which needs no descriptor."""

    def __init__(self, on_disk: OnDisk) -> None:
        self.bytes = LocalBytes(on_disk)
        with pa.memory_map(str(on_disk.path)) as file:
            self.whole = file.read_buffer()
        self.check()

    def check(self) -> None:
        """Touching a map past the end of a truncated file would kill the process."""
        self.bytes.read(0, 0)


@contextmanager
def naming_damage(words: Callable[[Exception], str]) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError) as error:
        if isinstance(error, CorpusError | MemoryError) or getattr(error, "errno", None):
            raise
        raise ParseError(words(error)) from error
