"""A plan says how to make an index. It is small, pickles, and touches nothing until it is opened for an epoch."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar

from corpuspipes._hashing import derive_seed
from corpuspipes._index.base import Index
from corpuspipes._index.shuffling import Permuted

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Epoch:
    """Gives each unseeded shuffle its seed for one pass. With `seed=None` they keep the order as it is."""

    def __init__(self, seed: int | None) -> None:
        self._seed = seed
        self._shuffles: dict[int, int] = {}

    def seed_for(self, shuffle: object) -> int | None:
        # Numbered as they are met, which every worker and rank does alike.
        number = self._shuffles.setdefault(id(shuffle), len(self._shuffles))
        return None if self._seed is None else derive_seed(self._seed, number)


class Plan(ABC, Generic[T_co]):
    inputs: tuple["Plan[Any]", ...] = ()

    @abstractmethod
    def open(self, epoch: Epoch) -> Index[T_co]: ...

    def build_checkpoints(self, workers: int | None) -> None:
        for plan in self.inputs:
            plan.build_checkpoints(workers)

    def reshuffles(self) -> bool:
        """Whether the order depends on the epoch."""
        return any(plan.reshuffles() for plan in self.inputs)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # Plans do not change, and a copy would open its files again.


class View(Plan[T]):
    """`make(*indexes of inputs, **options)`."""

    def __init__(self, make: Callable[..., Index[T]], *inputs: Plan[Any], **options: object) -> None:
        self.make, self.inputs, self.options = make, inputs, options

    def open(self, epoch: Epoch) -> Index[T]:
        return self.make(*(plan.open(epoch) for plan in self.inputs), **self.options)


class Reshuffled(Plan[T]):
    """In another order each epoch."""

    def __init__(self, source: Plan[T]) -> None:
        self.inputs = (source,)

    def open(self, epoch: Epoch) -> Index[T]:
        source, seed = self.inputs[0].open(epoch), epoch.seed_for(self)
        return source if seed is None else Permuted(source, seed)

    def reshuffles(self) -> bool:
        return True


class Settled(Plan[T]):
    """With the unseeded shuffles of its source switched off."""

    def __init__(self, source: Plan[T]) -> None:
        self.inputs = (source,)

    def open(self, epoch: Epoch) -> Index[T]:
        return self.inputs[0].open(Epoch(None))

    def reshuffles(self) -> bool:
        return False
