"""Where the rows of a CSV block end, by the rules of Python's csv module and at numpy's speed."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from corpuspipes._formats.arrays import (
    CR,
    LF,
    QUOTE,
    Offsets,
    blank_lines,
    byte_set,
    lines_ending_at,
    outside,
    places_of,
    without_escapes,
)
from corpuspipes._formats.base import SKIP_ADVICE, Fault, Format, Found

_QUOTE_ADVICE = (
    "If a quote is never closed, mend it, or set quoting=False to read quotes as ordinary characters. "
    f'If a backslash escapes a quote, set escapechar="\\\\". {SKIP_ADVICE}'
)
_TEXT_AFTER_QUOTE = (
    f"a quoted field starts here and is followed by more text, not by the delimiter. Check delimiter=. {_QUOTE_ADVICE}"
)
_LONE_CR = 'a CR without LF outside quotes. If it is text, set newline="\\n". If it ends a row, set newline="\\r".'
_MOST_SPACES_WALKED = 4


@dataclass(frozen=True)
class Dialect(Format[Any]):
    """What parts rows and fields. `Csv` makes records of them."""

    delimiter: str = ""  # Empty: by the file.
    quoting: bool = True
    strict: bool = True
    escapechar: str = ""
    skipinitialspace: bool = False
    cr_is_text: bool = False
    # Valid CSV that is seldom meant is an error, unless the user has said how to read it.
    doubts_spaces: bool = field(default=False, compare=False)
    doubts_quotes: bool = field(default=False, compare=False)
    width: int = 0  # Filled in for each file: the fields of its first row.

    runaway_advice = _QUOTE_ADVICE

    def find(self, data: bytes) -> Found:
        delimiter, bare = self.delimiter.encode(), data
        if self.escapechar:
            bare = without_escapes(data, self.escapechar.encode(), delimiter + b'"\r\n')
        quotes, faults = np.empty(0, np.int64), list[Fault]()
        if self.quoting and b'"' in bare:
            quotes = places_of(QUOTE, bare)
            if not self._all_quote_fields(bare, quotes):
                quotes, faults = self._field_quotes(bare, data)
                if self.doubts_spaces and b' "' in bare:
                    faults += self._space_before_quote(bare, quotes)
        line_ends = places_of(LF, bare)
        breaks = outside(quotes, line_ends)
        if self.doubts_quotes and len(breaks) < len(line_ends):
            faults += self._rows_in_quotes(bare, quotes, breaks, line_ends)
        if not self.cr_is_text and b"\r" in bare:
            returns = places_of(CR, bare[:-1])
            following = np.frombuffer(bare, np.uint8)[returns + 1]
            alone = outside(quotes, returns[(following != LF) & (following != CR)])
            if not self.strict:
                breaks = np.union1d(breaks, alone)
            elif len(alone):
                faults.append(Fault(int(alone[0]), _LONE_CR))
        if faults:
            first = min(faults, key=lambda fault: fault.offset)
            breaks = breaks[breaks < first.offset]
            if not len(breaks):
                raise first
        end, starts = lines_ending_at(breaks)
        blank = blank_lines(data, starts, breaks, delimiter + b" \t\r\n")
        return Found(end, starts[~blank])

    def ends_lines_in_cr(self, head: bytes) -> bool:
        # Spreadsheets that end rows in CR still put an LF between the lines of a cell.
        unquoted = re.sub(rb'"[^"]*+"?', b"", head).rstrip(b"\r\n") if self.quoting and self.strict else b""
        return b"\n" not in unquoted and unquoted.count(b"\r") + head.endswith(b"\r") > 1

    def broken_length(self, data: bytes, whole: bool) -> int | None:
        """The row's first line and, if a quote is open there, the lines after it that are too short to be rows."""
        length = 0
        for line in io.BytesIO(data):
            if not (whole or line.endswith(b"\n")):
                return 0
            fields = self.fields(line.decode(errors="replace").rstrip("\r\n").replace("\r", " ") + "\n")
            is_open = bool(fields) and fields[-1].endswith("\n")
            if length and (is_open or len(fields) >= self.width):
                return length
            if not (length or is_open):
                return len(line)
            length += len(line)
        return length if whole else 0

    def fields(self, text: str) -> list[str]:
        """Those of the first row."""
        if "\r" in text and self.strict and "\r" in text.replace("\r\n", ""):
            return self._fields_with_cr(text)
        return next(self.rows(text))

    def rows(self, text: str) -> Iterator[list[str]]:
        if len(text) > csv.field_size_limit():  # The csv module has only this process-wide setting.
            csv.field_size_limit(len(text))
        return csv.reader(
            io.StringIO(text, newline=""),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quoting else csv.QUOTE_NONE,
            escapechar=self.escapechar or None,
            skipinitialspace=self.skipinitialspace,
        )

    def _fields_with_cr(self, text: str) -> list[str]:
        if not self.cr_is_text:
            # Checkpoints that newline="\n" built serve here too, and the csv module would cut such a row short.
            self.find(self.terminate(text.encode(errors="replace")))
            return next(self.rows(text))
        # The csv module ends a row at any CR, so those that are text go through it as a character that is unused.
        stand_in = next(chr(code) for code in range(0xD800, 0x110000) if chr(code) not in text)
        hidden = re.sub(r"\r++(\n|\Z)?", lambda run: stand_in * len(run[0]) if run[1] is None else run[0], text)
        return [found.replace(stand_in, "\r") for found in next(self.rows(hidden))]

    def _all_quote_fields(self, data: bytes, quotes: Offsets) -> bool:
        """Whether the quotes open and close quoted text in turn, so that counting them tells what is quoted."""
        array, delimiter = np.frombuffer(data, np.uint8), self.delimiter.encode()
        # Clipping makes a quote at either end of the block its own neighbour, which passes.
        places = quotes[::2] - 1
        fits = byte_set(delimiter + b'"\n').take(array.take(places, mode="clip"))
        for _ in range(_MOST_SPACES_WALKED * self.skipinitialspace):
            places = places[~fits]
            if (array.take(places, mode="clip") != ord(" ")).any():
                return False
            places -= 1
            fits = byte_set(delimiter + b"\n").take(array.take(places, mode="clip"))
        after = array.take(quotes[1::2] + 1, mode="clip")
        if self.cr_is_text and (array.take(quotes[1::2][after == CR] + 2, mode="clip") != LF).any():
            return False
        return bool(fits.all() and byte_set(delimiter + b'"\r\n').take(after).all())

    def _field_quotes(self, data: bytes, written: bytes) -> tuple[Offsets, list[Fault]]:
        """The quotes that open and close quoted text, where some other is an ordinary character, as in `5" disk`.

        Also the first field that goes on after closing, where that is a fault.
        """
        delimiter = re.escape(self.delimiter.encode())
        before = delimiter + (rb"\n" if self.cr_is_text else rb"\r\n")
        opening = rb'(?<![^%s]) *+"()' % before if self.skipinitialspace else rb'"(?<![^%s]")()' % before
        ending = rb"%s|\r*+(?:\n|\Z)" % delimiter if self.cr_is_text else rb"[%s\r\n]|\Z" % delimiter
        places, faults, escape = [], list[Fault](), self.escapechar.encode()
        for found in re.finditer(rb'%s[^"]*+(?:""[^"]*+)*+(?:(")(?=(%s)?))?' % (opening, ending), data):
            places.append(found.start(1) - 1)
            if found[2]:
                places.append(found.start(2))
                # The csv module takes an escape after a closing quote for text, which our search does not.
                if (
                    found[3] is None
                    and not faults
                    and (self.strict or written[found.end() : found.end() + 1] == escape)
                ):
                    faults.append(Fault(places[-2], _TEXT_AFTER_QUOTE))
        return np.array(places, np.int64), faults

    def _space_before_quote(self, data: bytes, quotes: Offsets) -> list[Fault]:
        delimiter = re.escape(self.delimiter.encode())
        spaced = rb'%s +"(?:[^"]|"")*+"[%s\r\n]' % (delimiter, delimiter)
        places = outside(quotes, np.array([found.start() for found in re.finditer(spaced, data)], np.int64))
        problem = (
            "a space stands before a quote. If that quote opens a field, set skipinitialspace=True. "
            "If it is text, set skipinitialspace=False."
        )
        return [] if self.delimiter == " " else [Fault(place, problem) for place in places[:1].tolist()]

    def _rows_in_quotes(self, data: bytes, quotes: Offsets, breaks: Offsets, line_ends: Offsets) -> list[Fault]:
        """Two stray quotes make one field of all the rows between them."""
        delimiter, array = self.delimiter.encode(), np.frombuffer(data, np.uint8)
        inside = places_of(delimiter[0], data[:-1])
        inside = inside[np.searchsorted(quotes, inside) & 1 == 1]
        rows, spanning = np.searchsorted(breaks, inside), np.searchsorted(breaks, np.setdiff1d(line_ends, breaks))
        # In prose a space or the line's end follows a comma. A tab is seldom text at all.
        prose = rows[byte_set(b" \r\n" * (delimiter != b"\t")).take(array[inside + 1])]
        for row in np.setdiff1d(np.intersect1d(rows, spanning), [*prose, len(breaks)]).tolist():
            start = int(breaks[row - 1]) + 1 if row else 0
            counts = [line.count(delimiter) for line in data[start : breaks[row]].split(b"\n") if line.strip(b"\r")]
            if len(counts) > 1 and min(counts) and (delimiter == b"\t" or {*counts} == {self.width - 1}):
                problem = f"a quoted field spans {len(counts)} lines that each look like a row, and makes one of them."
                advice = "If quotes are ordinary characters here, set quoting=False. Otherwise set quoting=True."
                return [Fault(start, f"{problem} {advice}")]
        return []
