"""What packing and bucketing share: each makes new records from the lengths of its source's documents."""

from functools import cached_property
from typing import Any, Generic, TypeVar

from corpuspipes._index.base import Index
from corpuspipes._index.lengths import Measurer

T = TypeVar("T")
Layout = TypeVar("Layout")


class Regrouped(Index[T], Generic[T, Layout]):
    """Its layout says which documents make each record. That is worked out when it is first needed."""

    def __init__(self, source: Index[Any], measurer: Measurer) -> None:
        self.made_from(source)
        self.source, self.measurer = source, measurer

    def _lay_out(self) -> Layout:
        raise NotImplementedError

    @cached_property
    def layout(self) -> Layout:
        return self.measurer.recall(self.source, "layout", self._lay_out)

    def label(self) -> str:
        return self.source.label()
