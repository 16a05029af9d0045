"""The stages that change the order of records, or hold it."""

import random
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from corpuspipes._index.base import Index
from corpuspipes._index.blocks import block_shuffled
from corpuspipes._index.iterators import joined
from corpuspipes._index.shuffling import Permuted, within_fences
from corpuspipes._ops.base import BUFFER, Node, Op, Origin, Sees, buffer_shuffled
from corpuspipes._ops.mapping import Map, in_lists
from corpuspipes._ops.shard import Epoch, ShardSpec

WINDOW = 32


class KeepsAll(Op):
    """Gives each record of its input once, so each reader can run it on its own shard."""

    sees, origin = Sees.WHOLE, Origin.MOVED

    def counts(self, node: Node, shards: Sequence[ShardSpec]) -> list[int]:
        return node.inputs[0].counts(shards)


@dataclass(frozen=True, eq=False)
class Shuffle(KeepsAll):
    """Permutes what seeks. On a stream it permutes `source` if that seeks cheaply, and else draws from a buffer."""

    seed: int | None = None
    by: str = "records"
    window: int = WINDOW
    buffer_size: int = BUFFER
    source: Node | None = field(default=None, repr=False)  # As `movable_to` gives it.
    name, shuffles = "shuffle", 1

    @property
    def reorders(self) -> bool:  # type: ignore[override]
        return self.seed is None

    def moves(self) -> bool:
        return self.source is not None and not any(node.op.is_slow_to_seek() for node in self.source.walk())

    def seeks(self, inputs: Sequence[Node]) -> bool:
        # People have cut their splits from seeded orders, and after a map over columns that order is the buffer's.
        return self.seed is None or self.by == "blocks" or not maps_columns(inputs[0])

    def varies(self, node: Node) -> bool:
        return self.seed is None or super().varies(node)

    def open(self, node: Node, epoch: Epoch) -> Index[Any]:
        (source,) = node.inputs
        if self.seed is None:
            return source.open(epoch, self.permuted, node)
        return self.permuted(source.open(epoch), self.seed)

    def permuted(self, source: Index[Any], seed: int) -> Index[Any]:
        return Permuted(source, seed) if self.by == "records" else block_shuffled(source, seed, self.window)

    def read(self, node: Node, shard: ShardSpec) -> Iterator[Any]:
        if (seed := shard.seed_for((node, 0)) if self.seed is None else self.seed) is None:
            return node.inputs[0].read(shard)
        if self.source is None:
            return self._from_buffer(node, shard, seed)
        return joined(self._moved_if_cheap(node, each, seed) for each in [shard])

    def _moved_if_cheap(self, node: Node, shard: ShardSpec, seed: int) -> Iterator[Any]:
        if self.moves():
            return node.inputs[0].read(replace(shard, record_seed=seed))
        return self._from_buffer(node, shard, seed)

    def _from_buffer(self, node: Node, shard: ShardSpec, seed: int) -> Iterator[Any]:
        records = node.inputs[0].read(replace(shard, file_seed=seed))
        return self._drawn(records, random.Random(seed + (shard.number << 64)))

    def _drawn(self, records: Iterator[Any], generator: random.Random) -> Iterator[Any]:
        return buffer_shuffled(records, generator, self.buffer_size)


class PoolShuffle(Shuffle):
    """Permutes each `buffer_size` records among themselves, for `bucketbatch`."""

    def _drawn(self, records: Iterator[Any], generator: random.Random) -> Iterator[Any]:
        for pool in in_lists(records, self.buffer_size):
            yield from generator.sample(pool, len(pool))


def movable_to(stream: Node) -> Node | None:
    """The seekable tree that an unseeded shuffle of a stream may permute in its place."""
    node = stream
    while not node.seeks and node.op.name in ("map", "filter", "tokenize", "tokenize_chat"):
        node = node.inputs[0]
    return node if node.seeks and node is not stream else None


def maps_columns(tree: Node) -> bool:
    """Whether it has a `map` with `input_col`, other than inside a map-style dataset."""
    nodes = tree.walk(lambda node: () if isinstance(node.op, AsMap) else node.inputs)
    return any(isinstance(node.op, Map) and node.op.input_col is not None for node in nodes)


@dataclass(frozen=True, eq=False)
class SetShuffle(KeepsAll):
    """Adds a shuffle as a loader would, or switches the unseeded ones off."""

    shuffle: bool
    name = "set_shuffle"

    @property
    def passes_epoch(self) -> bool:  # type: ignore[override]
        return self.shuffle

    reorders = passes_epoch
    permuted = staticmethod(within_fences)

    def varies(self, node: Node) -> bool:
        # A stream may have stages that draw random numbers whatever the switch says.
        return self.shuffle or (not node.seeks and node.inputs[0].varies)

    def open(self, node: Node, epoch: Epoch) -> Index[Any]:
        return node.inputs[0].open(epoch, self.permuted, node) if self.shuffle else node.inputs[0].open(Epoch(None))

    def read(self, node: Node, shard: ShardSpec) -> Iterator[Any]:
        if self.shuffle:
            return node.inputs[0].read(replace(shard, shuffled=shard.epoch.seed is not None))
        return node.inputs[0].read(replace(shard, epoch=shard.epoch if shard.shuffled else Epoch(None), seeds={}))


class AsMap(KeepsAll):
    """The one order that a map-style dataset has, in every epoch and process."""

    name, passes_epoch = "to_map_dataset", False

    def evens(self, node: Node) -> None:
        return None

    def open(self, node: Node, epoch: Epoch) -> Index[Any]:
        return node.inputs[0].open(epoch.before_cut(None))


@dataclass(frozen=True, eq=False)
class SetLength(KeepsAll):
    size: int = field(metadata={"name": "length"})  # It stands for all of one rank's records.
    name = "set_length"

    def read(self, node: Node, shard: ShardSpec) -> Iterator[Any]:
        return node.inputs[0].read(shard)

    def counts(self, node: Node, shards: Sequence[ShardSpec]) -> list[int]:
        return [self.size]


class MemoryCache(KeepsAll):
    """Keeps a reader's last `most` records after one whole pass."""

    name, origin = "in_memory_cache", Origin.UNKNOWN

    def __init__(self, most: int | None) -> None:
        self.most = most
        self._kept: dict[tuple[int, int, bool], tuple[int, deque[Any]]] = {}

    def read(self, node: Node, shard: ShardSpec) -> Iterator[Any]:
        records = self._read(node.inputs[0], shard)
        return buffer_shuffled(records, random.Random(shard.seed_for(node))) if shard.shuffled else records

    def _read(self, source: Node, shard: ShardSpec) -> Iterator[Any]:
        # One order for every epoch: a reader that has its cache and one that has none must still not overlap.
        switched_off = shard.epoch.seed is None
        fixed = replace(ShardSpec.of(0, False if switched_off else None, shard.count, shard.number), seeds=shard.seeds)
        key = shard.count, shard.number, switched_off
        if key in self._kept:
            length, kept = self._kept[key]
            yield from islice(source.read(fixed), length - len(kept))
            yield from kept
            return
        length, kept = 0, deque(maxlen=self.most)
        for record in source.read(fixed):
            length += 1
            kept.append(record)
            yield record
        self._kept[key] = length, kept

    def counts(self, node: Node, shards: Sequence[ShardSpec]) -> list[int]:
        # A shard's count after a filter depends on the loader's shuffle, which is not known here.
        whole = self._kept.get((1, 0, False))
        return [whole[0]] if whole and shards[0].count == 1 else super().counts(node, shards)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_kept": {}}
