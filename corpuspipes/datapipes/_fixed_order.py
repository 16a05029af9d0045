"""Streams in one fixed order, for what positions will refer to."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

import torch
from torch.utils.data import IterDataPipe

from corpuspipes.datapipes._flows import Counted, Flow, Share, Shuffled, Sought
from corpuspipes.datapipes._stages import Pair, Window
from corpuspipes.datapipes._steering import graphs
from corpuspipes.datapipes._steering.foreign import Foreign

T = TypeVar("T")


class Fixed:
    """A whole flow, in the same order in every process and run. Not a datapipe, so that no loader steers it."""

    def __init__(self, flow: Flow) -> None:
        self.flow = flow

    def __iter__(self) -> Iterator[Any]:
        seeds: dict[object, int] = {}
        _draw_seeds(self.flow, _draws(0), seeds)
        return self.flow.read(replace(Share.of(), seeds=seeds))


def _draws(seed: int) -> Iterator[int]:
    generator = torch.Generator().manual_seed(seed)
    while True:
        yield int(torch.empty((), dtype=torch.int64).random_(generator=generator))


def _draw_seeds(flow: Flow, draws: Iterator[int], seeds: dict[object, int]) -> None:
    """Seed the shuffles as torch seeds a graph of its own stages. Loader states of maps depend on these orders."""
    if isinstance(flow, Sought) and flow.former:
        return _draw_seeds(flow.former, draws, seeds)
    if isinstance(flow, Sought | Shuffled) and flow not in seeds:
        seeds[flow] = next(draws)
    elif isinstance(flow, Foreign):
        seeds.update({(flow, number): next(draws) for number in range(len(flow.seeded_nodes(flow.pipe)))})
    elif isinstance(flow, Counted) and _seeds_apart(flow):
        next(draws)
        draws = _draws(next(draws))
    for source in flow.inputs:
        _draw_seeds(source, draws, seeds)
    return None


def _seeds_apart(flow: Counted) -> bool:
    """Stored orders have the sources of these stages seeded apart: skip, take, and zip on a seekable pipe."""
    first = flow.inputs[0]
    return type(flow.stage) is Window or (type(flow.stage) is Pair and isinstance(first, Sought) and not first.former)


def same_everywhere(items: Iterable[T]) -> Iterable[T]:
    """Items that positions will refer to. Every worker and rank needs all of them, in one order."""
    # Our file stages have been through here, and walking their graph again would slow every dataset's opening.
    if not isinstance(items, IterDataPipe) or hasattr(type(items), "_files") or not graphs.is_steered(items):
        return items
    return Fixed(items._flow if isinstance(items, graphs.Ours) else Foreign(items))
