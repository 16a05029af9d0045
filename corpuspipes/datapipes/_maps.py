"""How a seekable tree behaves as a map-style dataset."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any, SupportsIndex, TypeVar, overload

import numpy as np
from torch.utils.data import MapDataPipe

from corpuspipes._index.base import Index, origins_of
from corpuspipes._index.iterators import steady
from corpuspipes._ops.base import Node
from corpuspipes._ops.ordering import AsMap
from corpuspipes._ops.shard import Epoch
from corpuspipes.datapipes._graphs import OurMap

T_co = TypeVar("T_co", covariant=True)


class BaseMap(OurMap, MapDataPipe[T_co]):
    def __init__(self, tree: Node) -> None:
        self._tree, self._pinned = tree, False
        self._index: Index[T_co] | None = None
        self._length = 0

    def _fixed(self) -> Node:
        """One order for every rank and worker, even after shuffle()."""
        return Node(AsMap(), self._tree)

    def _open(self) -> Index[T_co]:
        if self._index is None:
            index = self._fixed().open(Epoch(None))
            self._length, self._index = len(index), index
        return self._index

    def __len__(self) -> int:
        self._open()
        return self._length

    @overload
    def __getitem__(self, index: SupportsIndex) -> T_co: ...
    @overload
    def __getitem__(self, index: slice) -> list[T_co]: ...
    def __getitem__(self, index: SupportsIndex | slice) -> T_co | list[T_co]:
        if type(index) is int and 0 <= index < self._length and self._index is not None:
            return self._index.get(index)
        if isinstance(index, slice):
            positions = range(len(self))[index]
            ascending = positions.step > 0
            records = list(self._open().read(positions if ascending else positions[::-1])) if positions else []
            return records if ascending else records[::-1]
        return self._open().get(self._position(index))

    def __getitems__(self, indices: Sequence[SupportsIndex]) -> list[T_co]:
        """The records at `indices`, read together, which is faster than one by one."""
        index, length = self._open(), self._length
        positions = [i if type(i) is int and 0 <= i < length else self._position(i) for i in indices]
        return list(index.read(np.array(positions, np.int64)))

    def __iter__(self) -> Iterator[T_co]:
        return steady(iter(self._open()))

    def __repr__(self) -> str:
        return repr(self._fixed())

    __str__ = __repr__

    def locate(self, position: int) -> list[tuple[str, int]]:
        """The (file, record number) of everything that went into record `position`, as `Records.locate` gives.

        Args:
            position: Which record of this map, from 0.

        Example:
            >>> import corpuspipes as cp
            >>> cp.files("abcd.txt").read_lines().to_map_dataset().locate(2)
            [('...abcd.txt', 2)]
        """
        return origins_of(self._open(), position)

    def _pin_once(self) -> None:
        if not self._pinned:
            self._pinned = True
            self._tree.pin()

    def _position(self, index: SupportsIndex) -> int:
        position, length = operator.index(index), len(self)
        if not -length <= position < length:
            raise IndexError(f"Index {position} is out of range for {length:,} records")
        return position % length

    def __getstate__(self) -> dict[str, Any]:
        if MapDataPipe.getstate_hook is not None:  # torch is walking the graph, and a map shows it no inputs.
            return {}
        # From the sources up, because pickle would follow a long chain by recursion.
        return {"_nodes": self._tree.walk(), **vars(self), "_index": None, "_length": 0}
