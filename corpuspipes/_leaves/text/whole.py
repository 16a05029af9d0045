"""A file that is one record, even when it is empty. It needs no checkpoints."""

import warnings
from collections.abc import Iterator

from isal.isal_zlib import crc32

from corpuspipes._bytes import opening
from corpuspipes._errors import changed
from corpuspipes._formats.base import Fault, Format
from corpuspipes._index.base import Positions
from corpuspipes._index.iterators import joined
from corpuspipes._leaves.base import Leaf
from corpuspipes._leaves.text.bad_records import Bad, verdict
from corpuspipes._leaves.text.leaf import TextFile
from corpuspipes._leaves.text.opened import Reading, as_fault
from corpuspipes._leaves.text.scanning import too_long
from corpuspipes._storage.files import File


class WholeFile(Leaf[str]):
    """It holds nothing open between reads, since such a corpus has many files."""

    def __init__(self, file: File, format: Format[str], reading: Reading) -> None:
        self._file, self._format, self._reading = file, format, reading
        self._identity: tuple[int, int] | None = None

    def __len__(self) -> int:
        return self.identity()[0]

    def is_indexed(self) -> bool:
        return self._identity is not None

    def label(self) -> str:
        return self._file.label()

    def identity(self) -> tuple[int, int]:
        while self._identity is None:
            self._records()
        return self._identity

    @property
    def is_slow_to_seek(self) -> bool:
        return opening.is_slow_to_seek(self._file)

    def __iter__(self) -> Iterator[str]:
        return joined(self._records() for _ in range(1))

    def get(self, position: int) -> str:
        return self._records()[position]

    def read(self, positions: Positions) -> Iterator[str]:
        return joined([self.get(int(position))] for position in positions)

    def good_and_bad(self) -> tuple[list[str] | Bad, int]:
        """The record, or what is wrong with it, and the checksum of its bytes."""
        text = TextFile(self._file, self._format, self._reading).open(in_order=True)
        most = self._reading.max_record_bytes
        pieces, size = [], 0
        while size <= most and (piece := text.bytes.read(text.first + size, text.first + 2 * size + (1 << 16))):
            pieces.append(piece)
            size += len(piece)
        if size > most:
            raise text.located(Fault(text.first, too_long(self._format, most)))
        data = b"".join(pieces)
        try:
            return [self._format.decode_one(data)], crc32(data)
        except UnicodeDecodeError as error:
            fault = as_fault(error).moved(text.first)
            if not self._reading.skips_faults:
                raise text.located(fault) from None
            return Bad(0, text.describe(fault)), crc32(data)

    def _records(self) -> list[str]:
        outcome, crc = self.good_and_bad()
        records = [] if isinstance(outcome, Bad) else outcome
        if self._identity not in (None, (len(records), crc)):
            raise changed(self.label())
        if isinstance(outcome, Bad) and self._identity is None:
            warnings.warn(verdict(self.label(), 1, 1, outcome.description, self._reading.max_bad), stacklevel=2)
        self._identity = len(records), crc
        return records
