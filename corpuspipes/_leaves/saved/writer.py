"""Writes one part: an Arrow IPC file with a column of records, and one that says where each came from."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
import pyarrow as pa

from corpuspipes._index.flat import Block
from corpuspipes._index.origins import Origins
from corpuspipes._leaves.saved import columns
from corpuspipes._leaves.saved.checking import records_crc, schema_crc
from corpuspipes._leaves.saved.columns import Shape
from corpuspipes._leaves.saved.manifest import Batch, Part
from corpuspipes._leaves.saved.opening import SHAPE
from corpuspipes._leaves.saved.sites import Site
from corpuspipes._storage.atomic import temporary
from corpuspipes._storage.receipts import Receipt

_BLOCK_BYTES = 1 << 19  # As Python objects, tokens take twenty times as much.
_BATCH_BYTES = 1 << 24


class PartWriter:
    """Takes blocks of records. A file has one schema, so a block that needs a wider one has the file written anew."""

    def __init__(self, target: Path, sources: Sequence[Path]) -> None:
        self._sources = sources
        self._target, self._shape, self._cleanup = target, Shape(), ExitStack()
        self._labels: dict[str, int] = {}
        self._start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def add(self, records: list[Any] | Block, origins: Origins) -> int:
        """Returns their size."""
        if isinstance(records, list):
            shape, array = columns.encode(records, self._shape)
        else:
            shape, array = columns.encode_block(records, self._shape)
        if shape != self._shape:
            self._widen(shape)
        self._hold(array, self._encode_origins(origins, len(array)))
        return int(array.nbytes)

    def finish(self, site: Site, number: int) -> Part | None:
        """Publish the part, if it has records. Its checksum is in its name, so no racing writer can change it."""
        self._close()
        if not self._batches:
            return None
        receipt = Receipt.issue(self._path, "saved")
        name = f"part-{number:05}-{receipt.crc:08x}.arrow"
        counted = all(batch.tokens is not None for batch in self._batches)
        token_type = (self._shape.items[0].dtype or "uint8") if counted and not self._fields else None
        fields = self._fields if counted else {}
        part = Part(name, receipt.stamp.size, receipt.crc, token_type, tuple(self._batches), fields, self._schema_crc)
        site.put(self._path, part)
        return part

    def _start(self) -> None:
        self._file = self._cleanup.enter_context(temporary(self._target, self._sources))
        self._path = Path(self._file.name)
        self._writer: Any = None
        self._batches: list[Batch] = []
        self._held: list[tuple[Any, Any]] = []
        self._held_bytes = 0
        self._fields: dict[str, str | None] = {}

    def _hold(self, records: Any, origins: Any) -> None:
        self._held.append((records, origins))
        self._held_bytes += records.nbytes + origins.nbytes
        if self._held_bytes >= _BATCH_BYTES:
            self._flush()

    def _flush(self) -> None:
        records, origins = map(pa.concat_arrays, zip(*self._held, strict=True))
        self._held, self._held_bytes = [], 0
        files, numbers = origins.values.flatten()
        self._labels = self._labels or {"": 0}  # Arrow cannot add to an empty dictionary.
        labels = pa.array([label.encode(errors="backslashreplace") for label in self._labels], pa.string())
        named = pa.StructArray.from_arrays([pa.DictionaryArray.from_arrays(files, labels), numbers], ["file", "record"])
        batch = pa.record_batch([records, pa.ListArray.from_arrays(origins.offsets, named)], ["record", "origins"])
        if self._writer is None:
            schema = batch.schema.with_metadata({SHAPE: msgspec.json.encode(self._shape)})
            self._schema_crc = schema_crc(schema)
            options = pa.ipc.IpcWriteOptions(emit_dictionary_deltas=True)
            self._writer = pa.ipc.new_file(self._file, schema, options=options)
        self._writer.write_batch(batch)
        crc = records_crc(batch)
        self._batches.append(Batch(len(records), columns.count_tokens(records, self._shape), crc))
        if self._shape.kind == "dict" and self._batches[-1].tokens is not None:
            types = columns.field_types(records)
            self._fields = {name: self._fields.get(name, kind) and kind for name, kind in types.items()}

    def _close(self) -> None:
        if self._held:
            self._flush()
        if self._writer is not None:
            self._writer.close()
        self._file.close()

    def _widen(self, shape: Shape) -> None:
        held, self._held = self._held, []
        self._close()
        path, written, narrower, self._shape = self._path, bool(self._batches), self._shape, shape
        self._start()
        for records, origins in chain(_written(path) if written else (), held):
            step = max(1, _BLOCK_BYTES * len(records) // (records.nbytes + 1))
            for start in range(0, len(records), step):
                values = columns.decode(records.slice(start, step), narrower)
                self._hold(columns.encode(values, shape)[1], origins.slice(start, step))
        path.unlink(missing_ok=True)

    def _encode_origins(self, origins: Origins, count: int) -> Any:
        labels = origins.files.tolist()
        for label in dict.fromkeys(labels):
            self._labels.setdefault(label, len(self._labels))
        files = np.fromiter(map(self._labels.__getitem__, labels), np.int32, len(labels))
        return _origins(origins.asked.searchsorted(np.arange(count + 1)), files, origins.numbers)


def _origins(offsets: Any, files: Any, numbers: Any) -> Any:
    return pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays([files, numbers], ["file", "record"]))


def _written(path: Path) -> Iterator[tuple[Any, Any]]:
    with pa.OSFile(str(path)) as file:
        reader = pa.ipc.open_file(file)
        for records, origins in (reader.get_batch(number).columns for number in range(reader.num_record_batches)):
            files, numbers = origins.values.flatten()
            yield records, _origins(origins.offsets, files.indices, numbers)
