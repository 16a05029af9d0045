"""Sharding, skipping and taking on pipes that cannot seek."""

import copy
import pickle
from collections import deque
from collections.abc import Iterable, Iterator, Sized
from itertools import islice
from types import SimpleNamespace
from typing import Any, Generic, Self, TypeVar

import torch
from torch.utils.data import IterDataPipe
from torch.utils.data.datapipes.iter import ShardingFilter, Shuffler
from torch.utils.data.graph import traverse_dps
from torch.utils.data.graph_settings import apply_random_seed, get_all_graph_pipes

from corpuspipes.datapipes._seekable import loaders_share
from corpuspipes.datapipes._steering import insides
from corpuspipes.datapipes._steering.control import EpochShuffler

T = TypeVar("T")


def _nodes(pipe: IterDataPipe[Any]) -> list[Any]:
    return get_all_graph_pipes(traverse_dps(pipe))


def shards_itself(pipe: object) -> bool:
    return isinstance(pipe, IterDataPipe) and any(isinstance(node, ShardingFilter) for node in _nodes(pipe))


def whole_copy(pipe: IterDataPipe[T]) -> IterDataPipe[T]:
    """A copy of the graph that gives every record, whatever loaders have done or will do to the original."""
    structure = (IterDataPipe, list, tuple, dict, deque)
    values = (value for node in _nodes(pipe) for value in vars(node).values())
    whole = copy.deepcopy(pipe, {id(value): value for value in values if not isinstance(value, structure)})
    for node in _nodes(whole):
        if isinstance(node, ShardingFilter):
            insides.unshard(node)
        elif isinstance(node, EpochShuffler):
            node.ignore_loaders()
    return whole


class _Fixed(Generic[T]):
    """Not a datapipe, so that it keeps its pipe out of the graph."""

    def __init__(self, pipe: IterDataPipe[T]) -> None:
        self._pipe = whole_copy(pipe)

    def __iter__(self) -> Iterator[T]:
        apply_random_seed(self._pipe, torch.Generator().manual_seed(0))
        return iter(self._pipe)


def same_everywhere(items: Iterable[T]) -> Iterable[T]:
    """Items that positions will refer to. Every worker and rank needs all of them, in one order."""
    # Our file stages have been through here, and walking their graph again would slow every dataset's opening.
    if not isinstance(items, IterDataPipe) or hasattr(items, "_files"):
        return items
    steered = any(isinstance(node, ShardingFilter) or hasattr(node, "set_seed") for node in _nodes(items))
    return _Fixed(items) if steered else items


def holds_seekable(pipe: IterDataPipe[Any]) -> bool:
    try:
        return any(isinstance(node, EpochShuffler) for node in _nodes(pipe))
    except (pickle.PickleError, AttributeError, TypeError):  # No loader could walk this graph either.
        return False


class Sharded(insides.ShardsItsSource, insides.Unwrapped[T], IterDataPipe[T]):
    """A stock ShardingFilter over `source`, which can serve a DataLoader and then a DataLoader2."""

    def __init__(self, source: IterDataPipe[T]) -> None:
        self.node = ShardingFilter(source)

    def _iterate(self) -> Iterator[T]:
        records: Iterator[T] = iter(self.node)
        return records

    def __len__(self) -> int:
        share = loaders_share(len(self.node.source_datapipe), None)
        return len(self.node) if share is None else share

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, node=insides.without_dataloaders_shard(state["node"]))


class _Window(insides.Unwrapped[T], IterDataPipe[T]):
    def __init__(self, source: IterDataPipe[T], start: int, stop: int | None) -> None:
        self.source, self.start, self.stop = source, start, stop

    def _pipe(self) -> IterDataPipe[T]:
        return self.source

    def _iterate(self) -> Iterator[T]:
        return islice(self._pipe(), self.start, self.stop)

    def __len__(self) -> int:
        pipe = self._pipe()
        if not isinstance(pipe, Sized):
            raise TypeError(f"{type(pipe).__name__} has no length")
        return len(range(len(pipe))[self.start : self.stop])


class _WindowOfWhole(_Window[T]):
    """Keeps its source out of the graph, where a loader would shard it, and passes only the seed on."""

    def __init__(self, source: IterDataPipe[T], start: int, stop: int | None) -> None:
        self.hidden, self.start, self.stop = SimpleNamespace(source=whole_copy(source)), start, stop

    def _pipe(self) -> IterDataPipe[T]:
        return self.hidden.source  # type: ignore[no-any-return]

    def set_seed(self, seed: int) -> Self:
        apply_random_seed(self._pipe(), torch.Generator().manual_seed(seed))
        return self


def window(source: IterDataPipe[T], start: int, stop: int | None) -> IterDataPipe[T]:
    """Records `start` to `stop` of the whole stream. If the source was to be sharded, the result is in its place."""
    if not shards_itself(source):
        return _Window(source, start, stop)
    shuffler = Shuffler(_WindowOfWhole(source, start, stop))
    shuffler.set_shuffle(False)
    return Sharded(shuffler)
