"""Random access to any pipe."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, SupportsIndex, TypeVar, overload

import numpy as np
from torch.utils.data import IterDataPipe, MapDataPipe

from corpuspipes._index.base import Index, origins_of
from corpuspipes._index.iterators import steady
from corpuspipes._index.plans import Epoch, Plan, Settled
from corpuspipes._leaves.spool import Spooled
from corpuspipes.datapipes._fixed_order import Fixed, same_everywhere
from corpuspipes.datapipes._flows import Flow
from corpuspipes.datapipes._records import Records
from corpuspipes.datapipes._steering import samplers
from corpuspipes.datapipes._steering.graphs import OurMap
from corpuspipes.datapipes._steering.patches import pin_maps
from corpuspipes.datapipes._steering.steered import prepare_over_map

T_co = TypeVar("T_co", covariant=True)


class IterToMapConverter(OurMap, MapDataPipe[T_co]):
    """Record `i` of a pipe, as a map-style dataset (functional name: `to_map_dataset`).

    A seekable pipe is read through its checkpoints. Any other iterable is written once to a temporary file,
    at first use. Unlike torchdata's class of this name, the keys are positions.

    Args:
        source_datapipe: A pipe, or any other iterable whose records pickle.

    Example:
        >>> import corpuspipes as cp
        >>> letters = cp.files("abcd.txt").read_lines().to_map_dataset()
        >>> len(letters), letters[0], letters[-1], letters[1:3]
        (4, 'a', 'd', ['b', 'c'])
    """

    def __init__(self, source_datapipe: Iterable[T_co]) -> None:
        # Only a plan is kept. A pipe would show in the graph, and DataLoader would shard it.
        source: Any = source_datapipe
        self._former: Flow | None = (
            source._flow.former if isinstance(source, Records) else getattr(source, "_former", None)
        )
        ours = isinstance(source, IterDataPipe | IterToMapConverter)
        self._text = f"{source if ours else type(source).__name__}.to_map_dataset()"
        self._pinned = False
        if not isinstance(source, Records | IterToMapConverter):
            self._plan: Plan[T_co] = Spooled(same_everywhere(source))
        else:
            self._plan = source._plan
        self._index: Index[T_co] | None = None
        self._length = 0

    def _open(self) -> Index[T_co]:
        if self._index is None:
            index = self._plan.open(Epoch(0))  # One order for every rank and worker, even after shuffle().
            self._length, self._index = len(index), index
        return self._index

    def __len__(self) -> int:
        samplers.on_length()
        return self._count()

    def _count(self) -> int:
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
            positions = range(self._count())[index]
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
        return self._text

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

    def to_iter_datapipe(self, indices: Sequence[int] | None = None) -> Records[T_co]:
        """These records, or those at `indices`, as a seekable pipe that shards itself.

        Args:
            indices: The positions to read, in that order. By default all.

        Example:
            >>> import corpuspipes as cp
            >>> list(cp.datapipes.IterToMapConverter(["red", "kite"]).to_iter_datapipe([1]))
            ['kite']
        """
        return self._as_records() if indices is None else Records.select(self._as_records(), indices)

    @property
    def set_seed(self) -> Callable[[int], None]:
        """For loaders, which call it on every node as they start. The map's order does not change.

        Example:
            >>> import corpuspipes as cp
            >>> letters = cp.files("abcd.txt").read_lines().to_map_dataset()
            >>> letters.set_seed(7)
            >>> letters[0]
            'a'
        """
        return self._start_epoch

    def _start_epoch(self, seed: int) -> None:
        prepare_over_map(seed)

    def _as_records(self) -> Records[T_co]:
        return Records(Settled(self._plan, seed=0), step=self._text)

    def _former_plan(self) -> Plan[T_co] | None:
        """The spool that this map was before its chain could seek. A loader state may come from that."""
        return Spooled(Fixed(self._former)) if self._former else None

    def _pin_once(self) -> None:
        if not self._pinned:
            self._pinned = True
            for plan in self._plan.every_plan():
                plan.pin()

    def _position(self, index: SupportsIndex) -> int:
        position, length = operator.index(index), self._count()
        if not -length <= position < length:
            raise IndexError(f"Index {position} is out of range for {length:,} records")
        return position % length

    def __getstate__(self) -> dict[str, Any]:
        state = {**super().__getstate__(), "_index": None, "_length": 0}  # type: ignore[no-untyped-call]
        samplers.on_start()
        if MapDataPipe.getstate_hook is not None:  # torch is only walking the graph.
            return state
        pin_maps()
        # Pickled from the sources up, because pickle would follow a long chain by recursion.
        return {"_parts": self._plan.every_plan(), **state, "_pinned": self._pinned}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        vars(self).pop("_parts", None)


IterDataPipe.register_datapipe_as_function("to_map_dataset", IterToMapConverter)
