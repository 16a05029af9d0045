"""Everything that importing this package changes in the process, each with its reason."""

import os
from collections.abc import Callable
from typing import Any

from torch.utils.data import IterableDataset, IterDataPipe

from corpuspipes.datapipes._steering import accelerate_hooks, courses, graphs, insides, stack, trainers
from corpuspipes.datapipes._steering.foreign import flow_of
from corpuspipes.datapipes._steering.steered import Steered


def patch_plus(concat: Callable[[Any, Any], Any]) -> None:
    """torch's + gives a ChainDataset, inside which no loader shards. A graph that holds our pipes gets `concat`."""

    def add(left: IterDataPipe[Any], right: Any) -> Any:
        if isinstance(right, IterDataPipe) and (graphs.holds_ours(left) or graphs.holds_ours(right)):
            return concat(left, right)
        return IterableDataset.__add__(left, right)

    IterDataPipe.__add__ = add  # type: ignore[method-assign,assignment]


def pin_maps() -> None:
    """A DataLoader calls nothing on a map before it starts its workers, which would each list the files."""
    if (loader := stack.calling_loader()) is not None:
        for dataset in graphs.datasets_in(loader.dataset):
            if isinstance(dataset, graphs.OurMap):
                dataset._pin_once()


def _see_through_wrappers() -> None:
    """DataLoader's wrappers cost 2 µs a record of a pipe, and hide a map's `__getitems__`. Ours are let through."""
    wrapped_iter, wrapped_len = insides.PipeWrapper.__iter__, insides.PipeWrapper.__len__

    def iterate(wrapper: Any) -> Any:
        is_ours = isinstance(wrapper._datapipe, graphs.Ours)
        records = iter(wrapper._datapipe) if is_ours else wrapped_iter(wrapper)
        shard = trainers.shard_over(wrapper)
        return courses.counted_for(shard, records) if shard is not None and shard.dataset is wrapper else records

    def __len__(self: Any) -> int:  # `stack.asking_loader` goes by these names.
        pipe = self._datapipe
        if not isinstance(pipe, insides.PipeWrapper) and graphs.needs_rebuilding(pipe):
            self = insides.PipeWrapper(Steered(flow_of(pipe)))  # Measure the graph that the loader will read.
        return int(wrapped_len(self))

    def getitems(wrapper: Any) -> Any:
        is_ours = isinstance(wrapper._datapipe, graphs.OurMap | insides.MapWrapper)
        if not is_ours:
            raise AttributeError("__getitems__")
        return wrapper._datapipe.__getitems__

    insides.PipeWrapper.__iter__, insides.PipeWrapper.__len__ = iterate, __len__
    if not hasattr(insides.MapWrapper, "__getitems__"):
        insides.MapWrapper.__getitems__ = property(getitems)


_see_through_wrappers()
accelerate_hooks.install()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=pin_maps)
