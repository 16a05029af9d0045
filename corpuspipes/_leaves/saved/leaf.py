"""Reads a saved folder. The manifest gives every length, so a part is opened only when one of its records is read."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from corpuspipes._bytes.local import LocalBytes
from corpuspipes._errors import CacheError, CorpusError, FileChanged
from corpuspipes._hashing import digest
from corpuspipes._index.base import Array, Index, Positions
from corpuspipes._index.columns import as_array
from corpuspipes._index.iterators import joined
from corpuspipes._index.origins import Origins
from corpuspipes._index.tokens import IDS, Integers, Tokens
from corpuspipes._index.views import Concat
from corpuspipes._leaves.saved import columns
from corpuspipes._leaves.saved.columns import Shape
from corpuspipes._leaves.saved.manifest import MANIFEST, OWN, RECIPE, Batch, Manifest, Part, stored
from corpuspipes._storage.atomic import locked, without_waiting
from corpuspipes._storage.files import OnDisk
from corpuspipes._storage.receipts import Receipt, valid_receipt

SHAPE = b"corpuspipes.shape"

_DECODED_AT_ONCE = 1 << 18  # Bytes


def receipt_of(folder: Path, part: Part) -> Receipt | None:
    """None unless the part is as it was written. Its checksum is taken again only if its time has changed."""
    path, place = folder / part.file, folder / OWN / f"{part.file}.json"
    if not path.exists():
        return None
    receipt = valid_receipt(place, path)
    if receipt is None:
        receipt = Receipt.issue(path, "saved")
        with suppress(CacheError), without_waiting(), locked(place):
            receipt.save(place, path)
    return receipt if (receipt.stamp.size, receipt.crc) == (part.size, part.crc) else None


def missing_part(folder: Path, manifest: Manifest) -> str | None:
    """What a look at the parts' sizes finds wrong."""
    if (listed := sum(batch.records for part in manifest.parts for batch in part.batches)) != manifest.records:
        return f"{MANIFEST} lists parts with {listed:,} records, and was written with {manifest.records:,}"
    for part in manifest.parts:
        try:
            if (size := (folder / part.file).stat().st_size) != part.size:
                return f"{part.file} has {size:,} bytes, and was written with {part.size:,}"
        except FileNotFoundError:
            return f"{part.file} is missing"
    return None


def _fetched(folder: Path, part: Part) -> OnDisk:
    if (receipt := receipt_of(folder, part)) is None:
        raise _gone(folder, part)
    return OnDisk(folder / part.file, receipt.stamp, receipt.origin, receipt.crc, partial(_fetched, folder, part))


def _gone(folder: Path, part: Part) -> FileChanged:
    return FileChanged(
        f"{folder / part.file} is damaged or gone. If the folder was saved anew, load it again. Otherwise copy the "
        "part again, or delete it and save with overwrite=True."
    )


class _File:
    """One part, opened. Its arrays lie in a map of the file, which needs no descriptor."""

    def __init__(self, folder: Path, part: Part) -> None:
        on_disk = _fetched(folder, part)
        self.bytes = LocalBytes(on_disk)
        with pa.memory_map(str(on_disk.path)) as file:
            self.whole = file.read_buffer()
        self.check()
        reader = pa.ipc.open_file(self.whole)
        self.shape = msgspec.json.decode(reader.schema.metadata[SHAPE], type=Shape)
        self.batches = [reader.get_batch(number) for number in range(reader.num_record_batches)]

    def check(self) -> None:
        self.bytes.read(0, 0)


class _Opener:
    def __init__(self, folder: Path, part: Part) -> None:
        self.folder, self.part = folder, part

    @cached_property
    def file(self) -> _File:
        try:
            return _File(self.folder, self.part)
        except FileNotFoundError:  # An overwrite has just deleted it.
            raise _gone(self.folder, self.part) from None


class BatchLeaf(Index[Any]):
    def __init__(self, opener: _Opener, number: int, batch: Batch) -> None:
        self.opener, self.number, self.batch = opener, number, batch

    def __len__(self) -> int:
        return self.batch.records

    def identity(self) -> object:
        return (self.batch.records, self.batch.crc)

    def label(self) -> str:
        return str(self.opener.folder)

    @cached_property
    def array(self) -> Any:
        return self.opener.file.batches[self.number].column(0)

    @property
    def shape(self) -> Shape:
        return self.opener.file.shape

    def column(self, name: str | int) -> Any:
        self.opener.file.check()
        if self.shape.kind == "json" or self.array.null_count:  # The records are not all alike.
            try:
                return as_array([record[name] for record in self.read(range(len(self)))])
            except (LookupError, TypeError):
                raise CorpusError(f"Only some records in {self.label()} have the field {name!r}.") from None
        if str(name) not in self.shape.keys:
            raise CorpusError(f"The records in {self.label()} have no field {name!r}, but {list(self.shape.keys)}.")
        array, shape = self.array.field(str(name)), self.shape.items[self.shape.keys.index(str(name))]
        if shape.kind in ("int", "float", "bool") and not array.null_count:
            return array.to_numpy(zero_copy_only=False)
        return as_array(columns.decode(array, shape))

    @cached_property
    def _step(self) -> int:
        return max(1, int(_DECODED_AT_ONCE * len(self) // (self.array.get_total_buffer_size() + 1)))

    def get(self, position: int) -> Any:
        return next(iter(self._decode(range(position, position + 1))))

    def read(self, positions: Positions) -> Iterator[Any]:
        return joined(self.blocks(positions))

    def blocks(self, positions: Positions) -> Iterator[Iterable[Any]]:
        for start in range(0, len(positions), self._step):
            yield self._decode(positions[start : start + self._step])

    def _decode(self, positions: Positions) -> Iterable[Any]:
        file, array = self.opener.file, self.array
        file.check()  # Touching a map past the end of a truncated file would kill the process.
        if len(positions) == 1 or (isinstance(positions, range) and positions.step == 1):
            chosen = array.slice(positions[0], len(positions))
        else:
            chosen = array.take(np.asarray(positions))
        records = columns.rows(chosen, file.shape)
        file.check()
        return records

    def locate(self, positions: Array) -> Origins:
        file = self.opener.file
        file.check()
        origins = file.batches[self.number].column(1).take(positions)
        files, numbers = origins.flatten().flatten()
        lengths = origins.value_lengths().to_numpy()
        if not lengths.all():
            raise CorpusError(
                f"The records in {self.label()} were saved from a pipe that could not say where they lay: a "
                "DatasetReader's, or one with a stage that regroups records. Put a name in each before saving."
            )
        labels = files.dictionary.to_numpy(zero_copy_only=False)[files.indices.to_numpy()]
        return Origins(np.arange(len(positions)).repeat(lengths), labels, numbers.to_numpy())

    def tokens(self) -> Tokens | None:
        return self._tokens

    @cached_property
    def _tokens(self) -> Tokens | None:
        return _Tokens(self) if self.opener.part.types() else None


class _Field(NamedTuple):
    """As it lies in the file's map."""

    offsets: Integers
    values: Integers
    at: int | None  # The byte where the values start, unless they had to be copied.


class _Tokens(Tokens):
    def __init__(self, leaf: BatchLeaf) -> None:
        self._leaf, self._fields = leaf, dict[str, _Field]()

    @property
    def total(self) -> int:
        return self._leaf.batch.tokens or 0

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.types[IDS])

    @cached_property
    def types(self) -> Mapping[str, np.dtype[Any] | None]:
        return {name: np.dtype(kind) if kind else None for name, kind in self._leaf.opener.part.types().items()}

    @property
    def offsets(self) -> Integers:
        self._leaf.opener.file.check()
        return self._field(IDS).offsets

    def read(self, start: int, stop: int, name: str = IDS) -> Integers:
        _, values, at = self._field(name)
        if at is None:
            return values[start:stop]
        data = self._leaf.opener.file.bytes.read(at + start * values.itemsize, at + stop * values.itemsize)
        return np.frombuffer(data, values.dtype)

    def fields(self, start: int, stop: int, names: Sequence[str]) -> Sequence[Integers]:
        return [self.read(start, stop, name) for name in names]

    def mapped(self, name: str = IDS) -> Integers:
        self._leaf.opener.file.check()
        return self._field(name).values

    def _field(self, name: str) -> _Field:
        if name not in self._fields:
            array = self._leaf.array.field(name) if self._leaf.opener.part.fields else self._leaf.array
            offsets, dtype = np.frombuffer(array.buffers()[1], np.int64, len(array) + 1), np.dtype(self.types[name])
            if not self.total or dtype.kind == "b":  # Arrow keeps truth values as bits.
                self._fields[name] = _Field(offsets, array.values.to_numpy(zero_copy_only=False).astype(dtype), None)
            else:
                data = array.buffers()[3]
                at = data.address - self._leaf.opener.file.whole.address
                self._fields[name] = _Field(offsets, np.frombuffer(data, dtype, self.total), at)
        return self._fields[name]


class _Batches(Concat[Any]):
    parts: tuple[BatchLeaf, ...]

    def __iter__(self) -> Iterator[Any]:
        return joined(block for leaf in self.parts for block in leaf.blocks(range(len(leaf))))


class Folder(NamedTuple):
    records: Index[Any]
    parts: list[list[BatchLeaf]]
    jobs: int
    holds_tokens: bool
    vocabulary: bytes


def open_folder(folder: Path, earlier: tuple[int, str] | None = None) -> Folder:
    """`earlier` is the number of jobs and the digest of their records at a first opening. An append adds more."""
    manifest = _manifest(folder)
    if earlier is None and (problem := missing_part(folder, manifest)):
        raise CorpusError(f"{folder} is not whole: {problem}. Copy it again, or save with overwrite=True.")
    jobs = earlier[0] if earlier else len(manifest.samples)
    openers = [_Opener(folder, part) for part in manifest.parts if not earlier or part.job < jobs]
    parts = [[BatchLeaf(opener, *each) for each in enumerate(opener.part.batches)] for opener in openers]
    index = _Batches(*(leaf for part in parts for leaf in part))
    if earlier is not None and earlier[1] != digest(index.identity()):
        raise FileChanged(f"{folder} was saved anew after it had been loaded. Load it again.")
    return Folder(index, parts, jobs, all(opener.part.types() for opener in openers), manifest.vocabulary)


def _manifest(folder: Path) -> Manifest:
    manifest = stored(folder / MANIFEST, Manifest)
    if manifest is None and (folder / RECIPE).exists():
        raise CorpusError(f"{folder} is only partly saved. Call save() again, which goes on from the finished parts.")
    if manifest is None:
        raise FileNotFoundError(f"{folder} has no {MANIFEST}. Name a folder that save() has written.")
    return manifest
