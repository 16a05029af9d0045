"""CSV and TSV. Python's csv module defines a row, and pyarrow decodes the blocks on which it agrees."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice, repeat
from statistics import mode
from typing import Any, Self

import pyarrow as pa
import pyarrow.csv

from corpuspipes._formats.arrays import LF
from corpuspipes._formats.base import BOM, SKIP_ADVICE, BadBytes, Fault, Top
from corpuspipes._formats.columns import name_among
from corpuspipes._formats.csv_rows import Dialect
from corpuspipes._formats.lines import Lines

Column = int | str

_COMMON_DELIMITERS = ",\t;|"
_EXCELS_SEPARATOR_LINE = re.compile(rb'"?sep=([^\w\s"\0\x80-\xff]|\t)"?[,;\t]*\r?$', re.IGNORECASE)
_ROWS_TO_PEEK = 20
_ROWS_WORTH_ARROW = 64


@dataclass(frozen=True)
class Csv(Dialect):
    header: bool = False
    columns: Column | tuple[Column, ...] | None = None
    settled: tuple[str, ...] = field(default=(), compare=False, repr=False)  # Arguments that ended a doubt.
    # Filled in for each file:
    names: tuple[str, ...] = ()  # Its header.
    chosen: tuple[int, ...] | None = None  # The fields that make a record; None for all that a row has.
    keys: tuple[str, ...] = ()  # Their names.

    block_bytes = 3 << 18

    def key(self) -> object:
        later = (self.escapechar, self.skipinitialspace)
        key = ("csv", self.delimiter, self.quoting, self.strict, self.header, *(later if any(later) else ()))
        return (*key, *self.settled)  # An index that was made for a user who had settled a doubt has not passed it.

    def begin(self, top: Top) -> Self:
        known = self._declared_delimiter(top) or self.delimiter
        fitted = replace(self, delimiter=known or ("\t" if top.name.lower().endswith((".tsv", ".tab")) else ","))
        if not self.header:
            return fitted._without_header(top, sure=bool(known))
        offset, fitted = fitted._with_header(top, sure=bool(known))
        if not fitted.width:
            return fitted
        try:
            chosen, keys = fitted._choose()
        except Fault as fault:
            raise fault.moved(offset) from None
        top.skip(1, fitted)
        return replace(fitted, chosen=chosen, keys=keys)

    def _declared_delimiter(self, top: Top) -> str | None:
        offset, line = next(top.peek(Lines()), (0, b""))
        if not (found := _EXCELS_SEPARATOR_LINE.match(line)):
            return None
        declared = found[1].decode()
        if self.delimiter not in ("", declared):
            problem = f"this line declares another delimiter. Set delimiter={declared!r}, or skip_lines= to pass it."
            raise Fault(offset, problem)
        top.skip(1, Lines())
        return declared

    def _first_rows(self, top: Top, count: int = _ROWS_TO_PEEK) -> list[tuple[int, bytes]]:
        """They stop at a fault, which is raised in its turn, after the rows before it have been read."""
        rows: list[tuple[int, bytes]] = []
        with suppress(Fault):
            rows += islice(top.peek(self, top.skips_faults), count)
        return rows

    def _rough_fields(self, data: bytes) -> list[str]:
        with suppress(Fault):
            return self.fields(data.decode(errors="replace"))
        return []

    def _without_header(self, top: Top, sure: bool) -> Self:
        rows = [data for _, data in self._first_rows(top, 1 if sure and not top.skips_faults else _ROWS_TO_PEEK)]
        if not sure:
            self._refuse_other_delimiter(rows)
        widths, chosen = [len(self._rough_fields(data)) for data in rows], tuple(map(int, self._wanted()))
        widths = [width for width in widths if all(-width <= i < width for i in chosen)] or widths  # Not a title's.
        return replace(self, width=mode(widths or [0]), chosen=chosen or None)

    def _refuse_other_delimiter(self, rows: list[bytes]) -> None:
        """Without a header, the only sign of a wrong default is another delimiter that fits every row better."""
        rows = [re.sub(rb'"[^"]*"', b"", data) for data in rows]
        ours = min((row.count(self.delimiter.encode()) for row in rows), default=0)
        for other in _COMMON_DELIMITERS.replace(self.delimiter, ""):
            counts = {row.count(other.encode()) for row in rows}
            if len(counts) == 1 and counts.pop() > ours:
                raise Fault(
                    0,
                    f"the rows seem to be parted by {other!r}. "
                    f"Set delimiter={other!r} or delimiter={self.delimiter!r}.",
                )

    def _with_header(self, top: Top, sure: bool) -> tuple[int, Self]:
        """The header's offset, and this format with its names. Another delimiter is tried only if this one fails."""
        named, fault = None, None
        try:
            _, fitted = named = self._read_names(top)
            for offset, data in fitted._first_rows(top, 2)[1:]:  # Expose a title now, or len() would count the header.
                if problem := _misfit(fitted._rough_fields(data), fitted.names):
                    raise Fault(offset, problem)
            return named
        except Fault as found:
            fault = found
        others = [] if sure else [replace(self, delimiter=other)._if_it_fits(top) for other in _COMMON_DELIMITERS]
        fitting = {other[1].delimiter: other for other in others if other}
        if len(fitting) == 1 and self.delimiter not in fitting:
            return fitting.popitem()[1]
        if len(fitting) > 1 and self.delimiter not in fitting:
            choices = " or ".join(f"delimiter={other!r}" for other in fitting)
            raise Fault(fault.offset, f"more than one delimiter fits the header and the rows. Set {choices}.")
        # A first row that does not fit may be left out like any other, unless the header looks like a title.
        if named and top.skips_faults and (len(named[1].names) > 1 or named[1]._fits_most(top)):
            return named
        raise fault

    def _if_it_fits(self, top: Top) -> tuple[int, Self] | None:
        with suppress(Fault):
            offset, fitted = self._read_names(top)
            if len(fitted.names) > 1 and fitted._fits_most(top):
                return offset, fitted
        return None

    def _fits_most(self, top: Top) -> bool:
        rows = self._first_rows(top)[1:]
        return 2 * sum(not _misfit(self._rough_fields(data), self.names) for _, data in rows) >= len(rows)

    def _read_names(self, top: Top) -> tuple[int, Self]:
        for offset, data in top.peek(self):
            try:
                row = self.fields(data.decode("utf-8", self.errors))
                return offset, replace(self, width=len(row), names=_names(row, data))
            except UnicodeDecodeError as error:
                raise BadBytes.of(error).moved(offset) from None
            except Fault as fault:
                raise fault.moved(offset) from None
        return 0, self

    def _wanted(self) -> tuple[Column, ...]:
        return () if self.columns is None else self.columns if isinstance(self.columns, tuple) else (self.columns,)

    def _choose(self) -> tuple[tuple[int, ...], tuple[str, ...]]:
        """The places of the wanted columns, and their keys, which are spelt as they were asked for."""
        names, chosen, keys = self.names, [], []
        for column in self._wanted() or range(len(names)):
            name = name_among(names, column) if isinstance(column, str) else None
            if name is None and column not in range(-len(names), len(names)):
                raise Fault(0, f"no column {column!r} in the header {list(names)}. Check columns= and skip_lines=.")
            chosen.append(int(column) % len(names) if name is None else names.index(name))
            keys.append(column if isinstance(column, str) else names[column])
        return tuple(chosen), tuple(keys)

    def decode_one(self, data: bytes) -> Any:
        return self._record(self.fields(data.decode("utf-8", self.errors)))

    def _record(self, row: list[str]) -> Any:
        if self.header and (problem := _misfit(row, self.names)):
            raise Fault(0, problem)
        if self.chosen is None:
            return row
        try:
            values = [row[i] for i in self.chosen]
        except IndexError:
            problem = f"{len(row)} fields are too few for columns={self.columns}. Check delimiter= and skip_lines=."
            raise Fault(0, f"{problem} {SKIP_ADVICE}") from None
        if self.strict and not self.header and (len(row) < self.width or any(row[self.width :])):
            raise Fault(
                0,
                f"{len(row)} fields where other rows have {self.width}, so columns= may take the wrong one. If a "
                'backslash escapes the delimiter, set escapechar="\\\\". If rows differ in width, set strict=False.',
            )
        if not isinstance(self.columns, tuple | None):
            return values[0]
        return dict(zip(self.keys, values, strict=True)) if self.header else values

    def decode(self, data: bytes, count: int | None) -> Iterable[Any] | None:
        if count is not None and count < _ROWS_WORTH_ARROW:
            return None
        if self.cr_is_text and b"\r" in data and data.count(b"\r") != data.count(b"\r\n"):
            return None
        # Both have more rows than records when there are blank ones such as `,,`.
        if self.skipinitialspace:  # pyarrow cannot.
            with suppress(Fault, UnicodeDecodeError):
                rows = list(filter(None, self.rows(data.decode("utf-8", self.errors))))
                return list(map(self._record, rows)) if len(rows) == count else None
        # pyarrow drops a leading BOM as its own, and its vectorised scan can stop at a NUL.
        elif self.width and not data.startswith(BOM) and b"\0" not in data:
            with suppress(pa.ArrowInvalid, IndexError):  # Rows of several widths, bad UTF-8 or too few fields.
                table = self._table(data)
                return self._records(table.columns) if count in (None, table.num_rows) else None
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
            pa.csv.ParseOptions(
                delimiter=self.delimiter,
                quote_char='"' if self.quoting else False,
                escape_char=self.escapechar or False,
            ),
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


def _names(row: list[str], data: bytes) -> tuple[str, ...]:
    names = [name.strip() for name in row]
    while names and not names[-1]:  # Spreadsheets save empty columns too.
        names.pop()
    if len(names) == 1:
        unquoted = re.sub(r'"[^"]*"', "", data.decode(errors="replace")) if data.startswith(b'"') else names[0]
        other = max(_COMMON_DELIMITERS, key=unquoted.count)
        if other in unquoted and other in names[0]:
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


def _misfit(row: list[str], names: tuple[str, ...]) -> str | None:
    if len(row) >= len(names) and not any(row[len(names) :]):
        return None
    spaced = any(field.startswith(" ") and field.lstrip(" ").startswith('"') for field in row)
    mend = "set skipinitialspace=True for the space before a quote" if spaced else "check delimiter= and quoting="
    return (
        f"{len(row)} fields under a header of {len(names)}, {list(names[:8])}. "
        f"If a title stands above the header, set skip_lines=. Otherwise mend the row, or {mend}. {SKIP_ADVICE}"
    )
