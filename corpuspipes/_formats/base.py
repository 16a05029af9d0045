"""What a format is."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, Self, TypeVar

from corpuspipes._formats.arrays import Offsets

T_co = TypeVar("T_co", covariant=True)

BOM = b"\xef\xbb\xbf"
SKIP_ADVICE = 'To leave such records out, set on_error="skip".'


class Fault(Exception):
    """The text is broken at `offset`. The reader adds the file and the line."""

    def __init__(self, offset: int, problem: str) -> None:
        self.offset, self.problem = offset, problem

    def moved(self, by: int) -> Self:
        return type(self)(self.offset + by, self.problem)


class BadBytes(Fault):
    """Bytes that are not text. The advice depends on the rest of the file, so the reader adds that too."""

    @classmethod
    def of(cls, error: UnicodeDecodeError) -> Self:
        if error.object.startswith(b"\xed\xb3\xbf", error.start):  # What transcoding leaves for such bytes.
            return cls(error.start, "not text in the file's encoding.")
        return cls(error.start, f"not UTF-8 text (byte {error.object[error.start]:#04x}).")


class Found(NamedTuple):
    """The whole records at the start of a block."""

    end: int
    starts: Offsets


class Top(Protocol):
    """The start of a file, less what has been skipped."""

    @property
    def name(self) -> str: ...

    @property
    def skips_faults(self) -> bool: ...

    def head(self, size: int) -> tuple[int, bytes]:
        """The offset, and so many bytes from there."""

    def peek(self, format: "Format[Any]", past_faults: bool = False) -> Iterator[tuple[int, bytes]]:
        """The offset and bytes of each record, as `format` finds them."""

    def skip(self, count: int, format: "Format[Any]") -> None:
        """Leave out so many records, such as a header."""


@dataclass(frozen=True)
class Format(ABC, Generic[T_co]):
    """A record's bytes run up to the next record's start, so they include any blank lines that follow it.

    Whole records joined in any order are therefore valid text, which lets a shuffled batch be decoded at once.
    """

    errors: str = field(default="strict", kw_only=True)  # For `bytes.decode`. It must keep every ASCII byte's role.

    block_bytes: ClassVar[int] = 1 << 16  # How much is decoded at once.
    has_lines: ClassVar[bool] = True  # Whether each record starts a line.
    runaway_advice: ClassVar[str] = 'If lines end in CR alone, set newline="\\r".'  # For a record that never ends.

    @abstractmethod
    def key(self) -> object:
        """The options that decide where records start."""

    def begin(self, top: Top) -> Self:
        """Return this format fitted to a file, having skipped what stands before its first record."""
        return self

    def ends_lines_in_cr(self, head: bytes) -> bool:
        """Whether a file that starts so has such lines, although there is an LF in it."""
        return False

    def terminate(self, data: bytes) -> bytes:
        """Bytes that stop where a record does, with that record closed."""
        return data if data.endswith(b"\n") else data + b"\n"

    def finish(self, data: bytes) -> bytes:
        """`terminate` for the end of the file."""
        return self.terminate(data)

    @abstractmethod
    def find(self, data: bytes) -> Found:
        """`data` begins between records. A `Fault` is raised only for the first, so that none before it is lost."""

    def could_part(self, pair: bytes) -> bool:
        """Whether a record can start between these two bytes."""
        return pair[0] in b"\r\n"

    def cut(self, data: bytes) -> int | None:
        """Where the last whole record ends, if that is quicker to tell than `find` and enough for `decode`."""
        return None

    def broken_length(self, data: bytes, whole: bool) -> int | None:
        """How much to leave out of `data`, whose first record has no end that `find` accepts.

        0 asks for more of it, unless it is `whole`. None says that nothing after the fault can be trusted.
        """
        return None

    def decode(self, data: bytes, count: int | None) -> Iterable[T_co] | None:
        """Decode many records, or return None to have them go through `decode_one`. The result never raises."""
        return None

    @abstractmethod
    def decode_one(self, data: bytes) -> T_co:
        """Decode one record, or raise `Fault` or `UnicodeDecodeError`. This defines the format."""
