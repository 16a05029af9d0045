"""Decodes the chosen columns of a file's row groups, in batches of a bounded size."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import pyarrow as pa
from isal.isal_zlib import crc32

from corpuspipes._bytes.base import ByteSource
from corpuspipes._bytes.ranges import Ranges
from corpuspipes._index.base import Array
from corpuspipes._leaves.arrow_files import naming_damage
from corpuspipes._leaves.limits import Limits
from corpuspipes._leaves.parquet.footer import encrypted, footer_of
from corpuspipes._leaves.parquet.pages import pages_in
from corpuspipes._leaves.tables import Columns, RowMaker, partitions_of
from corpuspipes._storage.files import File

LARGEST_FETCHED_WHOLE = 16 << 20

_BATCH_BYTES, _BATCH_ROWS = 1 << 20, 4096
_LARGEST_BATCH, _FEWEST_ROWS = 128 << 20, 64  # With fewer rows than that, a dictionary is worth a look.
_BUFFER_BYTES = 1 << 20
_VALUE_BYTES = 4
_RECORDS_IN_A_PAGE = 8  # Of the largest size.
_IN_PIECES = {"buffer_size": _BUFFER_BYTES, "pre_buffer": False}
_HEADERS = 64 << 10  # Of a column's pages.
_SIGNED = 28 + 8  # What follows the metadata if some columns are encrypted: a signature, and then the usual end.
_GAP_WORTH_A_REQUEST = 4 << 10


class Groups:
    def __init__(self, file: File, source: ByteSource, columns: Columns, limits: Limits) -> None:
        import pyarrow.parquet as pq

        self._file, self._source, self._limits, self._open = file, source, limits, pq.ParquetFile
        footer = footer_of(file, source)
        self.crc, self.footer_bytes = crc32(footer), len(footer)
        with self.naming_damage("its footer"):
            self._metadata = metadata = pq.read_metadata(pa.BufferReader(b"PAR1" + footer))
            if len(footer) - metadata.serialized_size == _SIGNED:  # pyarrow would abort at an encrypted column.
                raise encrypted(file)
            present: list[str] = metadata.schema.to_arrow_schema().names
            paths = [metadata.schema.column(i).path for i in range(metadata.num_columns)]
            counts = [metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)]
        self.starts: Array = np.cumsum([0, *counts], dtype=np.int64)
        self.maker = RowMaker(file, present, columns, partitions_of(file))
        self._batch_rows: dict[int, int] = {}
        prefixes = tuple(f"{name}." for name in self.maker.stored)
        self._columns = [i for i, path in enumerate(paths) if f"{path}.".startswith(prefixes)]
        self._looked_into: set[int] = set()
        self._require_expansion(int(self.starts[-1]))

    def rows(self, group: int) -> int:
        return int(self.starts[group + 1] - self.starts[group])

    def batch_rows(self, group: int) -> int:
        if group not in self._batch_rows:
            rows, chunks = self.rows(group), self._chunks(group)
            size = self._least_decoded(group)
            most = sum(self._most_decoded(group, chunk) for chunk in chunks)
            sizes = rows * _BATCH_BYTES // max(size, 1), rows * _LARGEST_BATCH // max(most, 1), _BATCH_ROWS
            self._batch_rows[group] = max(min(sizes), 1)
        return self._batch_rows[group]

    def _least_decoded(self, group: int) -> int:
        """By the footer. A run of equal values takes next to no room until it is decoded."""
        size = sum(max(chunk.total_uncompressed_size, _VALUE_BYTES * chunk.num_values) for chunk in self._chunks(group))
        self._require_expansion(size)
        if size > max(self.rows(group), 1) * self._limits.record_bytes:
            raise self._limits.too_long(
                f"A record in row group {group} of {self._file.label()}", size // self.rows(group)
            )
        return int(size)

    def _require_expansion(self, size: int) -> None:
        self._limits.require_expansion(self._file.label(), self._source.size, size)

    def _look_into(self, group: int, ranges: Ranges) -> None:
        """A page is decoded whole. Its size cannot tell one huge record from a thousand long ones."""

        def read(start: int, stop: int) -> bytes:
            return ranges.read(stop - ranges.seek(start))

        total, most = 0, self._limits.record_bytes
        for chunk in self._chunks(group) if group not in self._looked_into else ():
            for values, size in pages_in(read, *_span_of(chunk)):
                self._require_expansion(total := total + max(size, _VALUE_BYTES * values))
                if size > most * min(max(values, 1), _RECORDS_IN_A_PAGE):
                    where = f"A page of {chunk.path_in_schema!r} in row group {group} of {self._file.label()}"
                    raise self._limits.too_long(where, size)
        self._looked_into.add(group)

    def _most_decoded(self, group: int, chunk: Any) -> int:
        """A column that is all places in its dictionary may decode to any multiple of its size."""
        places = chunk.total_compressed_size - (chunk.data_page_offset - (chunk.dictionary_page_offset or 0))
        if (
            chunk.physical_type != "BYTE_ARRAY"
            or not chunk.dictionary_page_offset
            or places > 4 * chunk.num_values + _HEADERS
        ):
            return 0
        most: int = chunk.num_values * chunk.total_uncompressed_size
        if most * _FEWEST_ROWS <= self.rows(group) * _LARGEST_BATCH:
            return most
        with self.naming_damage(f"row group {group}"):
            path = chunk.path_in_schema
            if not self._file.is_remote:
                self._look_into(group, Ranges(self._source))
            file = self._open(Ranges(self._source), metadata=self._metadata, read_dictionary=[path], **_IN_PIECES)
            return int(chunk.num_values * _longest(next(file.iter_batches(1, [group], [path])).column(0)))

    def stored_bytes(self, group: int) -> int:
        return sum(chunk.total_compressed_size for chunk in self._chunks(group))

    def batches(self, group: int) -> Iterator[Any]:
        """Each has `batch_rows` rows, but the last. A remote group that is not giant begins to arrive now."""
        whole = self.stored_bytes(group) <= LARGEST_FETCHED_WHOLE
        return self._decode(group, Ranges(self._source, self._spans(group) if whole else []), whole)

    def naming_damage(self, place: str) -> AbstractContextManager[None]:
        return naming_damage(lambda error: f"{self._file.label()}: {place} cannot be read ({error}). Replace the file.")

    def _decode(self, group: int, ranges: Ranges, whole: bool) -> Iterator[Any]:
        left, size, decoded = self.rows(group), self.batch_rows(group), 0
        with self.naming_damage(f"row group {group}"):
            if whole or not self._file.is_remote:  # Otherwise each page would cost a request.
                self._look_into(group, ranges)
            file = self._open(
                ranges,
                metadata=self._metadata,
                buffer_size=0 if whole else _BUFFER_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
            )
            for batch in file.iter_batches(size, [group], self.maker.stored, use_threads=False):
                if len(batch) != min(size, left):
                    break
                self._require_expansion(decoded := decoded + batch.get_total_buffer_size())
                self._limits.require_small_rows(self._file.label(), batch, int(self.starts[group + 1]) - left)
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
        for start, end in map(_span_of, self._chunks(group)):
            if spans and 0 <= start - spans[-1][1] <= _GAP_WORTH_A_REQUEST:
                start = spans.pop()[0]
            spans.append((start, end))
        return spans


def _span_of(chunk: Any) -> tuple[int, int]:
    start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
    return start, start + chunk.total_compressed_size


def _longest(array: Any) -> int:
    """The bytes of the longest value in any dictionary inside it."""
    import pyarrow.compute as pc

    if pa.types.is_dictionary(array.type):
        return int(pc.max(pc.binary_length(array.dictionary)).as_py() or 0)
    inner = array.flatten() if pa.types.is_struct(array.type) else [array.values] if hasattr(array, "values") else []
    return max(map(_longest, inner), default=0)
