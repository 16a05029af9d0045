"""Some of an index's records, in their order, as one bit for each says."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, compress
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from corpuspipes._errors import FileChanged
from corpuspipes._index.base import Array, Index, Positions, Routed
from corpuspipes._index.graph import inputs_first
from corpuspipes._index.iterators import joined

T = TypeVar("T")

ROW = 64  # The bytes of bits that are counted together.
_AT_ONCE = 1 << 14
_SPARSE = 4  # With fewer than one in so many kept, seeking to each is quicker than reading all.
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
_ONES = _BITS.sum(1, np.uint8)
_NTH = np.argsort(1 - _BITS, axis=1, kind="stable")  # Where each byte has its n-th one.


class Bits:
    """`rows` has `ROW` bytes in each row, and ends with a zero."""

    def __init__(self, rows: NDArray[np.uint8]) -> None:
        self.rows = rows
        counts = [_ONES.take(some).sum(1, np.int64) for some in _in_pieces(rows)]
        self._before = np.concatenate([[0], *counts]).cumsum()

    def ones_before(self, places: Array) -> Array:
        def count(some: Array) -> Array:
            rows, inside = np.divmod(some, 8 * ROW)
            earlier = np.unpackbits(self.rows[rows], axis=1) & (np.arange(8 * ROW) < inside[:, None])
            return np.asarray(self._before[rows] + earlier.sum(1, np.int64))

        return np.concatenate([count(some) for some in _in_pieces(places)])

    def places_of(self, ones: Array) -> Array:
        """Where the n-th one is, for each n."""

        def find(some: Array) -> Array:
            rows, each = self._before.searchsorted(some, "right") - 1, np.arange(len(some))
            values, left = self.rows[rows], (some - self._before[rows]).astype(np.int16)
            counts = _ONES.take(values).cumsum(1, np.int16)
            byte = (counts > left[:, None]).argmax(1)
            value = values[each, byte]
            return np.asarray((rows * ROW + byte) * 8 + _NTH[value, left - counts[each, byte] + _ONES[value]])

        return np.concatenate([find(some) for some in _in_pieces(ones)])

    def between(self, start: int, stop: int) -> Iterator[bytes]:
        """A byte for each bit."""
        for first in range(start, stop, 8 * _AT_ONCE):
            last = min(first + 8 * _AT_ONCE, stop)
            yield np.unpackbits(self.rows.ravel()[first // 8 : -(-last // 8)])[first % 8 :][: last - first].tobytes()


def _in_pieces(values: NDArray[Any]) -> list[NDArray[Any]]:
    return [values[start : start + _AT_ONCE] for start in range(0, max(len(values), 1), _AT_ONCE)]


class Masked(Routed[T]):
    """The source has a record for each of the bits in `span`."""

    def __init__(self, source: Index[T], bits: Bits, span: range, mark: object) -> None:
        self.made_from(source)
        self.source, self._bits, self._span, self._mark = source, bits, span, mark
        self._first, self._last = bits.ones_before(np.array([span.start, span.stop])).tolist()

    @cached_property
    def _reads_all(self) -> bool:
        indexes: list[Any] = inputs_first(self.source, lambda index: index.parts)
        return _SPARSE * len(self) >= len(self._span) or any(getattr(i, "is_slow_to_seek", False) for i in indexes)

    def __len__(self) -> int:
        return int(self._last - self._first)

    def identity(self) -> object:
        return ("kept", self._mark, self.source.identity())

    def label(self) -> str:
        return self.source.label()

    def route(self, positions: Array) -> tuple[None, Array]:
        return None, self._bits.places_of(positions + self._first) - self._span.start

    def kept_before(self, places: Array) -> Array:
        """For positions of the source."""
        return np.asarray(self._bits.ones_before(places + self._span.start) - self._first)

    def fences(self) -> Sequence[int]:
        return sorted({*self.kept_before(np.array(self.source.fences(), np.int64)).tolist()} - {0, len(self)})

    def get(self, position: int) -> T:
        self._require_length()
        return super().get(position)

    def read(self, positions: Positions) -> Iterator[T]:
        self._require_length()
        if not (self._reads_all and isinstance(positions, range) and positions.step == 1 and positions):
            return super().read(positions)
        start, last = self.route(np.array([positions[0], positions[-1]]))[1].tolist()
        return joined([compress(self.source.read(range(start, last + 1)), self._flags(self._span[start : last + 1]))])

    def __iter__(self) -> Iterator[T]:
        return joined([self._in_order()]) if self._reads_all else super().__iter__()

    def _in_order(self) -> Iterator[T]:
        flags = self._flags(self._span)
        for record in self.source:
            if (flag := next(flags, None)) is None:
                raise self._changed()
            if flag:
                yield record
        if next(flags, None) is not None:
            raise self._changed()

    def _flags(self, span: range) -> Iterator[int]:
        return chain.from_iterable(self._bits.between(span.start, span.stop))

    def _require_length(self) -> None:
        if len(self.source) != len(self._span):
            raise self._changed()

    def _changed(self) -> FileChanged:
        return FileChanged(f"{self.label()} had {len(self._span):,} records when some were chosen. Make the pipe anew.")
