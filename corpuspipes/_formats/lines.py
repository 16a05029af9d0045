"""One record a line."""

import io
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from corpuspipes._formats.arrays import LF, lines_ending_at, places_of
from corpuspipes._formats.base import Format, Found

T_co = TypeVar("T_co", covariant=True)

_HIGH_BITS = np.uint64(0x8080808080808080)
_BYTES_WORTH_A_CUT = 2048


class LineFormat(Format[T_co]):
    """Boundaries for formats in which every LF ends a record."""

    def key(self) -> object:
        return "lines"

    def find(self, data: bytes) -> Found:
        return Found(*lines_ending_at(places_of(LF, data)))

    def cut(self, data: bytes) -> int:
        return data.rfind(b"\n") + 1


@dataclass(frozen=True)
class Lines(LineFormat[str]):
    keep_newline: bool = False

    def decode(self, data: bytes, count: int | None) -> list[str] | None:
        try:
            first, *others = [self._lines(stretch) for stretch in _stretches(data)]
        except UnicodeDecodeError:
            return None
        for lines in others:
            first += lines
        return first

    def _lines(self, data: bytes) -> list[str]:
        text = data.decode("utf-8", self.errors)
        if b"\r" in data:
            text = text.replace("\r\n", "\n")
        if self.keep_newline:
            return io.StringIO(text, newline="\n").readlines()
        lines = text.split("\n")  # Not splitlines, which also breaks at U+0085 and U+2028.
        if not lines[-1]:
            lines.pop()
        return lines

    def decode_one(self, data: bytes) -> str:
        line = data.decode("utf-8", self.errors)
        if line[-1] != "\n":
            return line
        line = line[:-1].removesuffix("\r")
        return line + "\n" if self.keep_newline else line


def _stretches(data: bytes) -> list[bytes]:
    """`data`, cut around its lines that are not ASCII if those are few.

    One wide character makes Python widen a whole block and narrow each line again, which doubles the time.
    """
    if len(data) < 4 * _BYTES_WORTH_A_CUT or data.isascii() or not data[:256].isascii():
        return [data]
    (words,) = (np.frombuffer(data, np.uint64, len(data) // 8) & _HIGH_BITS != 0).nonzero()
    if len(words) > len(data) // _BYTES_WORTH_A_CUT:
        return [data]
    stretches: list[bytes] = []
    done = 0
    for place in (words * 8).tolist():
        if place + 8 > done:
            start = data.rfind(b"\n", done, place) + 1 or done
            end = data.find(b"\n", place + 7) + 1 or len(data)
            stretches += data[done:start], data[start:end]
            done = end
    return [*stretches, data[done:]]
