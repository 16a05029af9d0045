"""A plan says how to make an index. It is small, pickles, and touches nothing until it is opened for an epoch."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any, Generic, Self, TypeVar

from corpuspipes._hashing import derive_seed
from corpuspipes._index.base import Index
from corpuspipes._index.graph import inputs_first
from corpuspipes._index.shuffling import Permuted
from corpuspipes._index.views import Concat, Repeated

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Epoch:
    """One pass over the data. It gives each unseeded shuffle its seed; with `seed=None` they keep the order."""

    def __init__(self, seed: int | None) -> None:
        self.seed = seed
        self.opened: dict[Plan[Any], Index[Any]] = {}
        self._shuffles: dict[object, int] = {}

    def seed_for(self, shuffle: object) -> int | None:
        # Numbered as they are met, which every worker and rank does alike.
        number = self._shuffles.setdefault(shuffle, len(self._shuffles))
        return None if self.seed is None else derive_seed(self.seed, number)

    def again(self, number: int) -> "Epoch":
        """For a pipe that is read several times in this epoch, the one for each reading."""
        return Epoch(None if self.seed is None else derive_seed(self.seed, "again", number)) if number else self


class Plan(ABC, Generic[T_co]):
    inputs: tuple["Plan[Any]", ...] = ()
    holds_tokens = False  # Whether it reads files whose leaves give `tokens`.

    @abstractmethod
    def open(self, epoch: Epoch) -> Index[T_co]: ...

    def build_checkpoints(self, workers: int | None, executor: Executor | None = None) -> None:
        """A plan that reads files stores what seeking needs."""

    def pin(self) -> None:
        """A plan that reads files fixes their list and versions, for the workers that are about to copy it."""

    def every_plan(self) -> list["Plan[Any]"]:
        """This plan and those that it is made from, each after its inputs."""
        return inputs_first(self, lambda plan: plan.inputs)

    def reshuffles(self) -> list["Reshuffled[Any]"]:
        """The unseeded shuffles, which make the order depend on the epoch."""
        reached: list[Plan[Any]] = inputs_first(self, lambda plan: () if isinstance(plan, Settled) else plan.inputs)
        return [plan for plan in reached if isinstance(plan, Reshuffled)]

    def __deepcopy__(self, memo: object) -> Self:
        return self  # Plans do not change, and a copy would open its files again.


class View(Plan[T]):
    """`make(*indexes of inputs, **options)`."""

    def __init__(self, make: Callable[..., Index[T]], *inputs: Plan[Any], **options: object) -> None:
        self.make, self.inputs, self.options = make, inputs, options

    def open(self, epoch: Epoch) -> Index[T]:
        # Once an epoch, however often a plan is used: a chain that reuses its own result would double at each step.
        opened = epoch.opened
        plans: list[Plan[Any]] = inputs_first(
            self, lambda p: p.inputs if isinstance(p, View) and p not in opened else ()
        )
        for plan in plans:
            if plan not in opened:
                opened[plan] = plan._build(epoch) if isinstance(plan, View) else plan.open(epoch)
        return opened[self]

    def _build(self, epoch: Epoch) -> Index[T]:
        return self.make(*(epoch.opened[plan] for plan in self.inputs), **self.options)


class Joined(View[T]):
    """One after another. A run of `+` is one flat list, of which each step stores only what it adds."""

    def __init__(self, first: Plan[T], *rest: Plan[T]) -> None:
        self.make, self.options = Concat, {}
        self._parts = (first, *rest)

    @property
    def inputs(self) -> tuple[Plan[T], ...]:  # type: ignore[override]
        tails, first = [self._parts[1:]], self._parts[0]
        while isinstance(first, Joined):
            tails.append(first._parts[1:])
            first = first._parts[0]
        self._parts = (first, *(part for tail in reversed(tails) for part in tail))
        return self._parts


class Reshuffled(View[T]):
    """In another order each epoch. `permute(index, seed, **options)` makes that order."""

    def __init__(self, source: Plan[T], permute: Callable[..., Index[T]] = Permuted, **options: object) -> None:
        super().__init__(permute, source, **options)

    def _build(self, epoch: Epoch) -> Index[T]:
        source, seed = epoch.opened[self.inputs[0]], epoch.seed_for(self)
        return source if seed is None else self.make(source, seed, **self.options)


class Settled(Plan[T]):
    """With the unseeded shuffles of its source switched off or, given a `seed`, fixed."""

    def __init__(self, source: Plan[T], seed: int | None = None) -> None:
        self.inputs, self.seed = (source,), seed

    def open(self, epoch: Epoch) -> Index[T]:
        return self.inputs[0].open(Epoch(self.seed))


class Cycled(Plan[T]):
    """Its source `count` times, with the unseeded shuffles drawn anew each time."""

    def __init__(self, source: Plan[T], count: int) -> None:
        self.inputs, self.count = (source,), count

    def open(self, epoch: Epoch) -> Index[T]:
        source, varies = self.inputs[0], bool(self.inputs[0].reshuffles())
        first = source.open(epoch)
        return Repeated(first, self.count, (lambda number: source.open(epoch.again(number))) if varies else None)
