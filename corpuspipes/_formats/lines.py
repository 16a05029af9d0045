"""One record a line."""

import io
from dataclasses import dataclass

from corpuspipes._formats.arrays import LF, lines_ending_at, places_of
from corpuspipes._formats.base import Format, Found, T_co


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
            text = data.decode("utf-8", self.errors)
        except UnicodeDecodeError:
            return None
        if b"\r" in data:
            text = text.replace("\r\n", "\n")
        if self.keep_newline:
            return io.StringIO(text, newline="\n").readlines()
        # Not splitlines, which also breaks at U+0085 and U+2028. Not pyarrow, which is slower on ASCII and to import.
        lines = text.split("\n")
        if not lines[-1]:
            lines.pop()
        return lines

    def decode_one(self, data: bytes) -> str:
        line = data.decode("utf-8", self.errors)
        if line[-1] != "\n":
            return line
        line = line[:-1].removesuffix("\r")
        return line + "\n" if self.keep_newline else line
