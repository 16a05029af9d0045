"""Every use of a private or undocumented name in torch, each with its reason."""

import inspect
from collections.abc import Callable, Iterator
from functools import update_wrapper
from itertools import takewhile
from types import MethodType
from typing import Any, Generic, TypeVar, cast

import torch.distributed
import torch.utils.data.datapipes.iter as stock
from torch.utils.data import DataLoader, IterDataPipe
from torch.utils.data.dataloader import _BaseDataLoaderIter
from torch.utils.data.datapipes.datapipe import (
    _DataPipeSerializationWrapper,
    _IterDataPipeSerializationWrapper,
    _MapDataPipeSerializationWrapper,
)
from torch.utils.data.datapipes.iter.sharding import SHARDING_PRIORITIES

from corpuspipes._index.iterators import steady

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
T_co = TypeVar("T_co", covariant=True)

# What a DataLoader puts around a datapipe, which is then its `_datapipe`.
Wrapper: Any = _DataPipeSerializationWrapper
PipeWrapper: Any = _IterDataPipeSerializationWrapper
MapWrapper: Any = _MapDataPipeSerializationWrapper
LoaderIterator = _BaseDataLoaderIter
_LIBRARIES = ("corpuspipes", "torch", "torchdata")


class Unwrapped(Generic[T_co]):
    """torch wraps each `__iter__` that a datapipe class defines, at 2 µs a record, but not an inherited one."""

    def _iterate(self) -> Iterator[T_co]:
        raise NotImplementedError

    def __iter__(self) -> Iterator[T_co]:
        return steady(self._iterate())


def world() -> tuple[int, int]:
    """The number of ranks, and this process's rank."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_world_size(), torch.distributed.get_rank()
    return 1, 0


def first_value(key: str, value: str) -> str:
    """What the first rank to come gave for `key`. The store that ranks meet through has no public getter."""
    return torch.distributed.distributed_c10d._get_default_store().compare_set(key, "", value).decode()


def shard_of(node: stock.ShardingFilter) -> tuple[int, int] | None:
    """The number of shards and this one's number, if any were applied. The filter has no getter."""
    return (node.num_of_instances, node.instance_id) if node.groups else None


def without_dataloaders_shard(node: stock.ShardingFilter) -> stock.ShardingFilter:
    """A DataLoader with no workers leaves its shard on the filter, and DataLoader2 then refuses to add its own."""
    left_over = node.groups == {SHARDING_PRIORITIES.DEFAULT: world()}
    return stock.ShardingFilter(node.source_datapipe, node.sharding_group_filter) if left_over else node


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


def innermost_wrapper(loader: DataLoader[Any]) -> Any:
    """A DataLoader wraps its datapipe, and a framework that remakes the loader wraps it again."""
    wrapper: Any = loader.dataset
    while isinstance(wrapper._datapipe, _DataPipeSerializationWrapper):
        wrapper = wrapper._datapipe
    return wrapper


def dataset_of(reader: Any) -> object:
    """That of a worker's info or of a DataLoader's iterator."""
    return getattr(reader, "dataset", getattr(reader, "_dataset", None))


def remember_shuffle(loader: DataLoader[Any], shuffle: bool) -> None:
    """A DataLoader does not keep its `shuffle` argument."""
    vars(loader)["_corpuspipes_shuffle"] = shuffle


def remembered_shuffle(loader: DataLoader[Any], latest: bool | None) -> bool | None:
    """Frameworks remake a loader from its wrapped `dataset`, and count on the `latest` setting to stay."""
    remade = innermost_wrapper(loader) is not loader.dataset
    shuffle: bool | None = vars(loader).get("_corpuspipes_shuffle", latest if remade else None)
    return shuffle


def stop_persistent_workers(loader: DataLoader[Any], *, only_if_one_died: bool) -> None:
    """Make the loader start new ones. It has no call for that, and would wait for a dead worker in every epoch."""
    iterator: Any = loader._iterator
    if iterator is not None and not (only_if_one_died and all(worker.is_alive() for worker in iterator._workers)):
        loader._iterator = None
        iterator._shutdown_workers()


def maker_of(name: str) -> str | None:
    """The package that registered a functional form."""
    registered = IterDataPipe.functions.get(name)
    module = getattr(getattr(registered, "__wrapped__", registered), "__module__", None) or ""
    return None if registered is None else module.partition(".")[0]


def bound_form(name: str, ours: Callable[..., T], pipe: object) -> Callable[..., T]:
    """`ours` as a method of `pipe`, unless the program has registered a form of its own under that name."""
    if pipe is None:
        return ours
    return MethodType(ours if maker_of(name) in (None, *_LIBRARIES) else IterDataPipe.functions[name], pipe)


class _Form:
    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method
        update_wrapper(cast(Any, self), method)

    def __get__(self, pipe: object, owner: object = None) -> Any:
        return bound_form(self._method.__name__, self._method, pipe)


def form(method: F) -> F:
    """Marks a method that yields to a program's own functional form of its name. It registers nothing with torch."""
    return cast(F, _Form(method))


def has_functional_form(name: str) -> bool:
    """Registering a name twice raises, and the registry has no public query."""
    return name in IterDataPipe.functions
