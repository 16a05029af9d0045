"""The nodes through which loaders shard, seed and shuffle a pipe.

The pipe holds a stock ShardingFilter over an `EpochShuffler`, and reads its settings from them. It never iterates
them. DataLoader2 matches the filter's class exactly and shares its seed only with nodes above it, so any other
shape would be shuffled differently in each worker and lose records.
"""

import os
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self
from weakref import WeakKeyDictionary

import torch
from torch.utils.data import DataLoader, IterDataPipe
from torch.utils.data.datapipes.iter import Shuffler

from corpuspipes._hashing import derive_seed
from corpuspipes.datapipes._steering import insides, stack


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

    def next_seed(self, sharded: bool) -> int:
        if self.seed is None and not sharded:
            return int(torch.empty((), dtype=torch.int64).random_())
        # Shards must agree even with no fresh seed, as in a second pass. Their generators do not.
        self.passes += 1
        return derive_seed(self.seed or 0, self.passes)


class EpochShuffler(Shuffler[Any]):
    """Remembers what was asked for. A DataLoader's wishes are kept with its iterator, so they do not outlast it.

    `prepare(loader, iterator, seed)` is called as a DataLoader starts an epoch, before any worker exists.
    """

    def __init__(
        self, upstream: Upstream, seed: int | None, prepare: Callable[[DataLoader[Any], Any, int], None]
    ) -> None:
        super().__init__(upstream)
        Shuffler.set_shuffle(self, False)
        self.datapipe: Upstream = upstream
        self.prepare = prepare
        self.own = Wishes(seed=seed)  # The user's, or DataLoader2's, which works on a copy.
        self.latest = Wishes()  # The last DataLoader's. Its workers inherit them.
        self.worker: int | None = None  # The process, if it is such a worker.
        self.visits = _Visits()

    def set_shuffle(self, shuffle: bool = True) -> Self:
        Shuffler.set_shuffle(self, shuffle)
        if (loader := stack.calling_loader()) is not None:
            insides.remember_shuffle(loader, bool(shuffle))
            self.latest = Wishes(bool(shuffle), self.latest.seed)
        else:
            self.own.shuffle = bool(shuffle)
            self.latest = Wishes(None, self.latest.seed)
        return self

    def set_seed(self, seed: int) -> Self:
        """Each loader calls this as it starts an epoch."""
        loader, iterator = stack.calling_loader(), stack.calling_iterator()
        if loader is not None and iterator is not None:
            shuffle = insides.remembered_shuffle(loader, self.latest.shuffle)
            direct = hasattr(insides.innermost_wrapper(loader)._datapipe, "_controls")
            self.latest = Wishes(shuffle, seed, thread=None if direct else threading.get_ident())
            self.visits.wishes[iterator] = self.latest
            if shuffle is not None:
                insides.remember_shuffle(loader, shuffle)
            self.prepare(loader, iterator, seed)
        elif stack.in_worker_loop():
            self.latest, self.worker = Wishes(self.latest.shuffle, seed), os.getpid()
        else:
            self.own.seed, self.own.passes = seed, 0
        return self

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
        return IterDataPipe.__getstate__(self)  # Shuffler's own would drop our attributes.

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


class _Visits:
    """The wishes of each DataLoader iterator that is alive. A copy has none."""

    def __init__(self) -> None:
        self.wishes: WeakKeyDictionary[Any, Wishes] = WeakKeyDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Visits, ()
