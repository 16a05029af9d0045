"""An opened file: where its records begin, how to walk them, and how to name a place in it."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from corpuspipes._bytes.base import ByteSource
from corpuspipes._errors import ParseError
from corpuspipes._formats.base import BOM, BadBytes, Fault, Format
from corpuspipes._formats.lines import Lines
from corpuspipes._leaves.limits import MAX_RECORD_BYTES
from corpuspipes._leaves.text.checkpoints import SPACING
from corpuspipes._leaves.text.scanning import Scanner, too_long
from corpuspipes._storage import signatures
from corpuspipes._storage.files import File

T = TypeVar("T")

_SAMPLE = 1 << 16
_WIDE_ENCODINGS = {  # UTF-32's mark begins with UTF-16's.
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}


@dataclass(frozen=True)
class Reading:
    """The options that every format has."""

    skip_lines: int = 0
    spacing: int = SPACING
    max_record_bytes: int = MAX_RECORD_BYTES
    lf_only: bool = False  # The user says that a CR alone is text, even in a file of one line.
    skips_faults: bool = False
    max_bad: float | None = None


class EndsLinesInCr(Exception):
    """The file must be opened again, with LF for CR."""


class Text(Generic[T]):
    """Its records lie from `first`, which is after any BOM, skipped lines and header, to the end of the file."""

    def __init__(self, file: File, format: Format[T], reading: Reading, source: ByteSource) -> None:
        self.file, self.reading, self.bytes = file, reading, source
        self.name, self.skips_faults = file.name, reading.skips_faults
        self._scanner = Scanner(source, format, reading.max_record_bytes, source)
        head = source.read(0, signatures.HEAD_BYTES)
        signatures.refuse_other_than_text(head, file)
        self.first = len(BOM) if head.startswith(BOM) else 0
        with self.locating_faults():
            for encoding, marks in _WIDE_ENCODINGS.items():
                if head.startswith(marks):
                    raise Fault(0, f'not UTF-8 text, by its byte order mark. Set encoding="{encoding}".')
            if format.has_lines or reading.skip_lines:
                self._check_first_line(format)
            self.skip(reading.skip_lines, Lines())
            self.format = format.begin(self)
        self._scanner = replace(self._scanner, format=self.format, past_faults=self.skips_faults)

    def key(self) -> tuple[object, ...]:
        """All that decides where its records start."""
        guesses = self.skips_faults and type(self.format).broken_length is not Format.broken_length
        later = [("past faults", self.reading.max_record_bytes)] * guesses
        return (self.format.key(), self.reading.skip_lines, self.reading.spacing, *later)

    def between(self, start: int, stop: int) -> Scanner:
        """A scanner for one pass over these bytes."""
        return replace(self._scanner, file=self.bytes.between(start, stop))

    def head(self, size: int) -> tuple[int, bytes]:
        return self.first, self.bytes.read(self.first, self.first + size)

    def peek(self, format: Format[Any], past_faults: bool = False) -> Iterator[tuple[int, bytes]]:
        return replace(self._scanner, format=format, past_faults=past_faults).records(self.first)

    def skip(self, count: int, format: Format[Any]) -> None:
        if count:
            records = enumerate(self.peek(format, self.skips_faults))
            self.first = next((offset for number, (offset, _) in records if number == count), None) or self.bytes.size

    def decode_one(self, offset: int, data: bytes) -> T:
        try:
            return self.format.decode_one(data)
        except (UnicodeDecodeError, Fault) as error:
            raise self.located(as_fault(error).moved(offset)) from None

    @contextmanager
    def locating_faults(self) -> Iterator[None]:
        try:
            yield
        except Fault as fault:
            raise self.located(fault) from None

    def located(self, fault: Fault) -> ParseError:
        self.bytes.check_rest()
        return ParseError(f"{self.file.label()}, {self.describe(fault)}")

    def line_at(self, offset: int) -> int:
        starts = range(0, offset, 1 << 20)
        return 1 + sum(self.bytes.read(start, min(start + starts.step, offset)).count(b"\n") for start in starts)

    def describe(self, fault: Fault, line: int | None = None, around: bytes | None = None) -> str:
        """The place, the problem and the remedy. With the `line` and some bytes `around` it, nothing is read."""
        place, problem = f"line {line or self.line_at(fault.offset)}", fault.problem
        if not self._scanner.format.has_lines:  # It may all be one line.
            problem += f" The place is byte {fault.offset:,}."
        if isinstance(fault, BadBytes):
            around = around or self.bytes.read(max(fault.offset - _SAMPLE, 0), fault.offset + _SAMPLE)
            problem += f" {_advice_on_bytes(around)}"
        return f"{place}: {problem}"

    def _check_first_line(self, format: Format[Any]) -> None:
        """Settle the line ending and name a wrong encoding now, before either shows as a puzzling fault."""
        may_be_cr = not self.reading.lf_only
        try:
            _, line = next(self.peek(Lines()), (0, b""))
        except Fault:  # It is too long.
            if may_be_cr and b"\r" in self.head(min(self.reading.max_record_bytes - 1, _SAMPLE))[1]:
                raise EndsLinesInCr from None
            raise Fault(self.first, too_long(format, self.reading.max_record_bytes)) from None
        if may_be_cr and b"\r" in line.removesuffix(b"\r\n"):
            # A tool may have added one last LF to a file of CR lines.
            returns = line.rstrip(b"\r\n").count(b"\r") - 1 if line.endswith(b"\n") else line.count(b"\r")
            end = self.first + len(line)
            if (returns > 0 and not self.bytes.read(end, end + 1)) or format.ends_lines_in_cr(self.head(_SAMPLE)[1]):
                raise EndsLinesInCr
        if not self.skips_faults:
            try:
                line.decode("utf-8", format.errors)
            except UnicodeDecodeError as error:
                raise BadBytes.of(error).moved(self.first) from None


def as_fault(error: UnicodeDecodeError | Fault) -> Fault:
    return error if isinstance(error, Fault) else BadBytes.of(error)


def _advice_on_bytes(sample: bytes) -> str:
    """Another encoding would garble a file that is UTF-8 but for a few bytes."""
    sound = sample.decode(errors="ignore")
    non_ascii = len(sound) - len(sound.encode("ascii", "ignore"))
    mend = 'errors="replace" to mark such bytes, or on_error="skip" to leave their records out.'
    if non_ascii > len(sample) - len(sound.encode()):
        return f"The text around it is sound, so set {mend}"
    return f'If the file has another encoding, set encoding= to it, such as "cp1252". Otherwise set {mend}'
