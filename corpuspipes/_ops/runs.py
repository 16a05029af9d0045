"""Reading in runs: each worker takes a batch of adjacent records in its turn, so the batches come out in order."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from corpuspipes._hashing import derive_seed
from corpuspipes._index.base import Index
from corpuspipes._index.dealing import evened, read_dealt
from corpuspipes._index.iterators import joined
from corpuspipes._index.views import Concat, Slice
from corpuspipes._ops.base import Node
from corpuspipes._ops.generators import alike_everywhere
from corpuspipes._ops.shard import ShardSpec


def seeks_runs(node: Node) -> bool:
    """Whether a worker reads its runs and nothing else."""
    return node.seeks or (node.op.run is not None and seeks_runs(node.inputs[0]))


def read_runs(node: Node, shard: ShardSpec, length: int, worker: int, workers: int, gap: range) -> Iterator[Any]:
    """A worker's runs of its rank's shard. The positions in `gap` are passed over, which needs `seeks_runs`."""
    if workers == 1 and not gap:
        return node.read(shard)
    if not node.seeks and (size := node.op.run):
        inner = range(gap.start * size, gap.stop * size)
        return node.op.stream(read_runs(node.inputs[0], shard, length * size, worker, workers, inner))
    if node.seeks:
        return joined(_by_position(node, shard, length, worker * length, workers * length, gap))
    return joined(_counted_off(node, shard, length, worker * length, workers * length))


def _by_position(node: Node, shard: ShardSpec, length: int, first: int, stride: int, gap: range) -> Iterator[Any]:
    index: Index[Any] = node.index_for(shard)
    if gap:
        index = Concat(Slice(index, 0, gap.start), Slice(index, gap.stop, None))
    if (ranks := shard.count) > 1:
        positions = range(evened(len(index), ranks, node.even))
        for start in range(first * ranks, len(positions), stride * ranks):
            yield read_dealt(index, positions[start : start + length * ranks], ranks, shard.number)
        return
    span = stride * max(index.chunk // length, 1)  # Many runs in one read.
    for start in range(first, len(index), span):
        several = (np.arange(start, start + span, stride)[:, None] + np.arange(length)).ravel()
        yield index.read(several[several < len(index)])


def _counted_off(node: Node, shard: ShardSpec, length: int, first: int, stride: int) -> Iterator[Iterable[Any]]:
    records = alike_everywhere(node.read(shard), derive_seed(shard.seed, shard.number))
    while run := list(islice(records, first, first + length)):
        yield run
        first = stride - length
