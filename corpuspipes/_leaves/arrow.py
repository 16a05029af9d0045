"""The rows of one Arrow file, in its stream format or its file format."""

import io
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from corpuspipes._bytes import opening
from corpuspipes._index.base import Array, Positions, by_chunk, grouped
from corpuspipes._index.iterators import joined
from corpuspipes._leaves.arrow_files import Mapped, naming_damage
from corpuspipes._leaves.arrow_messages import within_limits
from corpuspipes._leaves.base import Leaf, even_blocks
from corpuspipes._leaves.limits import Limits
from corpuspipes._leaves.recent import Recent
from corpuspipes._leaves.tables import Columns, RowMaker, taken
from corpuspipes._storage import signatures
from corpuspipes._storage.decompress import ChunksAsFile
from corpuspipes._storage.files import File

_MAGIC = b"ARROW1"  # Of the file format.
_STREAM_END = b"\xff\xff\xff\xff\0\0\0\0"
_DECODED_AT_ONCE = 1 << 20  # Bytes.
_batches = Recent(128 << 20)


@dataclass(frozen=True)
class ArrowReader:
    columns: Columns = None
    limits: Limits = field(default_factory=Limits, compare=False, repr=False)

    def open(self, file: File) -> "ArrowFile":
        return ArrowFile(file, self.columns, self.limits)


class _Mapped(Mapped):
    """Its batches lie in the map, unless they are compressed."""

    def __init__(self, file: File, limits: Limits) -> None:
        super().__init__(file.fetch())
        whole, self._key = self.whole, object()
        head = _checked_head(self.bytes.read(0, signatures.HEAD_BYTES), file)
        self._label, self._limits = file.label(), limits
        with suppress(pa.ArrowException, OSError):  # Its reader reports damage. Not every file holds a whole stream.
            deque(within_limits(pa.BufferReader(whole[8 * head.startswith(_MAGIC) :]), self._label, limits), 0)
        if head.startswith(_MAGIC):
            reader = pa.ipc.open_file(whole)
            self._read, count = reader.get_batch, reader.num_record_batches
        else:
            batches = list(reader := pa.ipc.open_stream(stream := pa.BufferReader(whole)))
            _require_end(stream, whole[-8:].to_pybytes)
            self._read, count = batches.__getitem__, len(batches)
        self.names: list[str] = reader.schema.names
        self.starts: Array = np.cumsum([0, *(len(self._read(number)) for number in range(count))], dtype=np.int64)
        limits.require_expansion(self._label, len(whole), 8 * int(self.starts[-1]))  # Nulls take no room at all.
        self._valid: set[tuple[int, str]] = set()

    def batch(self, number: int, names: list[str]) -> Any:
        self.check()
        if (batch := _batches.get((self._key, number))) is None:
            batch = self._read(number)
            _batches.put((self._key, number), batch, batch.get_total_buffer_size() + 1024)
        if new := [name for name in names if (number, name) not in self._valid]:
            batch.select(new).validate(full=True)  # Arrow would follow a damaged offset anywhere.
            self._limits.require_small_rows(self._label, batch.select(names), int(self.starts[number]))
            self._valid.update((number, name) for name in new)
        return batch.select(names)


class ArrowFile(Leaf[Any]):
    def __init__(self, file: File, columns: Columns, limits: Limits) -> None:
        self._file, self._columns, self._limits = file, columns, limits

    def __len__(self) -> int:
        return int(self._mapped.starts[-1])

    def is_indexed(self) -> bool:
        return "_mapped" in vars(self)

    @property
    def is_slow_to_seek(self) -> bool:
        return opening.is_slow_to_seek(self._file)

    def label(self) -> str:
        return self._file.label()

    def identity(self) -> object:
        return (len(self), self._file.checksum())

    def block_starts(self) -> Array:
        return even_blocks(len(self), self._mapped.bytes.size)

    def __iter__(self) -> Iterator[Any]:
        streams = opening.can_stream(self._file) and not self.is_indexed()
        return joined(self._streamed() if streams else self._run(0, None))

    def get(self, position: int) -> Any:
        return self._gather(np.array([position]))[0]

    def read(self, positions: Positions) -> Iterator[Any]:
        if isinstance(positions, range) and positions.step == 1:
            return joined(self._run(positions.start, positions.stop))
        return by_chunk(positions, self._gather)

    def column(self, name: str | int) -> Any:
        mapped = self._mapped
        with self._naming_damage():
            rows = RowMaker(self._file, mapped.names, str(name), {})
            return rows.column([mapped.batch(number, rows.stored) for number in range(len(mapped.starts) - 1)])

    @cached_property
    def _mapped(self) -> _Mapped:
        with self._naming_damage():
            return _Mapped(self._file, self._limits)

    @cached_property
    def _rows(self) -> RowMaker:
        return RowMaker(self._file, self._mapped.names, self._columns, {})

    def _run(self, start: int, stop: int | None) -> Iterator[list[Any]]:
        mapped, rows, stop = self._mapped, self._rows, len(self) if stop is None else stop
        first, last = mapped.starts.searchsorted((start + 1, stop)).tolist()
        with self._naming_damage():
            for number in range(first - 1, last if start < stop else 0):
                base = int(mapped.starts[number])
                for piece in _pieces(mapped.batch(number, rows.stored)[max(start - base, 0) : stop - base]):
                    mapped.check()
                    yield rows.records(piece)

    def _gather(self, positions: Array) -> list[Any]:
        mapped, rows, records = self._mapped, self._rows, [None] * len(positions)
        with self._naming_damage():
            for number, which in grouped(mapped.starts.searchsorted(positions, "right") - 1):
                batch = taken(mapped.batch(number, rows.stored), positions[which] - mapped.starts[number])
                for place, record in zip(which.tolist(), rows.records(batch), strict=True):
                    records[place] = record
        return records

    def _streamed(self) -> Iterator[list[Any]]:
        last = bytearray()

        def chunks() -> Iterator[bytes]:
            for chunk in self._file.chunks():
                last[:] = (last + chunk[-8:])[-8:]
                yield chunk

        stream = io.BufferedReader(ChunksAsFile(chunks()))
        is_file = _checked_head(stream.peek(signatures.HEAD_BYTES), self._file).startswith(_MAGIC)
        if is_file:  # Not every writer puts a whole stream in it.
            yield from self._run(0, None)
            return
        with self._naming_damage():
            messages = within_limits(stream, self.label(), self._limits)
            checked = ChunksAsFile(message.serialize().to_pybytes() for message in messages)
            reader, first = pa.ipc.open_stream(io.BufferedReader(checked)), 0
            rows = RowMaker(self._file, reader.schema.names, self._columns, {})
            for batch in (batch.select(rows.stored) for batch in reader):
                batch.validate(full=True)
                self._limits.require_small_rows(self.label(), batch, first)
                first += len(batch)
                yield from map(rows.records, _pieces(batch))
            _require_end(stream, lambda: bytes(last))

    def _naming_damage(self) -> AbstractContextManager[None]:
        return naming_damage(lambda error: f"{self.label()} is a damaged Arrow file ({error}). Replace it.")


def _checked_head(head: bytes, file: File) -> bytes:
    if not signatures.ARROW.match(head):
        raise signatures.is_not(head, file, "an Arrow file")
    return head


def _require_end(stream: Any, last: Callable[[], bytes]) -> None:
    """Arrow stops without a fault at a cut between two batches, and where a second stream begins."""
    if stream.read(1):
        raise ValueError("more follows the end of its stream")
    if last() != _STREAM_END:
        raise ValueError("it has no end, so it was cut short or is still being written")


def _pieces(batch: Any) -> Iterator[Any]:
    step = max(_DECODED_AT_ONCE * len(batch) // (batch.nbytes + 1), 1)
    return (batch.slice(start, step) for start in range(0, len(batch), step))
