"""The nodes through which loaders shard, seed and shuffle a pipe.

The pipe holds a stock ShardingFilter over an `EpochShuffler`, and reads its settings from them. It never iterates
them. DataLoader2 matches the filter's class exactly and shares its seed only with nodes above it, so any other
shape would be shuffled differently in each worker and lose records.
"""

import os
import random
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self
from weakref import WeakKeyDictionary

import torch
from torch.utils.data import DataLoader, IterDataPipe
from torch.utils.data.datapipes.iter import Shuffler

from corpuspipes._hashing import derive_seed
from corpuspipes.datapipes._steering import insides, seeding, stack, trainers
from corpuspipes.datapipes._steering.runs import Runs, runs_for


class Upstream(insides.Unwrapped[Any], IterDataPipe[Any]):
    """Shows in the graph the stages that a pipe was made from."""

    def __init__(self, stages: Iterable[IterDataPipe[Any]]) -> None:
        self.stages = tuple(stages)


@dataclass
class Wishes:
    shuffle: bool | None = None  # None leaves the pipe's own shuffles on and adds none.
    seed: int | None = None
    passes: int = 0
    thread: int | None = None  # Set if a foreign stage may read for the loader from any other thread.
    epoch: int | None = None  # From the pipe's `set_epoch`.
    runs: Runs | None = None  # In place of the shard that the loader applies.

    def next_seed(self, sharded: bool) -> int:
        if self.epoch is not None:  # The order of a DataLoader's first pass in that epoch.
            return derive_seed(seeding.seed_of_epoch(self.seed or 0, self.epoch), 1)
        if self.seed is None and not sharded:
            return int(torch.empty((), dtype=torch.int64).random_())
        # Shards must agree even with no fresh seed, as in a second pass. Their generators do not.
        self.passes += 1
        return derive_seed(self.seed or 0, self.passes)


class EpochShuffler(Shuffler[Any]):
    """Remembers what was asked for. A DataLoader's wishes are kept with its iterator, so they do not outlast it.

    `prepare(loader, iterator, seed)` is called as a DataLoader starts an epoch, before any worker exists.
    """

    def __init__(self, upstream: Upstream, own: Wishes, prepare: Callable[[DataLoader[Any], Any, int], None]) -> None:
        super().__init__(upstream)
        Shuffler.set_shuffle(self, False)
        self.datapipe: Upstream = upstream
        self.prepare = prepare
        self.own = own  # The user's, or DataLoader2's, which works on a copy.
        self.latest = Wishes()  # The last DataLoader's. Its workers inherit them.
        self.worker: int | None = None  # The process, if it is such a worker.
        self.visits = _Visits()

    def set_shuffle(self, shuffle: bool = True) -> Self:
        Shuffler.set_shuffle(self, shuffle)
        if (loader := stack.calling_loader()) is not None:
            insides.remember_shuffle(loader, bool(shuffle))
            self.latest = Wishes(bool(shuffle), self.latest.seed)
            self.visits.shuffles = self.visits.shuffles or WeakKeyDictionary()
            self.visits.shuffles[loader.dataset] = bool(shuffle)
        else:
            self.own.shuffle = bool(shuffle)
            self.latest = Wishes(None, self.latest.seed)
        return self

    def set_seed(self, seed: int) -> Self:
        """Each loader calls this as it starts an epoch."""
        loader, iterator = stack.calling_loader(), stack.calling_iterator()
        if loader is not None and iterator is not None:
            settled = seeding.settled_seed(loader, iterator, self.own.seed, self.own.epoch)
            seed, shuffle = seed if settled is None else settled, self.shuffle_of(loader)
            direct = hasattr(insides.innermost_wrapper(loader)._datapipe, "_controls")
            self.latest = Wishes(shuffle, seed, thread=None if direct else threading.get_ident())
            self.latest.runs = runs_for(loader, shuffle)
            self.visits.wishes[iterator] = self.latest
            if shuffle is not None:
                insides.remember_shuffle(loader, shuffle)
            self.prepare(loader, iterator, seed)
        elif stack.in_worker_loop():
            self.latest, self.worker = Wishes(self.latest.shuffle, seed, runs=self.latest.runs), os.getpid()
        else:
            self.own.seed, self.own.passes = seed, 0
        return self

    def shuffle_of(self, loader: DataLoader[Any]) -> bool | None:
        return insides.remembered_shuffle(loader, self.asked_with(insides.innermost_wrapper(loader)))

    def asked_with(self, wrapper: object) -> bool | None:
        """The `shuffle` of the DataLoader that made this wrapper. A pickled copy knows only the last one's."""
        return self.latest.shuffle if self.visits.shuffles is None else self.visits.shuffles.get(wrapper)

    def wishes_under(self, shard: Any) -> Wishes:
        """For Accelerate's `IterableDatasetShard`, which hides the pipe from its loader."""
        epoch = max(int(getattr(shard, "epoch", 0)), self.own.epoch or 0)
        seed = trainers.hf_seed() if self.own.seed is None else self.own.seed
        runs = Runs(trainers.step_of(shard))
        shuffle = self.asked_with(shard.dataset)
        return Wishes(self.own.shuffle if shuffle is None else shuffle, seed, epoch=epoch, runs=runs)

    def has_served_dataloader(self) -> bool:
        return self.latest.seed is not None

    def dataloaders_wishes(self) -> Wishes | None:
        """Those of the DataLoader for which the caller reads, if there is one."""
        if self.worker == os.getpid():
            return self.latest
        if not self.visits.wishes:
            return None
        if (iterator := stack.calling_iterator()) is not None:
            return self.visits.wishes.get(iterator)
        prefetching = self.latest.thread not in (None, threading.get_ident())
        return self.latest if prefetching and any(self.latest is one for one in self.visits.wishes.values()) else None

    def __getstate__(self) -> Any:
        # Shuffler's own would drop our attributes. Its generator is never drawn on, and pickles to 3 KB.
        return {name: value for name, value in IterDataPipe.__getstate__(self).items() if name != "_rng"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _rng=random.Random(0))


class _Visits:
    """The wishes of each DataLoader iterator that is alive. A copy has none."""

    def __init__(self) -> None:
        self.wishes: WeakKeyDictionary[Any, Wishes] = WeakKeyDictionary()
        self.shuffles: WeakKeyDictionary[Any, bool] | None = None  # By the wrapper that each DataLoader made.

    def __reduce__(self) -> tuple[Any, ...]:
        return _Visits, ()
