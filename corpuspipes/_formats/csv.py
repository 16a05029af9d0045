"""CSV and TSV. Python's csv module defines a row, and pyarrow decodes the blocks on which it agrees."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice, repeat
from typing import Any, Self

import pyarrow as pa
import pyarrow.csv

from corpuspipes._formats.base import BOM, LF, Fault, Format, Offsets, Peek, blank_lines, lines_ending_at
from corpuspipes._formats.csv_rows import QUOTE_ADVICE, row_breaks
from corpuspipes._formats.lines import Lines

Column = int | str

_COMMON_DELIMITERS = ",\t;|"
_ROWS_TO_PEEK = 20
_ROWS_WORTH_ARROW = 64


@dataclass(frozen=True)
class Csv(Format[Any]):
    delimiter: str = ""  # Empty: by the file's name.
    quoting: bool = True
    strict: bool = True
    header: bool = False
    columns: Column | tuple[Column, ...] | None = None
    # Filled in for each file:
    width: int = 0  # The fields of its first row.
    names: tuple[str, ...] = ()  # Its header.
    chosen: tuple[int, ...] | None = None  # The fields that make a record; None for all that a row has.
    keys: tuple[str, ...] = ()  # Their names.

    block_bytes = 3 << 18
    runaway_advice = QUOTE_ADVICE

    def key(self) -> object:
        return ("csv", self.delimiter, self.quoting, self.strict, self.header)

    def find(self, data: bytes) -> tuple[int, Offsets]:
        delimiter = self.delimiter.encode()
        breaks = row_breaks(data, delimiter, self.quoting, self.strict)
        end, starts = lines_ending_at(breaks)
        return end, starts[~blank_lines(data, starts, breaks, delimiter + b" \t\r\n")]

    def begin(self, name: str, peek: Peek) -> tuple[Self, int]:
        offset, line = next(peek(Lines()), (0, b""))
        if declared := re.match(rb'"?sep=([^\w\s]|\t)"?[,;\t]*\r?$', line, re.IGNORECASE):
            raise Fault(
                offset, f"this is Excel's separator line. Set skip_lines=1 and delimiter={chr(declared[1][0])!r}."
            )
        if self.delimiter:
            return self._read_head(peek)
        by_name = replace(self, delimiter="\t" if name.lower().endswith((".tsv", ".tab")) else ",")
        if not self.header:
            by_name._refuse_other_delimiter(peek)
        return by_name._read_head(peek)

    def _read_head(self, peek: Peek) -> tuple[Self, int]:
        first = list(islice(peek(self), 1))
        if not first:
            return self, 0
        offset, data = first[0]
        try:
            row = self._fields(data.decode())
            if not self.header:
                return replace(self, width=len(row), chosen=self._choose(())), 0
            names = self._names(row, data)
        except UnicodeDecodeError as error:
            raise Fault.not_utf8(error).moved(offset) from None
        except Fault as fault:
            raise fault.moved(offset) from None
        for later, data in islice(peek(self), 1, 2):  # Expose a title now, so that len() does not count the header.
            row = self._fields(data.decode(errors="replace"))
            if problem := _misfit(row, names):
                raise Fault(later, problem)
        chosen = self._choose(names, offset) or tuple(range(len(names)))
        return replace(self, width=len(row), names=names, chosen=chosen, keys=tuple(names[i] for i in chosen)), 1

    def _names(self, row: list[str], data: bytes) -> tuple[str, ...]:
        names = [name.strip() for name in row]
        while names and not names[-1]:  # Spreadsheets save empty columns too.
            names.pop()
        if len(names) == 1 and not data.startswith(b'"'):
            other = max(_COMMON_DELIMITERS, key=names[0].count)
            if other in names[0]:
                raise Fault(
                    0,
                    f"the header is one column, {names[0][:60]!r}. "
                    f"Set delimiter={other!r}, or skip_lines= for a title, or quote the name.",
                )
        if len(set(names)) < len(names):
            repeated = next(name for name in names if names.count(name) > 1)
            raise Fault(
                0,
                f"the header has the name {repeated!r} twice. Set skip_lines= if this is a title, "
                "or header=False with skip_lines=1 to read rows as lists.",
            )
        return tuple(names)

    def _refuse_other_delimiter(self, peek: Peek) -> None:
        """Without a header, the only sign of a wrong default is another delimiter that fits every row better."""
        rows = [re.sub(rb'"[^"]*"', b"", data) for _, data in islice(peek(self), _ROWS_TO_PEEK)]
        ours = min((row.count(self.delimiter.encode()) for row in rows), default=0)
        for other in _COMMON_DELIMITERS.replace(self.delimiter, ""):
            counts = {row.count(other.encode()) for row in rows}
            if len(counts) == 1 and counts.pop() > ours:
                raise Fault(
                    0,
                    f"the rows seem to be parted by {other!r}. "
                    f"Set delimiter={other!r} or delimiter={self.delimiter!r}.",
                )

    def _choose(self, names: tuple[str, ...], offset: int = 0) -> tuple[int, ...] | None:
        if self.columns is None:
            return None
        wanted = self.columns if isinstance(self.columns, tuple) else (self.columns,)
        for column in wanted:
            if self.header and column not in (*names, *range(-len(names), len(names))):
                raise Fault(
                    offset, f"no column {column!r} in the header {list(names)}. Check columns= and skip_lines=."
                )
        places = [names.index(column) if isinstance(column, str) else column for column in wanted]
        return tuple(place % len(names) if names else place for place in places)

    def _fields(self, text: str) -> list[str]:
        if len(text) > csv.field_size_limit():  # The csv module has only this process-wide setting.
            csv.field_size_limit(len(text))
        lines = io.StringIO(text, newline="")
        return next(
            csv.reader(lines, delimiter=self.delimiter, quoting=csv.QUOTE_MINIMAL if self.quoting else csv.QUOTE_NONE)
        )

    def decode_one(self, data: bytes) -> Any:
        row = self._fields(data.decode())
        if self.header and (problem := _misfit(row, self.names)):
            raise Fault(0, problem)
        if self.chosen is None:
            return row
        try:
            values = [row[i] for i in self.chosen]
        except IndexError:
            raise Fault(
                0, f"{len(row)} fields are too few for columns={self.columns}. Check delimiter= and skip_lines=."
            ) from None
        if not isinstance(self.columns, tuple | None):
            return values[0]
        return dict(zip(self.keys, values, strict=True)) if self.header else values

    def decode(self, data: bytes, count: int | None) -> Iterable[Any] | None:
        # pyarrow drops a leading BOM as its own, and its vectorised scan can stop at a NUL.
        if (count is not None and count < _ROWS_WORTH_ARROW) or data.startswith(BOM) or b"\0" in data:
            return None
        try:
            table = self._table(data)
            # It has more rows when there are blank ones such as `,,`.
            return self._records(table.columns) if count in (None, table.num_rows) else None
        except (pa.ArrowInvalid, IndexError):  # Rows of several widths, bad UTF-8 or too few fields.
            return None

    def _table(self, data: bytes) -> Any:
        # A copy that pyarrow owns: its threads may drop the buffer while Python is shutting down.
        buffer = pa.allocate_buffer(len(data) + 1)
        view = memoryview(buffer).cast("B")
        view[:-1], view[-1] = data, LF
        names = [str(i) for i in range(self.width)]
        return pa.csv.read_csv(
            pa.BufferReader(buffer),
            pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 2),
            # No newlines_in_values: it costs a pass and only decides where blocks are cut. This is one block.
            pa.csv.ParseOptions(delimiter=self.delimiter, quote_char='"' if self.quoting else False),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=not data.isascii()),
        )

    def _records(self, columns: Sequence[Any]) -> Iterable[Any] | None:
        if self.header and any(any(extra.to_pylist()) for extra in columns[len(self.names) :]):
            return None
        values = [columns[i].to_pylist() for i in self.chosen or range(len(columns))]
        if not isinstance(self.columns, tuple | None):
            return list(values[0])
        rows = zip(*values, strict=True)
        return map(dict, map(zip, repeat(self.keys), rows)) if self.header else map(list, rows)


def _misfit(row: list[str], names: tuple[str, ...]) -> str | None:
    if len(row) >= len(names) and not any(row[len(names) :]):
        return None
    return (
        f"{len(row)} fields under a header of {len(names)}, {list(names[:8])}. "
        "If a title stands above the header, set skip_lines=. Otherwise mend the row, or check delimiter= and quoting=."
    )
