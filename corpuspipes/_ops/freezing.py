"""A cut of an order that is new each epoch. It keeps the same records for ever, or the parts would overlap."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from corpuspipes._index.base import Index
from corpuspipes._index.blocks import reshuffled
from corpuspipes._ops.base import Node, Op, Origin, Sees, buffer_shuffled
from corpuspipes._ops.shard import Epoch, Run, ShardSpec


@dataclass(frozen=True, eq=False)
class Frozen(Op):
    """Cuts its input's one fixed order, and shuffles the result anew. With `run_at`, it cuts that epoch's instead."""

    cut: Op
    run_at: Run | None
    follows: Node | None  # The shuffle whose seed it takes, so that like cuts of one shuffle stay in step.
    sees, origin, passes_epoch = Sees.WHOLE, Origin.MOVED, False

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.cut.name

    def varies(self, node: Node) -> bool:
        return self.follows is not None

    def is_endless(self, node: Node) -> bool:
        return self.cut.is_endless(node)

    def open(self, node: Node, epoch: Epoch) -> Index[Any]:
        if (key := (node.inputs[0], self.run_at)) not in epoch.cut_from:
            epoch.cut_from[key] = node.inputs[0].open(epoch.before_cut(self.run_at))
        chosen = self.cut.index(epoch.cut_from[key])
        return chosen if (seed := self._next_seed(epoch)) is None else reshuffled(chosen, seed)

    def read(self, node: Node, shard: ShardSpec) -> Iterator[Any]:
        before = shard.epoch.before_cut(self.run_at)
        records = self.cut.stream(node.inputs[0].read(ShardSpec(before.seed or 0, before)))
        if (seed := self._next_seed(shard.epoch)) is not None:
            records = buffer_shuffled(records, random.Random(seed))
        return node.share_of(records, shard)

    def _next_seed(self, epoch: Epoch) -> int | None:
        return None if self.follows is None or epoch.is_fixed else epoch.seed_for(self.follows)

    def counts(self, node: Node, shards: Sequence[ShardSpec]) -> list[int]:
        return self.cut.counts(node, shards)

    def pin(self, node: Node) -> None:
        self.cut.pin(node)

    def recipe(self) -> Mapping[str, Any]:
        return {**self.cut.recipe(), "epoch_seed": self.run_at and self.run_at.epoch_seed()}

    def describe(self, inputs: Sequence[str]) -> str:
        return self.cut.describe(inputs)


def cut_of(tree: Node, cut: Op, run: Run | None) -> Node:
    """`run` has the epoch to which the user has set the tree, if any."""
    if not tree.varies:
        return Node(cut, tree)
    shuffles = [node.op.follows if isinstance(node.op, Frozen) else node for node in reordering(tree)]
    return Node(Frozen(cut, run, shuffles[0] if shuffles and run is None else None), tree)


def unfrozen(op: Op) -> Op:
    return op.cut if isinstance(op, Frozen) else op


def reordering(tree: Node) -> list[Node]:
    """The stages that give it a new order in each epoch."""
    nodes = tree.walk(lambda node: node.inputs if node.varies and node.op.passes_epoch else ())
    return [node for node in nodes if node.op.reorders or (isinstance(node.op, Frozen) and node.varies)]


def are_in_step(trees: Sequence[Node]) -> bool:
    """Whether each epoch moves the records of all of them alike."""

    def cause(node: Node) -> object:
        return (node.op.follows, node.seeks) if isinstance(node.op, Frozen) else node

    return len({frozenset(map(cause, reordering(tree))) for tree in trees}) <= 1
