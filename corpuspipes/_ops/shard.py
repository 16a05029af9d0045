"""Which part of which epoch a reader gets, and in which order. These values are passed down, and never looked up."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from corpuspipes._hashing import derive_seed
from corpuspipes._index.base import Index

_ENDLESS = 1 << 32  # More readings than an epoch has.


class Run(NamedTuple):
    """A seed that lasts for a whole run, and how far that has come. The sources of a mix go on by these."""

    seed: int
    epoch: int

    def epoch_seed(self) -> int:
        """Gives the order that a DataLoader has in this epoch."""
        return pass_seed(next(stage_seeds(loader_seed(*self))))

    def following(self, drawn: int) -> "Run":
        """For a loader that only draws a seed for each epoch. The first one again means that the program reseeded."""
        return Run(self.seed, 0 if drawn == self.seed else self.epoch + 1)


class Epoch:
    """One pass over the data. It gives each unseeded shuffle its seed; with `seed=None` they keep the order."""

    def __init__(self, seed: int | None, run: Run | None = None, is_fixed: bool = False) -> None:
        """A fixed one is for positions that must last. What is cut from a shuffle is then not shuffled again."""
        self.seed, self.run, self.is_fixed = seed, run or Run(seed or 0, 0), is_fixed
        self.opened: dict[object, Index[Any]] = {}
        self.cut_from: dict[object, Index[Any]] = {}  # Shared with the epochs before cuts, so each is opened once.
        self._shuffles: dict[object, int] = {}
        self._mixes: dict[bool, dict[object, int]] = {}

    def seed_for(self, shuffle: object) -> int | None:
        # Numbered as they are met, which every worker and rank does alike.
        number = self._shuffles.setdefault(shuffle, len(self._shuffles))
        return None if self.seed is None else derive_seed(self.seed, number)

    def lasting_seed_for(self, mix: object, shuffle: object) -> int | None:
        """The same in every epoch of the run. Mixes with no shuffle after them are numbered apart."""
        alike = self._mixes.setdefault(shuffle is None, {})
        number = alike.setdefault((mix, shuffle), len(alike))
        return None if self.seed is None else derive_seed(self.run.seed % 2**64, "lasting", number)

    def again(self, number: int, of: int | None = None) -> "Epoch":
        """For a pipe that is read several times in this epoch, the one for each reading. They are `of` so many."""
        run = self.run._replace(epoch=self.run.epoch * (of or _ENDLESS) + number)
        if run == self.run and not number:
            return self
        epoch = self.at(derive_seed(self.seed, "again", number) if number and self.seed is not None else self.seed, run)
        epoch._mixes, epoch._shuffles = self._mixes, {} if number else self._shuffles
        return epoch

    def at(self, seed: int | None, run: Run | None = None) -> "Epoch":
        """For an input that has seeds of its own."""
        epoch = Epoch(seed, run, self.is_fixed)
        epoch.cut_from = self.cut_from
        return epoch

    def before_cut(self, run: Run | None) -> "Epoch":
        """The fixed epoch, which maps have too, or else that of `run`."""
        epoch = self.at(run.epoch_seed() if run else 0, run)
        epoch.is_fixed = run is None
        return epoch


class Latest:
    """Which record a stream has last taken from a source that seeks, so that an error can name it."""

    place: tuple[Index[Any], int]

    def following(self, index: Index[Any], positions: Iterable[int], records: Iterable[Any]) -> Iterator[Any]:
        for record, position in zip(records, positions, strict=False):
            self.place = index, position
            yield record


@dataclass(frozen=True, eq=False)
class ShardSpec:
    """Shard `number` of `count`. Every reader of an epoch has the same seed."""

    seed: int
    epoch: Epoch  # Without a seed if the pipe's own unseeded shuffles are switched off.
    shuffled: bool = False  # Whether the loader adds a shuffle.
    count: int = 1
    number: int = 0
    passes: int = 0
    file_seed: int | None = None  # From a shuffle further on, for a source that can reorder only its files.
    record_seed: int | None = None  # From one that has moved onto a source which seeks.
    seeds: Mapping[object, int] = field(default_factory=dict)  # For the shuffles that the epoch is not to seed.
    copies: dict[object, Any] = field(default_factory=dict)  # Of foreign stages, made for this pass.
    latest: Latest | None = None

    @classmethod
    def of(
        cls, seed: int = 0, shuffle: bool | None = None, count: int = 1, number: int = 0, run: Run | None = None
    ) -> Self:
        """`shuffle` is a loader's: True adds a shuffle, and False switches the pipe's unseeded ones off."""
        return cls(seed, Epoch(None if shuffle is False else seed, run), bool(shuffle), count, number)

    def whole(self) -> Self:
        return replace(self, shuffled=False, count=1, number=0, file_seed=None, record_seed=None)

    def again(self, number: int, of: int | None = None) -> Self:
        """For a pipe that is read several times in this pass, the shard for each reading."""
        if not number:
            return replace(self, epoch=self.epoch.again(0, of))
        seed = derive_seed(self.seed, "again", number)
        return replace(self, seed=seed, epoch=self.epoch.again(number, of), passes=self.passes + number, copies={})

    def seed_for(self, shuffle: object) -> int | None:
        """None if shuffles are switched off."""
        return self.seeds[shuffle] + self.passes if shuffle in self.seeds else self.epoch.seed_for(shuffle)

    def seed_always(self, node: object, number: int) -> int:
        """For a stage that draws random numbers even if shuffles are switched off. It fits torch's int64."""
        seed = self.seed_for((node, number))
        return derive_seed(self.seed, number) >> 1 if seed is None else seed % 2**63


def stage_seeds(seed: int) -> Iterator[int]:
    """The seeds that torch gives a graph's stages in turn. Stored orders depend on them, so torch is not asked."""
    twister = np.random.RandomState(seed % 2**32)
    while True:
        high, low = twister.randint(2**32, size=2, dtype=np.uint32).tolist()
        yield (high << 32 | low) % 2**63


CHOSEN = 1 << 63  # Marks a loader's seed that we chose. One that torch draws never has this bit.


def loader_seed(*parts: int | str) -> int:
    """What takes the place of the seed that a DataLoader would draw for an epoch."""
    return derive_seed(*parts) | CHOSEN


def pass_seed(stage_seed: int, passes: int = 0) -> int:
    """The seed of a pipe's epoch, if its loader has given it `stage_seed` and it has been read `passes` times since."""
    return derive_seed(stage_seed, passes + 1)
