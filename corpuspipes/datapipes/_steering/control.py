"""The nodes through which loaders shard, seed and shuffle a seekable pipe.

The pipe holds a stock ShardingFilter over an `EpochShuffler`, and reads its settings from them. It never iterates
them. DataLoader2 matches the filter's class exactly and shares its seed only with nodes above it, so any other
shape would be shuffled differently in each worker and lose records.
"""

from collections.abc import Iterable
from typing import Any, Self

import torch
from torch.utils.data import IterDataPipe
from torch.utils.data.datapipes.iter import Shuffler

from corpuspipes._hashing import derive_seed
from corpuspipes.datapipes._steering import insides


class Upstream(insides.Unwrapped[Any], IterDataPipe[Any]):
    """Shows in the graph the stages that a pipe was made from."""

    def __init__(self, stages: Iterable[IterDataPipe[Any]]) -> None:
        self.stages = tuple(stages)


class EpochShuffler(Shuffler[Any]):
    """Remembers what a loader asked for."""

    def __init__(self, upstream: Upstream) -> None:
        super().__init__(upstream)
        self.datapipe: Upstream = upstream
        self.seed: int | None = None
        self.passes = 0
        Shuffler.set_shuffle(self, False)
        # None leaves the pipe's own shuffles on and adds none. A DataLoader's settings are kept apart,
        # so that they do not outlast it.
        self.wanted: bool | None = None
        self.dataloaders_wish: bool | None = None
        self.seeded_by_dataloader = False
        self.steerable = True

    def ignore_loaders(self) -> None:
        """For a hidden copy of the pipe, which takes only seeds."""
        self.wanted = self.dataloaders_wish = None
        self.steerable = self.seeded_by_dataloader = False

    def set_shuffle(self, shuffle: bool = True) -> Self:
        Shuffler.set_shuffle(self, shuffle)
        if insides.remember_loaders_shuffle(bool(shuffle)):
            self.dataloaders_wish = bool(shuffle)
        else:
            self.wanted, self.dataloaders_wish = bool(shuffle), None
        return self

    def set_seed(self, seed: int) -> Self:
        """Each loader calls this as it starts an epoch."""
        self.seed, self.passes = seed, 0
        loader = insides.calling_loader() if self.steerable else None
        self.seeded_by_dataloader = loader is not None
        if loader is not None:
            self.dataloaders_wish = insides.loaders_shuffle(loader, self.dataloaders_wish)
        return self

    def shuffle_now(self) -> bool | None:
        return self.dataloaders_wish if self.dataloaders_wish is not None and insides.in_dataloader() else self.wanted

    def next_seed(self, sharded: bool) -> int:
        if self.seed is None and not sharded:
            return int(torch.empty((), dtype=torch.int64).random_())
        # Shards must agree even with no fresh seed, as in a second pass under `cycle`. Their generators do not.
        self.passes += 1
        return derive_seed(self.seed or 0, self.passes)

    def __getstate__(self) -> Any:
        return IterDataPipe.__getstate__(self)  # Shuffler's own would drop our attributes.

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
