"""An opened file: where its records begin, how to walk them, and how to name a place in it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from corpuspipes._bytes.base import ByteSource
from corpuspipes._errors import ParseError
from corpuspipes._formats.base import BOM, CR_ADVICE, Fault, Format
from corpuspipes._formats.lines import Lines
from corpuspipes._leaves.text.checkpoints import SPACING
from corpuspipes._leaves.text.scanning import Scanner
from corpuspipes._storage.files import File

T = TypeVar("T")

MAX_RECORD_BYTES = 64 << 20


@dataclass(frozen=True)
class Reading:
    """The options that every format has."""

    skip_lines: int = 0
    spacing: int = SPACING
    max_record_bytes: int = MAX_RECORD_BYTES
    lf_only: bool = False  # The user says that a CR alone is text, even in a file of one line.


class Text(Generic[T]):
    """Its records lie from `first`, which is after any BOM, skipped lines and header, to the end of the file."""

    def __init__(self, file: File, format: Format[T], reading: Reading, source: ByteSource) -> None:
        self.file, self.reading = file, reading
        self.bytes = source
        self.first = len(BOM) if self.bytes.read(0, len(BOM)) == BOM else 0
        self.scanner = Scanner(self.bytes, format, reading.max_record_bytes)
        with self.locating_faults():
            self._check_first_line()
            self._pass(reading.skip_lines, Lines())
            self.format, header_records = format.begin(file.name, self._peek)
            self._pass(header_records, self.format)
        self.scanner = replace(self.scanner, format=self.format)

    def between(self, start: int, stop: int) -> Scanner:
        """A scanner for one pass over these bytes."""
        return replace(self.scanner, file=self.bytes.between(start, stop))

    def decode_one(self, offset: int, data: bytes) -> T:
        try:
            return self.format.decode_one(data)
        except UnicodeDecodeError as error:
            raise self._located(Fault.not_utf8(error).moved(offset)) from None
        except Fault as fault:
            raise self._located(fault.moved(offset)) from None

    @contextmanager
    def locating_faults(self) -> Iterator[None]:
        try:
            yield
        except Fault as fault:
            raise self._located(fault) from None

    def _located(self, fault: Fault) -> ParseError:
        self.bytes.check_rest()
        starts = range(0, fault.offset, 1 << 20)
        breaks = sum(self.bytes.read(start, min(start + starts.step, fault.offset)).count(b"\n") for start in starts)
        return ParseError(f"{self.file.label()}, line {breaks + 1}: {fault.problem}")

    def _peek(self, format: Format[Any]) -> Iterator[tuple[int, bytes]]:
        return replace(self.scanner, format=format).records(self.first)

    def _pass(self, count: int, format: Format[Any]) -> None:
        if count:
            later = (offset for number, (offset, _) in enumerate(self._peek(format)) if number == count)
            self.first = next(later, None) or self.bytes.size

    def _check_first_line(self) -> None:
        """Name the wrong encoding or line ending now, before it shows as some puzzling fault of the format."""
        _, line = next(self._peek(Lines()), (0, b""))
        try:
            line.decode()
        except UnicodeDecodeError as error:
            raise Fault.not_utf8(error) from None
        # A tool may have added one last LF to a file of CR lines.
        returns = line.rstrip(b"\r\n").count(b"\r") - 1 if line.endswith(b"\n") else line.count(b"\r")
        end = self.first + len(line)
        if returns > 0 and not self.reading.lf_only and not self.bytes.read(end, end + 1):
            raise Fault(0, f'the file is one line with CR in it. {CR_ADVICE} Otherwise set newline="\\n".')
