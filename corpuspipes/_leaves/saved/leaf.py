"""Reads a saved folder. The manifest gives every length, so a part is opened only when one of its records is read."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from corpuspipes._errors import CorpusError, FileChanged
from corpuspipes._hashing import digest
from corpuspipes._index.base import Array, Index, Notice, Positions
from corpuspipes._index.blocks import PLAIN_BLOCK
from corpuspipes._index.columns import as_array
from corpuspipes._index.iterators import joined
from corpuspipes._index.origins import Origins
from corpuspipes._index.tokens import IDS, Integers, Tokens
from corpuspipes._index.views import Concat
from corpuspipes._leaves.saved import columns
from corpuspipes._leaves.saved.columns import Shape
from corpuspipes._leaves.saved.manifest import MANIFEST, RECIPE, Batch, Manifest, Stage, decoded
from corpuspipes._leaves.saved.opening import Opener, openers_of
from corpuspipes._leaves.saved.sites import Bucket, Disk, Site
from corpuspipes._storage.stores import NotThere

_DECODED_AT_ONCE = 1 << 18  # Bytes
_OFFSET = np.dtype(np.int64)
_SHUFFLE_COST = (
    "A global shuffle over a remote folder that is larger than cache_limit= fetches it over and over. Use "
    'shuffle(by="blocks") on the pipe, and no shuffle=True on the loader.'
)


def missing_part(manifest: Manifest, sizes: Mapping[str, int] | None) -> str | None:
    """What is wrong with its count, or with the `sizes` of the folder's files if those are known."""
    if (listed := sum(batch.records for part in manifest.parts for batch in part.batches)) != manifest.records:
        return f"{MANIFEST} lists parts with {listed:,} records, and was written with {manifest.records:,}"
    if sizes is None:
        return None
    for part in manifest.parts:
        if (size := sizes.get(part.file)) is None:
            return f"{part.file} is missing"
        if size != part.size:
            return f"{part.file} has {size:,} bytes, and was written with {part.size:,}"
    return None


class BatchLeaf(Index[Any]):
    def __init__(self, opener: Opener, number: int, batch: Batch) -> None:
        self.opener, self.number, self.batch = opener, number, batch

    def __len__(self) -> int:
        return self.batch.records

    def identity(self) -> object:
        return (self.batch.records, self.batch.crc)

    def label(self) -> str:
        return str(self.opener.site)

    def block_starts(self) -> Array:
        return np.arange(0, len(self), PLAIN_BLOCK)

    @property
    def array(self) -> Any:
        return self.opener.file.records(self.number)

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
        self.opener.file.records(self.number)
        origins = self.opener.origins(self.number).take(positions)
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
        return _Tokens(self) if self.opener.types else None


class _Field(NamedTuple):
    """As it lies in the file's map."""

    offsets: Integers
    values: Integers
    at: int | None  # The byte where the values start, unless they had to be copied.


class _Tokens(Tokens):
    def __init__(self, leaf: BatchLeaf) -> None:
        self._leaf = leaf

    @property
    def total(self) -> int:
        return self._leaf.batch.tokens or 0

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.types[IDS])

    @property
    def types(self) -> Mapping[str, np.dtype[Any] | None]:
        return self._leaf.opener.types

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
        leaf, file = self._leaf, self._leaf.opener.file
        if (found := file.fields.get((leaf.number, name))) is None:
            array = file.checked(leaf.number).field(name) if leaf.opener.part.fields else file.checked(leaf.number)
            offsets, dtype = file.view(array.buffers()[1], _OFFSET, len(array) + 1), np.dtype(self.types[name])
            if not self.total or dtype.kind == "b":  # Arrow keeps truth values as bits.
                found = _Field(offsets, array.values.to_numpy(zero_copy_only=False).astype(dtype), None)
            else:
                data = array.buffers()[3]
                found = _Field(offsets, file.view(data, dtype, self.total), file.place_of(data))
            file.fields[leaf.number, name] = found
        return cast(_Field, found)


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
    stages: tuple[Stage, ...]


def open_folder(folder: Site, earlier: tuple[int, str] | None = None) -> Folder:
    """`earlier` is the number of jobs and the digest of their records at a first opening. An append adds more."""
    manifest = _manifest(folder)
    if earlier is None and (problem := missing_part(manifest, folder.listed() if isinstance(folder, Disk) else None)):
        raise CorpusError(f"{folder} is not whole: {problem}. Copy it again, or save with overwrite=True.")
    jobs = earlier[0] if earlier else len(manifest.samples)
    own = [part for part in manifest.parts if not earlier or part.job < jobs]
    parts = [
        [BatchLeaf(*place, batch) for place, batch in zip(openers_of(folder, part), part.batches, strict=True)]
        for part in own
    ]
    index = _Batches(*(leaf for part in parts for leaf in part))
    if isinstance(folder, Bucket) and (folder.caching.limit or float("inf")) < sum(part.size for part in own):
        index.if_shuffled = Notice(_SHUFFLE_COST)
    if earlier is not None and earlier[1] != digest(index.identity()):
        raise FileChanged(f"{folder} was saved anew after it had been loaded. Load it again.")
    return Folder(index, parts, jobs, all(part.types() for part in own), manifest.vocabulary, manifest.stages)


def _manifest(folder: Site) -> Manifest:
    def read(name: str) -> bytes | None:
        with suppress(NotThere):  # Through the cache, which then serves offline.
            return b"".join(folder.file(name).fetch().chunks()) if isinstance(folder, Bucket) else folder.read(name)
        return None

    if (data := read(MANIFEST)) is not None:
        return decoded(data, Manifest, f"{folder}/{MANIFEST}")
    if read(RECIPE) is not None:
        raise CorpusError(f"{folder} is only partly saved. Call save() again, which goes on from the finished parts.")
    raise FileNotFoundError(f"{folder} has no {MANIFEST}. Name a folder that save() has written.")
