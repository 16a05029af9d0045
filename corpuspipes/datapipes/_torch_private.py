"""Every use of a private or undocumented name in torch, each with its reason."""

import inspect
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from itertools import takewhile
from typing import Any, Generic, TypeVar

import torch.distributed
import torch.utils.data.datapipes.iter as stock
from torch.utils.data import DataLoader, IterDataPipe, get_worker_info
from torch.utils.data._utils import worker
from torch.utils.data.datapipes.datapipe import _DataPipeSerializationWrapper
from torch.utils.data.datapipes.iter.sharding import SHARDING_PRIORITIES

from corpuspipes._index.iterators import steady

T_co = TypeVar("T_co", covariant=True)


class Unwrapped(Generic[T_co]):
    """torch wraps each `__iter__` that a datapipe class defines, at 2 µs a record, but not an inherited one."""

    def _iterate(self) -> Iterator[T_co]:
        raise NotImplementedError

    def __iter__(self) -> Iterator[T_co]:
        return steady(self._iterate())


class Portable:
    """Pickles its value as a DataLoader does a datapipe: with dill, if that is installed and a lambda needs it."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __getstate__(self) -> object:
        return _DataPipeSerializationWrapper(self.value)

    def __setstate__(self, wrapper: Any) -> None:
        self.value = wrapper._datapipe


def is_walking_graph() -> bool:
    """torch finds a datapipe's inputs by pickling it."""
    return IterDataPipe.getstate_hook is not None


def world() -> tuple[int, int]:
    """The number of ranks, and this process's rank."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_world_size(), torch.distributed.get_rank()
    return 1, 0


def is_alone() -> bool:
    """torch's `fake` process group has ranks, and no other process behind them."""
    return world()[0] == 1 or torch.distributed.get_backend() == "fake"


def first_value(key: str, value: str) -> str:
    """What the first rank to come gave for `key`. The store that ranks meet through has no public getter."""
    if is_alone():
        return value
    return torch.distributed.distributed_c10d._get_default_store().compare_set(key, "", value).decode()


def shard_of(node: stock.ShardingFilter) -> tuple[int, int] | None:
    """The number of shards and this one's number, if any were applied. The filter has no getter."""
    return (node.num_of_instances, node.instance_id) if node.groups else None


def reshard(node: Any, shards: int, shard: int) -> None:
    """Set the shard of any node that has `apply_sharding`. A filter has no way to forget its groups."""
    if isinstance(node, stock.ShardingFilter):
        node.groups, node.sharding_group_filter = {}, None
    takes_group = len(inspect.signature(node.apply_sharding).parameters) > 2
    node.apply_sharding(shards, shard, *[SHARDING_PRIORITIES.DEFAULT] * takes_group)


def is_enabled(shuffler: object) -> bool:
    """`set_shuffle` has no getter."""
    return bool(vars(shuffler).get("_enabled", True))


def stock_name(node: object) -> str:
    """The class of torch or torchdata that a stage is, such as "Zipper", or "" for a user's own."""
    classes = takewhile(lambda kind: kind is not IterDataPipe, type(node).__mro__)
    found = (kind for kind in classes if kind.__module__.partition(".")[0] in ("torch", "torchdata"))
    return next((kind.__name__.removesuffix("IterDataPipe") for kind in found), "")


def kept_iterator(loader: DataLoader[Any]) -> Any:
    """The one that a stateful loader, or one with persistent workers, holds on to. Or None."""
    return loader._iterator


def stop_persistent_workers(loader: DataLoader[Any], *, only_if_one_died: bool) -> None:
    """Make the loader start new ones. It has no call for that, and would wait for a dead worker in every epoch."""
    iterator = kept_iterator(loader)
    if iterator is not None and not (only_if_one_died and all(each.is_alive() for each in iterator._workers)):
        loader._iterator = None
        iterator._shutdown_workers()


def outside_worker(records: Iterator[T_co]) -> Iterator[T_co]:
    """While each record is made, `get_worker_info` gives None. Not in a background thread: all threads share it."""
    info = get_worker_info()
    if info is None or threading.current_thread() is not threading.main_thread():
        yield from records
        return
    try:
        worker._worker_info = None
        for record in records:
            worker._worker_info = info
            yield record
            worker._worker_info = None
    finally:
        worker._worker_info = info


def fetch_within(iterator: Any, context: Callable[[], AbstractContextManager[None]]) -> None:
    """Make a loader's iterator read each batch in a context. It stays the object that torch made."""
    fetch, weak = type(iterator)._next_data, weakref.proxy(iterator)
    iterator._next_data = context()(lambda: fetch(weak))  # type: ignore[operator]


def show_in_worker(dataset: object) -> None:
    """Make it `get_worker_info().dataset`, which has no setter."""
    object.__setattr__(get_worker_info(), "dataset", dataset)


def registered_form(name: str) -> Any:
    """The function that takes a datapipe and makes the next, or None. The registry has no public query."""
    return IterDataPipe.functions.get(name)
