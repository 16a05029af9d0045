"""What packing and bucketing share: each makes new records from the lengths of its source's documents."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any, Generic, TypeVar

from corpuspipes._index.base import Index
from corpuspipes._index.graph import fingerprint

T = TypeVar("T")
Layout = TypeVar("Layout")

_REMEMBERED = 2  # A loader measures one epoch, and reads another.


class Memo(dict[str, Any]):
    """An index is made for each epoch and each `len`. This keeps its layout, which may cost a pass. A copy is empty."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Memo, ()


class Regrouped(Index[T], Generic[T, Layout]):
    """Its layout says which documents make each record. That is worked out when it is first needed."""

    def __init__(self, source: Index[Any], memo: Memo) -> None:
        self.made_from(source)
        self.source, self._memo = source, memo

    def _lay_out(self) -> Layout:
        raise NotImplementedError

    @cached_property
    def layout(self) -> Layout:
        key = fingerprint(self.source.identity())
        layout: Layout = self._memo.get(key) or self._lay_out()
        self._memo[key] = layout
        for old in list(self._memo)[:-_REMEMBERED]:
            self._memo.pop(old, None)
        return layout

    def stretches(self) -> Iterator[tuple[int, int]]:
        """The source's documents from fence to fence. No record holds documents of two phases."""
        return pairwise([0, *self.source.fences(), len(self.source)])

    def label(self) -> str:
        return self.source.label()
