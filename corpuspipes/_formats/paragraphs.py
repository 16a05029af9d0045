"""Runs of lines between blank lines."""

import re
from dataclasses import dataclass

import numpy as np

from corpuspipes._formats.arrays import LF, blank_lines, lines_ending_at, places_of, runs_of_lines
from corpuspipes._formats.base import Format, Found, T_co

_GAP = re.compile(r"\n(?:[ \t\r]*+\n)++")


class RunFormat(Format[T_co]):
    """Boundaries for formats in which a blank line ends a record."""

    def terminate(self, data: bytes) -> bytes:
        return data + b"\n\n"

    def find(self, data: bytes) -> Found:
        breaks = places_of(LF, data)
        _, starts = lines_ending_at(breaks)
        gaps = np.flatnonzero(blank_lines(data, starts, breaks, b" \t\r\n"))
        if not len(gaps):
            return Found(0, starts[:0])
        ignored = [
            line
            for mark in self._marks()
            for line in np.flatnonzero(np.frombuffer(data, np.uint8).take(starts) == mark).tolist()
            if self._ignores(data[starts[line] : breaks[line]].decode(errors="replace"))
        ]
        return Found(int(breaks[gaps[-1]]) + 1, runs_of_lines(starts, gaps, sorted(ignored)))

    def _marks(self) -> bytes:
        """The first bytes of the lines that `_ignores` is asked about."""
        return b""

    def _ignores(self, line: str) -> bool:
        """Whether the line is no part of a record. A run of such lines is no record."""
        return False


@dataclass(frozen=True)
class Paragraphs(RunFormat[str]):
    runaway_advice = "Paragraphs must be parted by blank lines. If each line is one, use read_lines()."

    def key(self) -> object:
        return "paragraphs"

    def cut(self, data: bytes) -> int | None:
        gap = data.rfind(b"\n\n")
        return gap + 2 if gap >= 0 else None

    def decode(self, data: bytes, count: int | None) -> list[str] | None:
        try:
            return self._split(data)
        except UnicodeDecodeError:
            return None

    def decode_one(self, data: bytes) -> str:
        return self._split(data)[0]

    def _split(self, data: bytes) -> list[str]:
        text = data.decode("utf-8", self.errors)
        text = f"\n\n{text}\n\n"
        return _GAP.split(text.replace("\r\n", "\n") if b"\r" in data else text)[1:-1]
