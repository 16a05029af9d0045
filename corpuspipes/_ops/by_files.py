"""`stream()`: reading with no index, which loaders shard and shuffle by whole files."""

import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from corpuspipes._index.iterators import joined
from corpuspipes._leaves.base import in_turn
from corpuspipes._ops.base import Node, Op, Sees
from corpuspipes._ops.cutting import Window
from corpuspipes._ops.joining import Concat, concatenated
from corpuspipes._ops.mapping import Alias
from corpuspipes._ops.shard import ShardSpec
from corpuspipes._ops.sources import Read


class ByFiles(Op):
    name, sees = "stream", Sees.WHOLE

    def __init__(self, source: Node) -> None:
        assert isinstance(source.op, Read)
        self.source, self.files = source, source.op

    def read(self, node: Node, shard: ShardSpec) -> Iterator[Any]:
        return joined(map(self._read, [node], [shard]))

    def _read(self, node: Node, shard: ShardSpec) -> Iterable[Any]:
        leaves = self.files.corpus().parts
        order = file_order(len(leaves), shard.seed_for(node) if shard.shuffled else shard.file_seed)
        if not 0 < len(order) < shard.count:
            return in_turn(leaves[number] for number in order[shard.number :: shard.count])
        # Too few files, so several readers go through each, and take its records in turn.
        turn, file = divmod(shard.number, len(order))
        return islice(leaves[order[file]], turn, None, len(range(file, shard.count, len(order))))

    def counts(self, node: Node, shards: Sequence[ShardSpec]) -> list[int]:
        raise TypeError("stream() has no length, because it builds no index. Leave it out, or use set_length().")

    def pin(self, node: Node) -> None:
        self.files.pin(node)

    def outline(self) -> object:
        return len(self.files.corpus().parts)


def file_order(count: int, seed: int | None) -> list[int]:
    order = list(range(count))
    if seed is not None:
        random.Random(seed).shuffle(order)
    return order


def streamed(tree: Node) -> Node:
    """The stream that gives a seekable tree's records in order."""
    if tree.even:
        raise TypeError("even_shards() needs an index. Leave it out, or leave stream() out.")
    return Node(Alias("stream", {}, [tree]), _unindexed(tree), streams=True)


def _unindexed(node: Node) -> Node:
    op = node.op
    if isinstance(op, Read):
        return Node(ByFiles(node))
    if not any(isinstance(each.op, Read) for each in node.walk()):
        return node  # It needs no indexing.
    if op.sees is not Sees.EACH and not isinstance(op, Window):
        raise TypeError(f"{op.name}() needs an index. Leave stream() out, or call it straight after the reader.")
    inputs = map(_unindexed, node.inputs)
    return concatenated(*inputs) if isinstance(op, Concat) else Node(op, *inputs)
