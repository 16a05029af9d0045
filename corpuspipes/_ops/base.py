"""An `Op` is one stage. A `Node` is an op and its inputs, and that tree is all that a pipe holds.

A loader shuffles and shards what it is handed. A seekable tree does that by position. A stream passes it on to its
input, unless its op sees the whole sequence: then every reader runs the op over everything, and keeps its share.
"""

import dataclasses
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from enum import Enum, auto
from itertools import count, islice
from typing import Any, Literal, Self

from corpuspipes._index.base import Index
from corpuspipes._index.dealing import deal_stream, dealt, evened, read_dealt
from corpuspipes._index.graph import inputs_first
from corpuspipes._index.iterators import joined
from corpuspipes._index.lanes import Layout, in_lanes
from corpuspipes._index.shuffling import within_fences
from corpuspipes._ops.generators import alike_everywhere
from corpuspipes._ops.shard import Epoch, ShardSpec, pass_seed
from corpuspipes._ops.wording import call, shortened
from corpuspipes._tokenizers.vocabulary import Vocabulary, common_to

BUFFER = 10_000
DropOrPad = Literal["drop", "pad"]
Permute = Callable[[Index[Any], int], Index[Any]]  # Shuffles records by a seed.


class Sees(Enum):
    """What one result depends on."""

    EACH = auto()  # One record.
    GROUPS = auto()  # Some neighbours, and any others would do as well.
    WHOLE = auto()  # The whole sequence, as when records are counted or paired.


class Origin(Enum):
    """Which of the records that it read went into an op's result, for `save` to keep."""

    MOVED = auto()  # It is one of them, and the op has not looked into it.
    LATEST = auto()  # The last that was read from each input.
    SINCE = auto()  # All that were read since the result before.
    SAME_PLACE = auto()  # The n-th result is made of the n-th record.
    UNKNOWN = auto()


class Op:
    """A subclass is a frozen dataclass of the stage's arguments, with `stream`, and `length` and `index` if it can.

    The methods that take a node follow from those three and `sees`. An op that needs the epoch overrides them.
    """

    name: str  # The public name, which repr, errors and recipes show.
    sees: Sees
    origin = Origin.UNKNOWN
    picks = False  # Whether it leaves records out by their position.
    passes_epoch = True  # Whether the unseeded shuffles before it follow the epoch.
    reorders = False  # Whether it gives its records in a new order each epoch.
    shuffles = 0  # How many seeds it takes as a stream.
    run: int | None = None  # How many adjacent records make each result, if that is fixed.
    holds_tokens = False  # Whether it is a source whose leaves give `tokens`.
    keeps_ids = False  # Whether its results hold its records' token ids as they are, although it is more than a move.
    unseen_code: str | None = None  # What it runs that a recipe cannot describe.

    def stream(self, records: Iterator[Any], /) -> Iterator[Any]:
        """Call users' functions inside a generator, which turns a stray StopIteration into an error."""
        raise NotImplementedError

    def length(self, length: int, /) -> int:
        """How many results come of so many records."""
        raise TypeError(
            f"The length after {self.name}() is not known without reading every record. "
            "to_map_dataset() has one, and set_length() declares one."
        )

    def index(self, source: Index[Any], /) -> Index[Any]:
        raise NotImplementedError

    def seeks(self, inputs: Sequence["Node"]) -> bool:
        """Whether it can seek, given that its inputs do."""
        return type(self).index is not Op.index or type(self).open is not Op.open

    def varies(self, node: "Node") -> bool:
        """Whether the order depends on the epoch."""
        return self.passes_epoch and any(each.varies for each in node.inputs)

    def drifts(self, node: "Node") -> bool:
        """Whether it is plain that the number of its records depends on the epoch."""
        return self.passes_epoch and any(each.drifts for each in node.inputs)

    def evens(self, node: "Node") -> DropOrPad | None:
        """What `even_shards` asked for."""
        return next((each.even for each in node.inputs[: None if node.seeks else 1] if each.even), None)

    def vocabulary(self, node: "Node") -> Vocabulary | None:
        """That of its records' token ids, if it is known. A user's function may have changed them."""
        known = [(each, each.vocabulary) for each in node.inputs if each.vocabulary is not None]
        return common_to(known) if self.keeps_ids or self.origin is Origin.MOVED else None

    def is_endless(self, node: "Node") -> bool:
        endless = [not each.seeks and each.op.is_endless(each) for each in node.inputs]
        return any(endless) and (self.sees is not Sees.WHOLE or all(endless))

    def shuffling_inputs(self, permute: Permute) -> "Op | None":
        """A mix gives the op that it becomes when it is shuffled."""
        return None

    def open(self, node: "Node", epoch: Epoch) -> Index[Any]:
        return self.index(*(each.open(epoch) for each in node.inputs))

    def read(self, node: "Node", shard: ShardSpec) -> Iterator[Any]:
        """One reader's records of a stream. The work waits for the first of them."""
        if self.sees is not Sees.WHOLE:
            return self.stream(node.inputs[0].read(shard))
        return node.share_of(self.stream(*(each.read(shard.whole()) for each in node.inputs)), shard)

    def counts(self, node: "Node", shards: Sequence[ShardSpec]) -> list[int]:
        self.length(0)  # Refuse before the source is indexed for nothing.
        if self.sees is not Sees.WHOLE:
            return [self.length(length) for length in node.inputs[0].counts(shards)]
        return node.shares_of(self.length(*(each.count() for each in node.inputs)), shards)

    def is_striped(self, node: "Node", shard: ShardSpec) -> bool:
        """As `Index.striped`."""
        return any(each.is_striped(shard) for each in node.inputs)

    def is_slow_to_seek(self) -> bool:
        """Of a source, as `Leaf.is_slow_to_seek`."""
        return False

    def pin(self, node: "Node") -> None:
        """Fix now whatever the workers that are about to copy this op must agree on, such as a list of files."""

    def build_index(self, workers: int | None, executor: Executor | None) -> None:
        """A source stores what seeking needs."""

    def outline(self) -> object:
        """A source gives plain values that differ between ranks which see different corpora."""
        return None

    def seal(self) -> Sequence[int]:
        """A source whose index knows its files only by samples gives their checksums, for a loader's state."""
        return ()

    def arguments(self) -> dict[str, Any]:
        """Without those that have their default. A field's metadata has its public name, if a method has that too."""
        fields = (field for field in _fields(self) if field.repr)
        values = ((field, getattr(self, field.name)) for field in fields)
        return {
            field.metadata.get("name", field.name): value
            for field, value in values
            if not (type(value) is type(field.default) and value == field.default)
        }

    def recipe(self) -> Mapping[str, Any]:
        """The values that decide its records. Saved folders keep them."""
        return self.arguments()

    def written_inputs(self, node: "Node") -> Sequence["Node"]:
        """The inputs that the user wrote, which repr and recipes show."""
        return node.inputs

    def describe(self, inputs: Sequence[str]) -> str:
        """The chain up to here, as it was written."""
        named = self.arguments()
        required = [field for field in _fields(self) if field.repr and field.default is dataclasses.MISSING]
        positional = [named.pop(field.metadata.get("name", field.name)) for field in required]
        step = call(self.name, *positional, first=inputs[1:], **named)
        return f"{inputs[0]}.{step}" if inputs else step


def _fields(op: Any) -> Sequence[dataclasses.Field[Any]]:
    return dataclasses.fields(op) if dataclasses.is_dataclass(op) else ()


class Node:
    """It touches nothing until it is read, and never changes. With `streams`, it does not seek even if it could."""

    def __init__(self, op: Op, *inputs: "Node", streams: bool = False) -> None:
        self.op, self.inputs = op, inputs
        self.seeks: bool = not streams and all(each.seeks for each in inputs) and op.seeks(inputs)
        self.varies: bool = op.varies(self)
        self.drifts: bool = self.seeks and op.drifts(self)
        self.even: DropOrPad | None = op.evens(self)
        self.vocabulary: Vocabulary | None = op.vocabulary(self)

    def __repr__(self) -> str:
        texts: dict[Node, str] = {}
        for node in self.as_written():
            texts[node] = shortened(node.op.describe([texts[each] for each in node.op.written_inputs(node)]))
        return texts[self]

    def __deepcopy__(self, memo: object) -> Self:
        return self  # A copy would open its files again.

    def walk(self, inputs: Callable[["Node"], Iterable["Node"]] = lambda node: node.inputs) -> list["Node"]:
        """Each node once, after its inputs."""
        return inputs_first(self, inputs)

    def as_written(self) -> list["Node"]:
        """The stages that the user wrote, in the same order."""
        return self.walk(lambda node: node.op.written_inputs(node))

    def over(self, inputs: Iterable["Node"], streams: bool = False) -> "Node":
        """The same stage on other inputs."""
        return Node(self.op, *inputs, streams=streams or not self.seeks)

    def open(self, epoch: Epoch, permute: Permute | None = None, by: object = None) -> Index[Any]:
        """The records of a seekable tree in that epoch's order. Then the stage `by` or a loader may `permute` them."""
        if permute is not None:
            tree, is_mix = self.shuffling_mixes(permute)
            index, seed = tree.open(epoch), None if is_mix else epoch.seed_for(by or object())
            return index if seed is None else permute(index, seed)
        opened = epoch.opened
        # Once an epoch, however often a node is used, and from the sources up, so that no call goes deep.
        if self not in opened:
            for node in self.walk(lambda node: node.inputs if node.op.passes_epoch and node not in opened else ()):
                if node not in opened:
                    opened[node] = node.op.open(node, epoch)
        return opened[self]

    def shuffling_mixes(self, permute: Permute) -> tuple["Node", bool]:
        """This tree, where each mix that a shuffle reaches shuffles its sources. And whether that is all it needs."""

        def reached(node: Node) -> Sequence[Node]:
            op = node.op
            keeps_all = op.origin is Origin.MOVED and op.passes_epoch and not op.picks
            return node.inputs if op.sees is Sees.EACH or keeps_all else ()

        found: dict[Node, tuple[Node, bool]] = {}
        for node in self.walk(reached):
            if mix := node.op.shuffling_inputs(permute):
                found[node] = Node(mix, *node.inputs), True
            elif any(each in found for each in reached(node)):
                inputs, are_mixes = zip(*(found.get(each, (each, False)) for each in node.inputs), strict=True)
                found[node] = node.over(inputs), are_mixes == (True,)
        return found.get(self, (self, False))

    def read(self, shard: ShardSpec) -> Iterator[Any]:
        return joined(map(self._read_by_position, [shard])) if self.seeks else self.op.read(self, shard)

    def counts(self, shards: Sequence[ShardSpec]) -> list[int]:
        """The records in each of one rank's shards. Raises TypeError unless that is known exactly."""
        if self.drifts:
            raise TypeError("A shuffled mix gives other documents in each epoch, so this pipe has no one length")
        return self.shares_of(len(self.open(Epoch(None))), shards) if self.seeks else self.op.counts(self, shards)

    def count(self) -> int:
        return sum(self.counts([ShardSpec.of()]))

    def is_striped(self, shard: ShardSpec) -> bool:
        return self.index_for(shard).striped if self.seeks else self.op.is_striped(self, shard)

    def pin(self) -> None:
        for node in self.walk():
            node.op.pin(node)

    def index_for(self, shard: ShardSpec) -> Index[Any]:
        tree, is_mix = (self, False) if shard.record_seed is None else self.shuffling_mixes(within_fences)
        if self in shard.seeds:
            index = tree.open(Epoch(pass_seed(shard.seeds[self], shard.passes)))
        else:
            index = tree.open(shard.epoch, within_fences if shard.shuffled else None)
        return index if shard.record_seed is None or is_mix else within_fences(index, shard.record_seed)

    def share_of(self, records: Iterator[Any], shard: ShardSpec) -> Iterator[Any]:
        """A reader's share of all this node's records, where those can only be counted off."""
        if shard.count > 1:
            records = alike_everywhere(records, shard.seed)
        if shard.shuffled:
            records = buffer_shuffled(records, random.Random(shard.seed_for(self)))
        if shard.count == 1:
            return records
        striped = not shard.shuffled and self.is_striped(shard.whole())
        return deal_stream(records, shard.count, shard.number, self.even, striped)

    def shares_of(self, length: int, shards: Sequence[ShardSpec]) -> list[int]:
        return [len(range(shard.number, evened(length, shard.count, self.even), shard.count)) for shard in shards]

    def _read_by_position(self, shard: ShardSpec) -> Iterable[Any]:
        index = self.index_for(shard)
        if shard.count == 1:
            return shard.latest.following(index, count(), index) if shard.latest else index
        index = in_lanes(index, [Layout(0, shard.count)])
        share = index, range(evened(len(index), shard.count, self.even)), shard.count, shard.number
        positions = (position % len(index) for piece in dealt(*share) for position in piece)
        return shard.latest.following(index, positions, read_dealt(*share)) if shard.latest else read_dealt(*share)


def buffer_shuffled(records: Iterator[Any], generator: random.Random, size: int = BUFFER) -> Iterator[Any]:
    """Draws as torch's Shuffler does, because stored orders depend on that."""
    held = list(islice(records, size))
    for record in records:
        place = generator.randrange(size)
        yield held[place]
        held[place] = record
    while held:
        yield held.pop(generator.randrange(len(held)))
