"""The rows of one Parquet file."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from corpuspipes._bytes import opening
from corpuspipes._bytes.background import Started, side_by_side
from corpuspipes._bytes.base import ByteSource
from corpuspipes._errors import changed
from corpuspipes._index.base import Array, Positions, by_chunk, grouped
from corpuspipes._index.iterators import joined
from corpuspipes._leaves.base import Leaf
from corpuspipes._leaves.limits import Limits
from corpuspipes._leaves.parquet.groups import LARGEST_FETCHED_WHOLE, Groups
from corpuspipes._leaves.recent import Recent
from corpuspipes._leaves.tables import Columns, partitions_of, taken
from corpuspipes._storage.files import File

_GROUPS_AHEAD = 16
_PARSED_FOOTER = 5  # About how many times its stored size a footer takes in memory.
_footers, _batches, _cursors = Recent(128 << 20), Recent(64 << 20), Recent(64 << 20)


@dataclass(frozen=True)
class ParquetReader:
    columns: Columns = None
    limits: Limits = field(default_factory=Limits, compare=False, repr=False)

    def open(self, file: File) -> "ParquetFile":
        return ParquetFile(file, self.columns, self.limits)

    def name_of(self, file: File) -> str:
        """With the folders that its records may have values from."""
        chosen = [self.columns] if isinstance(self.columns, str) else self.columns
        used = (f"{name}={value}/" for name, value in partitions_of(file).items() if not chosen or name in chosen)
        return "".join(used) + file.name


class ParquetFile(Leaf[Any]):
    def __init__(self, file: File, columns: Columns, limits: Limits) -> None:
        self._file, self._columns, self._limits = file, columns, limits
        self._source: ByteSource | None = None
        self._key = object()  # For what is kept of this leaf, which must not keep the leaf itself.

    def __len__(self) -> int:
        return int(self._groups().starts[-1])

    def is_indexed(self) -> bool:
        return self._source is not None

    @property
    def is_slow_to_seek(self) -> bool:
        return True

    def label(self) -> str:
        return self._file.label()

    def identity(self) -> object:
        return (len(self), self._groups().crc)

    def block_starts(self) -> Array:
        return np.unique(self._groups().starts)[:-1]

    def start(self, halfway: Callable[[], object]) -> Iterator[Any]:
        return self._begun(self._run(0, None, halfway))

    def __iter__(self) -> Iterator[Any]:
        return self.start(lambda: None)

    def get(self, position: int) -> Any:
        groups = self._groups()
        group = int(groups.starts.searchsorted(position, "right")) - 1
        number, place = divmod(position - int(groups.starts[group]), groups.batch_rows(group))
        return self._records(groups, self._batch(groups, group, number).slice(place, 1))[0]

    def read(self, positions: Positions) -> Iterator[Any]:
        if isinstance(positions, range) and positions.step == 1:
            return self._begun(self._run(positions.start, positions.stop, lambda: None))
        return by_chunk(positions, self._gather)

    def column(self, name: str | int) -> Any:
        alone = ParquetFile(self._file, str(name), self._limits)
        groups = alone._groups()
        if groups.crc != self._groups().crc:
            raise changed(self.label())
        return groups.maker.column(list(alone._batches_between(groups, 0, len(alone))))

    def _begun(self, pieces: Iterator[Iterable[Any]]) -> Iterator[Any]:
        return joined(Started(pieces) if self._file.is_remote else pieces)

    def _groups(self) -> Groups:
        groups: Groups | None = _footers.get(self._key)
        if groups is None:
            source = self._source or opening.seekable(self._file)
            groups, self._source = Groups(self._file, source, self._columns, self._limits), source
            _footers.put(self._key, groups, _PARSED_FOOTER * groups.footer_bytes + (64 << 10))
        return groups

    def _run(self, start: int, stop: int | None, halfway: Callable[[], object]) -> Iterator[list[Any]]:
        groups = self._groups()
        stop = int(groups.starts[-1]) if stop is None else stop
        done = start
        for batch in self._batches_between(groups, start, stop):
            yield self._records(groups, batch)
            done += len(batch)
            if 2 * done >= stop and self._file.is_remote:
                halfway()

    def _batches_between(self, groups: Groups, start: int, stop: int) -> Iterator[Any]:
        first, last = groups.starts.searchsorted((start + 1, stop)).tolist()
        coming: deque[tuple[Iterator[Any], int]] = deque()
        for group in range(first - 1, last if start < stop else 0):
            base, rows = int(groups.starts[group]), groups.rows(group)
            if start > base or stop < base + rows:
                coming.append((self._part_of(groups, group, max(start - base, 0), min(stop - base, rows)), 0))
            elif rows:
                coming.append((groups.batches(group), groups.stored_bytes(group)))
            # Remote groups arrive side by side, more of them the longer the read has gone on.
            ahead = min(2 + group - first, _GROUPS_AHEAD) * self._file.is_remote
            while len(coming) > ahead or (len(coming) > 1 and sum(size for _, size in coming) > LARGEST_FETCHED_WHOLE):
                yield from coming.popleft()[0]
        while coming:
            yield from coming.popleft()[0]

    def _part_of(self, groups: Groups, group: int, start: int, stop: int) -> Iterator[Any]:
        size = groups.batch_rows(group)
        for number in range(start // size, -(-stop // size)):
            yield self._batch(groups, group, number)[max(start - number * size, 0) : stop - number * size]

    def _batch(self, groups: Groups, group: int, number: int) -> Any:
        """A group decodes only from its start. So its batches are kept for a while, and so is the place reached."""
        batch = _batches.get((self._key, group, number))
        if batch is None:
            cursor = _cursors.take((self._key, group))
            reached, batches = cursor if cursor and cursor[0] <= number else (0, groups.batches(group))
            small = groups.stored_bytes(group) <= LARGEST_FETCHED_WHOLE
            for passed in range(reached, number + 1):
                batch = next(batches)
                if small or passed == number:
                    _batches.put((self._key, group, passed), batch, batch.get_total_buffer_size() + 1024)
            if (number + 1) * groups.batch_rows(group) < groups.rows(group):
                held = min(groups.stored_bytes(group), LARGEST_FETCHED_WHOLE) + (1 << 20)
                _cursors.put((self._key, group), (number + 1, batches), held)
        return batch

    def _gather(self, positions: Array) -> list[Any]:
        groups, records = self._groups(), [None] * len(positions)

        def fill(share: tuple[int, Array]) -> None:
            group, which = share
            numbers, places = np.divmod(positions[which] - groups.starts[group], groups.batch_rows(group))
            for number, some in grouped(numbers):
                rows = self._records(groups, taken(self._batch(groups, group, number), places[some]))
                for i, row in zip(which[some].tolist(), rows, strict=True):
                    records[i] = row

        shares = grouped(groups.starts.searchsorted(positions, "right") - 1)
        side_by_side(fill, shares) if self._file.is_remote else list(map(fill, shares))
        return records

    def _records(self, groups: Groups, batch: Any) -> list[Any]:
        with groups.naming_damage("a value"):
            return groups.maker.records(batch)
