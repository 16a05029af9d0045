"""Other libraries' datapipes inside our flows, and our flows inside their graphs."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch.utils.data import IterDataPipe

from corpuspipes._hashing import derive_seed
from corpuspipes._index.iterators import joined
from corpuspipes.datapipes._flows import Counted, Flow, Remembered, Share
from corpuspipes.datapipes._stages import Unchanged
from corpuspipes.datapipes._steering import graphs, insides


class Port(graphs.Ours, insides.Unwrapped[Any], IterDataPipe[Any]):
    """A flow as the source of a foreign stage. No loader can steer it: `Foreign` gives it its share."""

    def __init__(self, flow: Flow) -> None:
        self._flow, self._passes = flow, 0
        self._share: Share | None = None

    def assign(self, share: Share) -> None:
        self._share, self._passes = share, 0

    def _iterate(self) -> Iterator[Any]:
        self._passes += 1
        share = self._share or Share.of(int(torch.empty((), dtype=torch.int64).random_()))
        return self._flow.read(share.again(self._passes - 1))

    def __len__(self) -> int:
        return sum(self._flow.counts([self._share or Share.of()]))

    def __getstate__(self) -> Any:
        state = super().__getstate__()  # type: ignore[no-untyped-call]
        return state | {"_share": None}

    def __deepcopy__(self, memo: object) -> "Port":
        return self


class Foreign(Flow):
    """A foreign pipe, steered as a loader would steer it. Unless it is `private`, that is done to a copy."""

    def __init__(self, pipe: IterDataPipe[Any], private: bool = False) -> None:
        self.pipe, self.private = pipe, private
        self.inputs = tuple(node._flow for node in graphs.nodes(pipe) if isinstance(node, graphs.Ours))
        self.even = next((flow.even for flow in self.inputs), None)
        self._enabled = [insides.is_enabled(node) for node in self.seeded_nodes(pipe)] if private else None

    @staticmethod
    def seeded_nodes(pipe: object) -> list[Any]:
        return [node for node in graphs.nodes(pipe) if graphs.has_method(node, "set_seed")]

    def read(self, share: Share) -> Iterator[Any]:
        return joined(map(self._steered, [share]))

    def counts(self, shares: Sequence[Share]) -> list[int]:
        if insides.stock_name(self.pipe) == "LengthSetter":
            return [len(self.pipe)]
        # Asked of a copy, so that a pass which is under way keeps its share and its seeds.
        return [len(Foreign(self.pipe)._steered(Share.of(0, None, one.shards, one.shard))) for one in shares]

    def is_random(self) -> bool:
        return bool(self.seeded_nodes(self.pipe))

    def is_striped(self, share: Share) -> bool:
        takes_turns = any("Multiplexer" in insides.stock_name(node) for node in graphs.nodes(self.pipe))
        return takes_turns or super().is_striped(share)

    def _steered(self, share: Share) -> IterDataPipe[Any]:
        # The branches of a fork must share one copy, unless they are read in different ways.
        copies = share.copies.setdefault(hash((share.shards, share.shuffled)), {})
        pipe = self.pipe if self.private else _copied(self.pipe, copies, is_root=True)
        for node in graphs.nodes(pipe):
            if isinstance(node, Port):
                node.assign(share)
            elif graphs.has_method(node, "apply_sharding"):
                insides.reshard(node, share.shards, share.shard)
        for number, node in enumerate(self.seeded_nodes(pipe)):
            seed = share.seed_for((self, number))
            _Seeding(node, derive_seed(share.seed, number) >> 1 if seed is None else seed % 2**63)
            if graphs.has_method(node, "set_shuffle"):
                enabled = self._enabled[number] if self._enabled else insides.is_enabled(node)
                node.set_shuffle(share.shuffled or (enabled and seed is not None))
        return pipe


class _Seeding:
    """Seeds a stage for each of its passes. A seed lasts for one, and then each worker would draw its own."""

    def __init__(self, node: Any, seed: int) -> None:
        self._node, self._seed, self._passes = node, seed, 0
        node.set_seed(seed)
        node.reset = self  # torch calls it as each pass starts.

    def __call__(self) -> None:
        if self._passes:
            self._node.set_seed(derive_seed(self._seed, self._passes) >> 1)
        self._passes += 1
        type(self._node).reset(self._node)


def _copied(node: Any, copies: dict[int, Any], is_root: bool = False) -> Any:
    if isinstance(node, graphs.Ours):
        return Port(node._flow)
    if insides.stock_name(node) in ("", "InMemoryCacheHolder") and not graphs.is_steered(node):
        return node  # It may keep a state between passes.
    if is_root or id(node) not in copies:
        copies[id(node)] = graphs.with_inputs(node, partial(_copied, copies=copies))
    return copies[id(node)]


def made_exact(node: Any, as_pipe: Callable[[Flow], IterDataPipe[Any]], private: bool = False) -> Any:
    """A pipe with the same records, which a loader can shard and shuffle. The original is left as it is."""
    if graphs.shards_exactly(node):
        return node
    if insides.stock_name(node) == "InMemoryCacheHolder" and graphs.is_sharded(node):
        # Its one cache cannot serve several shards. Ours has one for each.
        return as_pipe(Remembered(flow_of(node.source_dp, private), node.size and node.size // 8))
    inputs = {id(pipe) for pipe in graphs.inputs_to_shard(node)}
    if not graphs.passes_shards_on(node) or not inputs:
        return as_pipe(Counted(Unchanged(), Foreign(node, private)))
    return graphs.with_inputs(node, lambda pipe: made_exact(pipe, as_pipe, private) if id(pipe) in inputs else pipe)


def flow_of(pipe: IterDataPipe[Any], private: bool = False) -> Flow:
    exact = made_exact(pipe, Port, private)
    return exact._flow if isinstance(exact, graphs.Ours) else Foreign(exact, private)
