"""The stages that make one pipe of several, or of several passes over one."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, islice, zip_longest
from typing import Any

from corpuspipes._errors import CorpusError, ParseError
from corpuspipes._index import views
from corpuspipes._index.base import Index
from corpuspipes._index.iterators import joined
from corpuspipes._ops.base import Node, Op, Origin, Sees
from corpuspipes._ops.freezing import are_in_step
from corpuspipes._ops.mapping import Alias
from corpuspipes._ops.shard import Epoch, ShardSpec

_END = object()


class Concat(Op):
    name, sees, origin = "concat", Sees.EACH, Origin.MOVED

    def __init__(self, *written: Node) -> None:
        self.written = written

    def written_inputs(self, node: Node) -> Sequence[Node]:
        return self.written

    def index(self, *sources: Index[Any]) -> Index[Any]:
        return views.Concat(*sources)

    def read(self, node: Node, shard: ShardSpec) -> Iterator[Any]:
        return joined(each.read(shard) for each in node.inputs)

    def counts(self, node: Node, shards: Sequence[ShardSpec]) -> list[int]:
        return list(map(sum, zip_longest(*(each.counts(shards) for each in node.inputs), fillvalue=0)))


def concatenated(first: Node, *rest: Node) -> Node:
    """A run of `+` is one node, so that a tree of thousands is not deep. Loader states depend on that shape."""
    op = Concat(first, *rest)
    node, inner = Node(op, first, *rest), first.inputs[0] if isinstance(first.op, Alias) else first
    if isinstance(inner.op, Concat) and inner.seeks == node.seeks:
        node.inputs, op.written = inner.inputs + rest, inner.op.written + rest if inner is first else op.written
    return node


@dataclass(frozen=True, eq=False)
class Zip(Op):
    strict: bool = True  # Whether sides of unequal length are an error, and are not cut to the shortest.
    finite: tuple[int, ...] = field(default=(), repr=False)  # The sides that must end together.
    remedy = "Mend the data, or cut the longer side with take(). To end with the shortest, pass strict=False."
    name, sees, origin = "zip", Sees.WHOLE, Origin.LATEST

    @classmethod
    def checked(cls, sides: Sequence[Node], strict: bool) -> "Zip":
        finite = [number for number, side in enumerate(sides) if side.seeks or not side.op.is_endless(side)]
        if strict and not are_in_step([sides[number] for number in finite]):
            raise CorpusError(
                "The sides of this zip are shuffled apart, so its pairs would be wrong. Pair first and then shuffle, "
                "as in a.zip(b).shuffle(). If any pairs will do, pass strict=False."
            )
        return cls(True, tuple(finite)) if strict else cls(False)

    @property
    def picks(self) -> bool:  # type: ignore[override]
        return not self.strict

    def stream(self, *sides: Iterator[Any]) -> Iterator[Any]:
        ended: list[int] = []

        def noting_end(number: int) -> Iterator[Any]:
            yield from sides[number]
            ended.append(number)

        yield from zip(*map(noting_end, range(len(sides))), strict=False)
        # Those before the one that ended have each given a record more.
        if longer := [n for n in self.finite if n < ended[0] or next(sides[n], _END) is not _END]:
            raise ParseError(f"Side {longer[0] + 1} of a zip has more records than side {ended[0] + 1}. {self.remedy}")

    def length(self, *lengths: int) -> int:
        if self.finite and len(set(lengths)) > 1:
            counts = " and ".join(f"{length:,}" for length in lengths)
            raise ParseError(f"The sides of a zip have {counts} records. {self.remedy}")
        return min(lengths)

    def index(self, *sides: Index[Any]) -> Index[Any]:
        if not self.strict:
            shortest = min(map(len, sides))
            sides = tuple(views.Slice(side, 0, shortest) for side in sides)
        return views.Zip(*sides, remedy=self.remedy)


class Parallel(Zip):
    """The languages of a dataset."""

    remedy = "Its lines cannot be paired. Check the download, or read the files with cp.files() and pair them yourself."


@dataclass(frozen=True, eq=False)
class Cycle(Op):
    """Unseeded shuffles are drawn anew for each pass."""

    count: int | None
    name, sees, origin = "cycle", Sees.WHOLE, Origin.MOVED

    def seeks(self, inputs: Sequence[Node]) -> bool:
        return self.count is not None

    def is_endless(self, node: Node) -> bool:
        return self.count is None or super().is_endless(node)

    def open(self, node: Node, epoch: Epoch) -> Index[Any]:
        (source,) = node.inputs

        def open_pass(number: int) -> Index[Any]:
            return source.open(epoch.again(number, self.count) if source.varies else epoch)

        return views.Repeated(open_pass(0), self.count or 0, open_pass if source.varies else None)

    def read(self, node: Node, shard: ShardSpec) -> Iterator[Any]:
        if self.count is None:
            return joined(self._for_ever(node.inputs[0], shard))
        return joined(node.inputs[0].read(shard.again(number, self.count)) for number in range(self.count))

    @staticmethod
    def _for_ever(source: Node, shard: ShardSpec) -> Iterator[Iterable[Any]]:
        for number in count():
            records = source.read(shard.again(number))
            # A reader whose shard is empty would spin, or leave the other ranks waiting. It borrows a record.
            first = list(islice(records, 1)) or list(islice(source.read(shard.again(number).whole()), 1))
            if not first:
                return
            yield first
            yield records

    def counts(self, node: Node, shards: Sequence[ShardSpec]) -> list[int]:
        if self.count is None:
            raise TypeError("cycle() with no count never ends, so it has no length")
        return [length * self.count for length in node.inputs[0].counts(shards)]
