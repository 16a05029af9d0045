"""`mix`. Where its sources are shuffled, each is seeded by its name, and goes on from one epoch to the next."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cache
from typing import Any

from corpuspipes._errors import CorpusError
from corpuspipes._hashing import derive_seed
from corpuspipes._index import mixing
from corpuspipes._index.base import Index
from corpuspipes._index.blocks import reshuffled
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

    def open(self, node: Node, epoch: Epoch) -> mixing.Mix[Any] | mixing.Phases[Any]:
        unshuffled = epoch.at(None)
        sources = [each.open(unshuffled) for each in node.inputs]
        # A shuffle makes this op anew each time, with the same list of names.
        seed = epoch.lasting_seed_for((id(self.names), self.permute)) if self.reorders else None

        def supply(number: int, count: int) -> Index[Any]:
            source, name = node.inputs[number], self.names[number]
            if seed is None or not (self.permute or source.varies):
                return mixing.repeated(sources[number], count)
            own = derive_seed(seed, ascii(name) if isinstance(name, str | int) else number)
            return _next_records(source, len(sources[number]), count, self.permute, own, epoch)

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


def _has_other_records_each_pass(node: Node) -> bool:
    return node.op.picks if isinstance(node.op, Mix) else isinstance(node.op, Pack) and node.varies


def _next_records(source: Node, size: int, count: int, permute: Permute | None, seed: int, epoch: Epoch) -> Index[Any]:
    """This epoch's `count` of a source's `size` records, after all those that the epochs before it took."""

    def open_pass(number: int) -> Index[Any]:
        index = source.open(epoch.at(derive_seed(seed, number), Run(seed, number)), permute)
        if len(index) != size:
            raise CorpusError(
                f"{source!r} has {size:,} records in one pass and {len(index):,} in another, so it cannot be mixed. "
                "Give its shuffle a seed=, or save() it."
            )
        return index

    first, start = divmod(epoch.run.epoch * count, size)
    if count >= size or any(map(_has_other_records_each_pass, source.walk())):
        passes = Repeated(open_pass(first), -(-(start + count) // size), lambda number: open_pass(first + number))
        return Slice(passes.first if passes.count == 1 else passes, start, start + count)
    # An epoch that spans two passes must not meet a record twice. So passes keep their order until one ends together
    # with an epoch, and what an epoch takes of them is shuffled.
    alike, open_once, pieces = count // math.gcd(count, size), cache(open_pass), []
    for number, begin, end in ((first, start, start + count), (first + 1, 0, start + count - size)):
        if begin < end:
            piece = Slice(open_once(number - number % alike), begin, end)
            pieces.append(reshuffled(piece, derive_seed(seed, number, begin)) if number % alike else piece)
    return pieces[0] if len(pieces) == 1 else Concat(*pieces)
