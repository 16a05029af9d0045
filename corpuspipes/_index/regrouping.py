"""What packing and bucketing share: each makes new records from the lengths of its source's documents."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any, Generic, TypeVar

from corpuspipes._index.base import Index, Routed
from corpuspipes._index.graph import fingerprint, inputs_first
from corpuspipes._index.mixing import Mix
from corpuspipes._index.plans import Cycled, Epoch, Plan, Reshuffled, Settled, View

T = TypeVar("T")
Layout = TypeVar("Layout")
Memo = dict[str, Any]

_REMEMBERED = 2  # A loader measures one epoch, and reads another.


class Regrouping(View[T]):
    """A plan is opened for each epoch and each `len`. This one keeps the layout, which may cost a pass."""

    def __init__(self, make: Callable[..., Index[T]], source: Plan[Any], **options: object) -> None:
        super().__init__(make, source, **options)
        self._memo: Memo = {}

    def _build(self, epoch: Epoch) -> Index[T]:
        return self.make(epoch.opened[self.inputs[0]], self._memo, **self.options)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_memo": {}}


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


def stores_lengths(plan: Plan[Any]) -> bool:
    """Whether all its records are stored token documents, which nothing has changed since. It opens nothing."""
    return all(_routes(step) if step.inputs else step.holds_tokens for step in plan.every_plan())


def draws_anew(plan: Plan[Any]) -> bool:
    """Whether another epoch may have other records, and not only another order."""
    varying: set[Plan[Any]] = set()
    for step in inputs_first(plan, lambda step: () if isinstance(step, Settled) else step.inputs):
        if isinstance(step, Reshuffled):
            varying.add(step)
        elif not isinstance(step, Settled) and varying.intersection(step.inputs):
            if _picks(step):
                return True
            varying.add(step)
    return False


def _routes(step: Plan[Any]) -> bool:
    make = getattr(step, "make", None)
    return not isinstance(step, Regrouping) and (not isinstance(make, type) or issubclass(make, Routed))


def _picks(step: Plan[Any]) -> bool:
    if not isinstance(step, View):
        return not isinstance(step, Cycled)
    if step.make is Mix and step.options["weights"] is None:
        return False
    return _routes(step) and getattr(step.make, "picks", True)
