"""Decodes the chosen columns of a file's row groups, in batches of a bounded size."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
from isal.isal_zlib import crc32

from corpuspipes._bytes.base import ByteSource
from corpuspipes._errors import CorpusError, ParseError
from corpuspipes._index.base import Array
from corpuspipes._leaves.parquet.footer import footer_of
from corpuspipes._storage.files import File

LARGEST_FETCHED_WHOLE = 16 << 20

_BATCH_BYTES, _BATCH_ROWS = 1 << 20, 4096
_BUFFER_BYTES = 1 << 20
_GAP_WORTH_A_REQUEST = 4 << 10


class _Ranges(io.RawIOBase):
    """A file for pyarrow, in which the ranges that it will want have been asked for already."""

    def __init__(self, source: ByteSource, spans: list[tuple[int, int]]) -> None:
        self._source, self._position = source, 0
        self._asked = {span: source.between(*span) for span in spans}
        self._held: dict[tuple[int, int], bytes] = {}

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._source.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start, end = self._position, self._position + size
        if span := next((span for span in self._asked if span[0] <= start and end <= span[1]), None):
            if span not in self._held:
                self._held[span], self._asked[span] = self._asked[span].read(*span), self._source
            data = self._held[span][start - span[0] : end - span[0]]
        else:
            data = self._source.between(start, end).read(start, end)
        self._position += len(data)
        return data


class Groups:
    def __init__(self, file: File, source: ByteSource, columns: tuple[str, ...] | None) -> None:
        import pyarrow.parquet as pq

        self._file, self._source, self._open = file, source, pq.ParquetFile
        footer = footer_of(file, source)
        self.crc, self.footer_bytes = crc32(footer), len(footer)
        with self.naming_damage("its footer"):
            self._metadata = metadata = pq.read_metadata(pa.BufferReader(b"PAR1" + footer))
            present: list[str] = metadata.schema.to_arrow_schema().names
            paths = [metadata.schema.column(i).path for i in range(metadata.num_columns)]
            counts = [metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)]
        self.starts: Array = np.cumsum([0, *counts], dtype=np.int64)
        self.names = list(columns or present)
        for name in self.names:
            if present.count(name) != 1:
                problem = "has no column" if name not in present else "has several columns called"
                raise ParseError(f"{file.label()} {problem} {name!r}. Set columns= to some of {present}.")
        prefixes = tuple(f"{name}." for name in self.names)
        self._columns = [i for i, path in enumerate(paths) if f"{path}.".startswith(prefixes)]

    def rows(self, group: int) -> int:
        return int(self.starts[group + 1] - self.starts[group])

    def batch_rows(self, group: int) -> int:
        size = sum(chunk.total_uncompressed_size for chunk in self._chunks(group))
        return max(min(self.rows(group) * _BATCH_BYTES // max(size, 1), _BATCH_ROWS), 1)

    def stored_bytes(self, group: int) -> int:
        return sum(chunk.total_compressed_size for chunk in self._chunks(group))

    def batches(self, group: int) -> Iterator[Any]:
        """Each has `batch_rows` rows, but the last. A remote group that is not giant begins to arrive now."""
        whole = self.stored_bytes(group) <= LARGEST_FETCHED_WHOLE
        return self._decode(group, _Ranges(self._source, self._spans(group) if whole else []), whole)

    @contextmanager
    def naming_damage(self, place: str) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, ValueError) as error:
            if isinstance(error, CorpusError | MemoryError) or getattr(error, "errno", None):
                raise
            raise ParseError(f"{self._file.label()}: {place} cannot be read ({error}). Replace the file.") from error

    def _decode(self, group: int, ranges: _Ranges, whole: bool) -> Iterator[Any]:
        left, size = self.rows(group), self.batch_rows(group)
        with self.naming_damage(f"row group {group}"):
            file = self._open(
                ranges,
                metadata=self._metadata,
                buffer_size=0 if whole else _BUFFER_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
            )
            for batch in file.iter_batches(size, [group], self.names, use_threads=False):
                if len(batch) != min(size, left):
                    break
                left -= len(batch)
                yield batch
            if left:
                raise ValueError("it does not hold the rows that the footer says")

    def _chunks(self, group: int) -> list[Any]:
        facts = self._metadata.row_group(group)
        return [facts.column(i) for i in self._columns]

    def _spans(self, group: int) -> list[tuple[int, int]]:
        """Where the chosen columns lie, with neighbours joined."""
        spans: list[tuple[int, int]] = []
        for chunk in self._chunks(group):
            start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
            end = start + chunk.total_compressed_size
            if spans and 0 <= start - spans[-1][1] <= _GAP_WORTH_A_REQUEST:
                start = spans.pop()[0]
            spans.append((start, end))
        return spans
