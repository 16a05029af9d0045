"""A stream in one fixed order, for what positions will refer to. Loader states of maps depend on these orders."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from corpuspipes._ops.base import Node
from corpuspipes._ops.cutting import Skip, Take
from corpuspipes._ops.joining import Zip
from corpuspipes._ops.ordering import Shuffle
from corpuspipes._ops.shard import ShardSpec, stage_seeds


class FixedOrder:
    """All records, in the same order in every process and run. Not a datapipe, so that no loader steers it."""

    def __init__(self, tree: Node) -> None:
        self.tree = tree

    def __iter__(self) -> Iterator[Any]:
        seeds: dict[object, int] = {}
        _seed(self.tree, stage_seeds(0), seeds)
        return self.tree.read(replace(ShardSpec.of(), seeds=seeds))


def _seed(node: Node, draws: Iterator[int], seeds: dict[object, int]) -> None:
    """Seed the shuffles as torch seeds a graph of its own stages: from the last stage to the first."""
    keys = [node] if node.seeks else [(node, number) for number in range(node.op.shuffles)]
    keeps_first = node.seeks or isinstance(node.op, Shuffle)  # If it is used twice.
    seeds.update({key: next(draws) for key in keys if not (keeps_first and key in seeds)})
    if node.seeks:
        return
    if isinstance(node.op, Skip | Take) or (isinstance(node.op, Zip) and node.inputs[0].seeks):
        next(draws)
        draws = stage_seeds(next(draws))  # These seed their inputs from a generator of their own.
    for each in node.inputs:
        _seed(each, draws, seeds)
