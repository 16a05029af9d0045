"""The plans and the stage behind `pack` and a seekable `bucket_by_length`."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, get_args

from corpuspipes._arguments import at_least
from corpuspipes._errors import CorpusError
from corpuspipes._index.bucketing import Buckets, within_pools
from corpuspipes._index.packing import Overflow, Row, Windows, whole_documents, windows_of
from corpuspipes._index.plans import Plan, Reshuffled
from corpuspipes._index.regrouping import Regrouping, draws_anew, stores_lengths
from corpuspipes.datapipes._batches import LengthBucketer
from corpuspipes.datapipes._stages import Stage


@dataclass(frozen=True)
class Pack(Stage):
    size: int
    pad: int | None
    whole: bool
    overflow: Overflow

    @classmethod
    def checked(cls, size: int, pad: int | None, whole: bool, overflow: Overflow) -> "Pack":
        if overflow not in get_args(Overflow):
            raise ValueError(f"overflow must be one of {get_args(Overflow)}, not {overflow!r}")
        if overflow != "split" and not whole:
            raise ValueError(
                f"overflow={overflow!r} needs whole=True. Without it every document runs on in the next row."
            )
        if isinstance(pad, bool):
            raise TypeError(f"pad must be the id of the token to pad with, such as 0, and not {pad}")
        return cls(at_least(1, "length", size), None if pad is None else operator.index(pad), bool(whole), overflow)

    def __call__(self, records: Iterator[Any]) -> Iterator[Row]:
        return windows_of(records, self.size, self.pad)

    def over(self, source: Plan[Any]) -> Plan[Row]:
        if draws_anew(source):
            raise CorpusError(
                "pack() would give another number of rows each epoch, because a shuffle() with no seed decides "
                "which documents reach it. Give that shuffle a seed=, or pack first and then shuffle, cut or mix."
            )
        if self.whole:
            return Regrouping(whole_documents, source, size=self.size, pad=self.pad or 0, overflow=self.overflow)
        return Regrouping(Windows, source, size=self.size, pad=self.pad, stored=stores_lengths(source))


def buckets_over(source: Plan[Any], batch_size: int | None, **options: Any) -> Plan[list[Any]] | None:
    """What `LengthBucketer` gives, if that can be known from stored lengths and has one length in every epoch."""
    wanted: LengthBucketer[Any] = LengthBucketer((), batch_size, **options)
    if wanted.length is not len or not stores_lengths(source):
        return None
    pool_size: int | None = wanted.pool_size
    if wanted.max_tokens is not None and source.reshuffles():
        if draws_anew(source):
            return None
        pool_size = None  # Each epoch's pools would hold other lengths, and so make another number of batches.
    plan: Plan[list[Any]] = Regrouping(
        Buckets, source, batch_size=wanted.batch_size, max_tokens=wanted.max_tokens, pool_size=pool_size
    )
    return Reshuffled(plan, within_pools) if wanted.in_random_order else plan
