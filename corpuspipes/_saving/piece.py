"""What one job reads."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from corpuspipes._ops.base import Node, Op
from corpuspipes._ops.shard import ShardSpec
from corpuspipes._ops.tokenizing import Tokenize
from corpuspipes._saving.stages import Counting
from corpuspipes._saving.tracing import Tracer, Trail

_BLOCK_SIZE, _BLOCK_RECORDS = 1 << 19, 4096  # In bytes or characters. As Python objects, tokens take far more.


@dataclass(frozen=True)
class Piece:
    """It is `alone` if its stages treat each record alone."""

    tree: Node
    alone: bool
    seed: int
    last: Tokenize | None  # The stage after `tree`, if its tokens go to the file as they come.
    numbers: Mapping[Op, int]  # Of the stages whose records this job counts.

    def tracer(self, task: str, limit: int | None = None, doubts: bool = True) -> Tracer:
        return Tracer(task, Counting(self.numbers, self.alone), limit, doubts)

    def blocks(
        self, tracer: Tracer, size: Callable[[], int], most: int | None = None
    ) -> Iterator[tuple[list[Any], list[Trail]]]:
        """The records of `tree`."""
        tree = tracer.traced(self.tree)
        if self.last is not None:
            tree = tracer.counting.giving(self.last, tracer.counting.taking(self.last, tree))
        traced = islice(tree.read(ShardSpec.of(self.seed)), most)
        while some := list(islice(traced, size())):
            yield [record for record, _ in some], [trail for _, trail in some]


class Pace:
    """How many records to take next, so that a block is neither large nor mostly overhead."""

    def __init__(self) -> None:
        self._count = 1

    def __call__(self) -> int:
        return self._count

    def took(self, records: int, size: int) -> None:
        self._count = max(1, min(_BLOCK_SIZE * records // (size + 1), 4 * self._count, _BLOCK_RECORDS))
