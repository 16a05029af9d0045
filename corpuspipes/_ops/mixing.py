"""`mix`. Where its sources are shuffled, each is seeded by its name, and goes on from one epoch to the next."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cache
from typing import Any, NamedTuple

from corpuspipes._errors import CorpusError
from corpuspipes._hashing import derive_seed
from corpuspipes._index import mixing
from corpuspipes._index.base import Index
from corpuspipes._index.blocks import reshuffled
from corpuspipes._index.one_to_one import Transformed
from corpuspipes._index.views import Concat, Repeated, Slice
from corpuspipes._ops.base import Node, Op, Origin, Permute, Sees
from corpuspipes._ops.packing import Pack
from corpuspipes._ops.shard import Epoch, Run
from corpuspipes._ops.wording import call

Phase = tuple[int, list[Fraction] | None]


@dataclass(frozen=True, eq=False)
class Mix(Op):
    """Without `phases`, it ends at the first turn of a source that has run out."""

    names: list[Any]
    weights: list[Fraction] | None = None
    phases: list[Phase] | None = None
    reorders: bool = field(default=False, repr=False)  # Whether any source is shuffled, by itself or by `permute`.
    permute: Permute | None = field(default=None, repr=False)  # From a shuffle of the mix.
    name, sees, origin, passes_epoch = "mix", Sees.WHOLE, Origin.MOVED, False

    @property
    def picks(self) -> bool:  # type: ignore[override]
        return bool(self.weights or self.phases)

    def varies(self, node: Node) -> bool:
        return self.reorders

    def shuffling_inputs(self, permute: Permute) -> Op | None:
        return replace(self, reorders=True, permute=self.permute or permute)

    def key(self, number: int) -> str | int:
        """What seeds a source, and names it in a state."""
        name = self.names[number]
        return name if type(name) in (str, int) else str(name) if isinstance(name, str) else number

    def drawn(self) -> list[int]:
        """The sources that have a weight at some time."""
        lists = [weights for _, weights in self.phases or [(0, self.weights)]]
        return [number for number in range(len(self.names)) if any(not each or each[number] for each in lists)]

    def open(self, node: Node, epoch: Epoch) -> mixing.Mix[Any] | mixing.Phases[Any]:
        unshuffled = epoch.at(None)
        sources = [each.open(unshuffled) for each in node.inputs]
        # A shuffle makes this op anew each time, with the same list of names.
        seed = epoch.lasting_seed_for(id(self.names), self.permute) if self.reorders else None

        def supply(number: int, count: int) -> Index[Any]:
            source = node.inputs[number]
            if seed is None or not (self.permute or source.varies):
                return mixing.repeated(sources[number], count)
            passes = Passes(source, self.permute, seed, self.key(number), epoch)
            return passes.window(len(sources[number]), epoch.run.epoch, count)

        if (phases := self.phases) is None:
            whole = mixing.Mix(*sources, weights=self.weights)
            if seed is None:
                return whole
            phases = [(len(whole), self.weights)]
        return mixing.Phases(sources, phases, self.names, supply)

    def arguments(self) -> dict[str, Any]:
        def plain(weights: list[Fraction] | None) -> list[float] | None:
            return None if weights is None else list(map(float, weights))

        phases = [(length, plain(weights)) for length, weights in self.phases or ()] or None
        return {"weights": plain(self.weights), "phases": phases}

    def describe(self, inputs: Sequence[str]) -> str:
        return call(self.name, first=[f"[{', '.join(inputs)}]"], **self.arguments())


@dataclass(frozen=True, eq=False)
class Tag(Op):
    field: str
    source: Any
    name, sees, origin, run, keeps_ids = "tag", Sees.EACH, Origin.LATEST, 1, True

    def stream(self, records: Iterator[Any]) -> Iterator[Any]:
        return (self._tagged(record) for record in records)

    def length(self, length: int) -> int:
        return length

    def index(self, source: Index[Any]) -> Index[Any]:
        return Transformed(source, self.stream, self._tagged)

    def _tagged(self, record: Any) -> dict[str, Any]:
        if not isinstance(record, Mapping) or self.field in record:
            raise CorpusError(
                f"tag={self.field!r} needs dicts that have no such field, and source {self.source!r} has "
                f"{record!r:.80}. Pack the documents first, make dicts with map(), or choose another name."
            )
        return {**record, self.field: self.source}


def renews(source: Node) -> bool:
    """Whether each pass over it has other records."""
    nodes = source.walk()
    return any(
        node.op.picks if isinstance(node.op, Mix) else isinstance(node.op, Pack) and node.varies for node in nodes
    )


class Piece(NamedTuple):
    """What an epoch takes of the pass `number`, which has the order of the pass `order`."""

    number: int
    order: int
    start: int
    stop: int


def pieces_of(size: int, epoch: int, count: int) -> list[Piece]:
    """For fewer records than a pass has. An epoch that spans two passes must not meet a record twice.

    So passes keep their order until one ends together with an epoch.
    """
    (first, start), alike = divmod(epoch * count, size), count // math.gcd(count, size)
    ends = (first, start, min(start + count, size)), (first + 1, 0, start + count - size)
    return [Piece(number, number - number % alike, begin, end) for number, begin, end in ends if begin < end]


class Passes:
    """The orders in which a mix goes through one source. With no seed they are all its own."""

    def __init__(self, source: Node, permute: Permute | None, seed: int | None, name: str | int, epoch: Epoch) -> None:
        self._source, self._permute, self._epoch = source, permute, epoch
        self._seed = None if seed is None else derive_seed(seed, ascii(name))

    def open(self, number: int) -> Index[Any]:
        if self._seed is None:
            return self._source.open(self._epoch.at(None))
        epoch = self._epoch.at(derive_seed(self._seed, number), Run(self._seed, number))
        return self._source.open(epoch, self._permute)

    def window(self, size: int, epoch: int, count: int) -> Index[Any]:
        """That epoch's `count` of its `size` records, after all those that the epochs before it took."""

        def checked(number: int) -> Index[Any]:
            if len(index := self.open(number)) != size:
                raise CorpusError(
                    f"{self._source!r} has {size:,} records in one pass and {len(index):,} in another, so it cannot "
                    "be mixed. Give its shuffle a seed=, or save() it."
                )
            return index

        if count >= size or renews(self._source):
            first, start = divmod(epoch * count, size)
            passes = Repeated(checked(first), -(-(start + count) // size), lambda number: checked(first + number))
            return Slice(passes.first if passes.count == 1 else passes, start, start + count)
        open_once, parts = cache(checked), []
        for number, order, start, stop in pieces_of(size, epoch, count):
            part = Slice(open_once(order), start, stop)
            parts.append(part if number == order else reshuffled(part, derive_seed(self._seed or 0, number, start)))
        return parts[0] if len(parts) == 1 else Concat(*parts)
