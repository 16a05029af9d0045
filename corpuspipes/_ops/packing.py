"""The stage that packs documents into rows, and what it and bucketing must know of their input."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, get_args

from corpuspipes._arguments import at_least, one_of
from corpuspipes._errors import CorpusError
from corpuspipes._index import lengths
from corpuspipes._index.base import Index
from corpuspipes._index.fitting import Overflow, whole_documents
from corpuspipes._index.lengths import Measurer, Memo
from corpuspipes._index.packing import Row, Windows, windows_of
from corpuspipes._index.shuffling import Permuted, Spanned, within_fences
from corpuspipes._ops.base import Node, Op, Origin, Sees
from corpuspipes._ops.freezing import reordering
from corpuspipes._ops.places import kept_array
from corpuspipes._ops.shard import Epoch


def stores_lengths(tree: Node) -> bool:
    """Whether all its records are stored token documents, which nothing has changed since. It opens nothing."""
    return all(node.op.origin is Origin.MOVED if node.inputs else node.op.holds_tokens for node in tree.walk())


def measurer_of(tree: Node, memo: Memo) -> Measurer:
    room = 6 + 2 * sum(len(node.inputs[1:]) for node in tree.walk())  # For two epochs of each source.
    return Measurer(memo, room, partial(kept_array, tree) if stores_lengths(tree) else None)


def draws_anew(tree: Node) -> bool:
    """Whether another epoch may have other records, and not only another order."""
    return any(node.varies and node.op.picks for node in tree.walk(lambda node: node.inputs if node.varies else ()))


def shuffles_a_choice(tree: Node) -> bool:
    """Whether it shuffles a mix that takes only some of its sources' records, which are then others in each epoch."""
    shuffles = [node for node in reordering(tree) if node.op.origin is Origin.MOVED and node.op.passes_epoch]
    return any(draws_anew(node.shuffling_mixes(within_fences)[0]) for node in shuffles)


@dataclass(frozen=True, eq=False)
class Pack(Op):
    size: int = field(metadata={"name": "length"})
    pad: int | None = None
    whole: bool = False
    overflow: Overflow = "split"
    drop_last: bool = False
    stored: bool = field(default=False, repr=False)  # As `stores_lengths` says of its input.
    memo: Memo = field(default_factory=Memo, repr=False)
    name, sees, keeps_ids = "pack", Sees.WHOLE, True

    @classmethod
    def checked(
        cls, source: Node, size: int, pad: int | None, whole: bool, overflow: Overflow, drop_last: bool
    ) -> "Pack":
        if one_of("overflow", overflow, get_args(Overflow)) != "split" and not whole:
            raise ValueError(f"overflow={overflow!r} needs whole=True. Without it a document runs on in the next row.")
        if drop_last and (whole or pad is not None):
            raise ValueError("drop_last=True leaves out the one row that is short, so it takes no pad= or whole=True")
        if isinstance(pad, bool):
            raise TypeError(f"pad must be the id of the token to pad with, such as 0, and not {pad}")
        size, pad = at_least(1, "length", size), None if pad is None else operator.index(pad)
        if whole and not source.seeks:
            raise CorpusError("pack(whole=True) needs every length beforehand, and this pipe cannot seek. save() it.")
        if source.seeks and draws_anew(source):
            raise CorpusError(
                "pack() would give another number of rows each epoch, because a shuffle() with no seed decides "
                "which documents reach it. Give that shuffle a seed=, or pack first and then shuffle, cut or mix."
            )
        return cls(size, pad, bool(whole), overflow, bool(drop_last), stores_lengths(source))

    def drifts(self, node: Node) -> bool:
        return super().drifts(node) or shuffles_a_choice(node.inputs[0])

    def stream(self, records: Iterator[Any]) -> Iterator[Row]:
        return windows_of(records, self.size, None if self.drop_last else self.pad or 0)

    def open(self, node: Node, epoch: Epoch) -> Index[Row]:
        source = (tree := node.inputs[0]).open(epoch)
        if self.stored and not self.whole and isinstance(source, Permuted) and len(source) > lengths.MANY:
            is_new_each_epoch = epoch.seed is not None and tree in reordering(tree)
            source = Spanned(source.source, source.seed) if is_new_each_epoch else source
        return self.rows_of(source, node)

    def rows_of(self, source: Index[Any], node: Node) -> Index[Row]:
        measurer = measurer_of(node.inputs[0], self.memo)
        if self.whole:
            return whole_documents(source, measurer, self.size, self.pad or 0, self.overflow)
        return Windows(source, measurer, self.size, None if self.drop_last else self.pad or 0, self.stored)
