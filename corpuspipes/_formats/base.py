"""What a format is, and the line arithmetic that all of them share."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

T_co = TypeVar("T_co", covariant=True)
Offsets = NDArray[np.int64]
Peek = Callable[["Format[Any]"], Iterator[tuple[int, bytes]]]

LF, CR = 10, 13
BOM = b"\xef\xbb\xbf"
CR_ADVICE = 'If lines end in CR alone, set newline="\\r".'


class Fault(Exception):
    """The text is broken at `offset`. The reader adds the file and the line."""

    def __init__(self, offset: int, problem: str) -> None:
        self.offset, self.problem = offset, problem

    @classmethod
    def not_utf8(cls, error: UnicodeDecodeError) -> Self:
        advice = 'Set encoding= to the file\'s encoding, such as "cp1252" or "utf-16".'
        return cls(error.start, f"not UTF-8 text (byte {error.object[error.start]:#04x}). {advice}")

    def moved(self, by: int) -> "Fault":
        return Fault(self.offset + by, self.problem)


class Format(ABC, Generic[T_co]):
    """A record's bytes run up to the next record's start, so they include any blank lines that follow it.

    Whole records joined in any order are therefore valid text, which lets a shuffled batch be decoded at once.
    """

    block_bytes: ClassVar[int] = 1 << 16  # How much is decoded at once.
    runaway_advice: ClassVar[str] = CR_ADVICE  # The usual reason for a record that never ends.

    @abstractmethod
    def key(self) -> object:
        """The options that decide where records start."""

    def begin(self, name: str, peek: Peek) -> tuple[Self, int]:
        """Return this format fitted to the file called `name`, and how many of its records are a header.

        `peek(format)` yields the offset and bytes of the file's first records, as `format` finds them.
        """
        return self, 0

    def terminate(self, data: bytes) -> bytes:
        """The end of a file, with its last record closed."""
        return data if data.endswith(b"\n") else data + b"\n"

    @abstractmethod
    def find(self, data: bytes) -> tuple[int, Offsets]:
        """Return how many bytes hold whole records, and where each starts. `data` begins between records."""

    def cut(self, data: bytes) -> tuple[int, int | None]:
        """`find` for reading in order, which needs only the count. None where `decode` can do without."""
        end, starts = self.find(data)
        return end, len(starts)

    def decode(self, data: bytes, count: int | None) -> Iterable[T_co] | None:
        """Decode many records at once, or return None to have them go through `decode_one`."""
        return None

    @abstractmethod
    def decode_one(self, data: bytes) -> T_co:
        """Decode one record, or raise `Fault` or `UnicodeDecodeError`. This defines the format."""


class _Masks(threading.local):
    """Each thread's own. A new mask for each block would have its pages faulted in again, which doubles the time."""

    kept = np.empty(0, bool)

    def of_size(self, size: int) -> NDArray[np.bool_]:
        if size > _LARGEST_KEPT_MASK:
            return np.empty(size, bool)
        if size > len(self.kept):
            self.kept = np.empty(_LARGEST_KEPT_MASK, bool)
        return self.kept[:size]


_LARGEST_KEPT_MASK = 2 << 20
_masks = _Masks()


def places_of(byte: int, data: bytes) -> Offsets:
    """Searches eight bytes at a time first, because numpy is slow to find the few set values of a long mask."""
    mask = _masks.of_size(len(data) + -len(data) % 8)
    mask[len(data) :] = False
    np.equal(np.frombuffer(data, np.uint8), byte, out=mask[: len(data)])
    words = mask.view(np.uint64)
    (hits,) = (words != 0).nonzero()
    (places,) = words.take(hits).view(bool).nonzero()
    hits <<= 3
    found: Offsets = hits.take(places >> 3)
    places &= 7
    found += places
    return found


def lines_ending_at(breaks: Offsets) -> tuple[int, Offsets]:
    """The end of the last line and the start of each, given the place of each line's last byte."""
    bounds = np.zeros(len(breaks) + 1, np.int64)
    np.add(breaks, 1, out=bounds[1:])
    return int(bounds[-1]), bounds[:-1]


@cache
def byte_set(members: bytes) -> NDArray[np.bool_]:
    table = np.zeros(256, bool)
    table[list(members)] = True
    return table


def blank_lines(data: bytes, starts: Offsets, breaks: Offsets, filler: bytes) -> NDArray[np.bool_]:
    """Which lines hold only bytes of `filler`."""
    array, is_filler = np.frombuffer(data, np.uint8), byte_set(filler)
    blank: NDArray[np.bool_] = is_filler[array[starts]]
    if blank.any():
        # The first and last bytes settle nearly every line, so Python looks at few.
        blank &= is_filler[array[np.maximum(breaks - 1, starts)]]
        doubtful = np.flatnonzero(blank & (breaks - starts > 2))
        spans = zip(starts[doubtful].tolist(), breaks[doubtful].tolist(), strict=True)
        blank[doubtful] = [not data[start:end].strip(filler) for start, end in spans]
    return blank
