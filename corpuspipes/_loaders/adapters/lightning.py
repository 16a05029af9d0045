"""Lightning. Its strategy is shown each loader before that is read, and this adapter then ties it to the trainer."""

import os
import weakref
from typing import Any

import torch
from torch.utils.data import DataLoader, DistributedSampler, RandomSampler

from corpuspipes._errors import CorpusError, StateError
from corpuspipes._hashing import derive_seed
from corpuspipes._loaders.adapters.dataloader import feed_of
from corpuspipes._loaders.feed import PipeFeed, Schedule, has_own_generator, passes_shards_to_foreign_stages, reseed
from corpuspipes._loaders.resumable import ResumableLoader
from corpuspipes._loaders.sampler import Fit
from corpuspipes._patching import relying_on, wrap
from corpuspipes.datapipes._torch_private import world


class _Trained(Schedule):
    """Lightning names an epoch only to samplers, and only after the workers have been given their first keys."""

    counts = True

    def __init__(self, trainer: Any = None) -> None:
        self._trainer = (lambda: None) if trainer is None else weakref.ref(trainer)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Trained, ()

    @property
    def predicts(self) -> bool:  # type: ignore[override]
        return (trainer := self._trainer()) is not None and bool(trainer.predicting)

    def _loop(self) -> Any:
        """The fit loop, while it trains."""
        return trainer.fit_loop if (trainer := self._trainer()) is not None and trainer.training else None

    def epoch_and_seed(self) -> tuple[int, int] | None:
        if (loop := self._loop()) is None:
            return None
        return _epoch(loop), int(os.environ.get("PL_GLOBAL_SEED", torch.initial_seed() if world()[0] == 1 else 0))

    def is_past_loaded_state(self) -> bool:
        with relying_on("lightning"):
            return (loop := self._loop()) is not None and _in_last_batch(loop)

    def seed_sampler(self, loader: DataLoader[Any]) -> None:
        loop, sampler = self._loop(), loader.sampler
        if loop is not None and isinstance(sampler, DistributedSampler):
            sampler.set_epoch(_epoch(loop))
        # Lightning does not store the global generator, so a resumed run would go back to the first epoch's order.
        elif loop is not None and type(sampler) is RandomSampler and not has_own_generator(sampler):
            reseed(sampler, derive_seed(torch.initial_seed(), _epoch(loop)))

    def fit(self) -> Fit | None:
        if (loop := self._loop()) is None:
            return None
        with relying_on("lightning"):
            done = loop.epoch_loop.batch_progress.current.processed
            return Fit(done, loop.max_batches, loop.trainer.overfit_batches > 0)


def _epoch(loop: Any) -> int:
    """The epoch that a loader which starts now is for. After a resume it starts before the counts are mended."""
    with relying_on("lightning"):
        epochs = loop.epoch_progress.current
        return int(epochs.processed + (_in_last_batch(loop) and epochs.started > epochs.processed))


def _in_last_batch(loop: Any) -> bool:
    return bool(loop.restarting and loop.epoch_loop.batch_progress.is_last_batch)


def _check_resume(loop: Any, loader: DataLoader[Any]) -> None:
    inside_epoch = loop.restarting and loop.epoch_loop.batch_progress.current.processed and not _in_last_batch(loop)
    if inside_epoch and not hasattr(loader, "load_state_dict"):
        raise StateError(
            "Lightning is resuming inside an epoch, and would read a DataLoader from its start: records would be "
            "repeated and lost. Train with ResumableLoader in its place, or resume from the end of an epoch."
        )


def _check_steps(trainer: Any, loader: DataLoader[Any], feed: PipeFeed) -> None:
    """A rank that has a training step more than another waits for ever."""
    tree, limit = feed.tree(loader), trainer.limit_train_batches
    limit = limit if isinstance(limit, int) else float("inf")
    try:
        steps = {min(feed.batches(loader, rank), limit) for rank in range(world()[0])}
    except TypeError:  # With a number of steps set, the stream may well be long enough on every rank.
        if tree.even or trainer.max_steps != -1 or isinstance(limit, int) or passes_shards_to_foreign_stages(tree):
            return
    else:
        if len(steps) == 1 or 0 <= trainer.max_steps * trainer.accumulate_grad_batches <= min(steps):
            return
    raise CorpusError(
        "The ranks may get different numbers of batches from this DataLoader, and Lightning would then hang. "
        "Use ResumableLoader in its place, over pipe.to_map_dataset() if the pipe cannot seek. "
        "Or end a seekable pipe with even_shards()."
    )


def install(module: Any) -> None:
    @wrap(module.Strategy, "process_dataloader")
    def process_dataloader(original: Any, strategy: Any, dataloader: Any) -> Any:
        if isinstance(dataloader, ResumableLoader):
            dataloader.sampler.fit = _Trained(strategy.lightning_module.trainer).fit
        elif isinstance(dataloader, DataLoader) and (feed := feed_of(dataloader)) is not None:
            trainer = strategy.lightning_module.trainer
            feed.schedule = _Trained(trainer)
            if trainer.training:
                with relying_on("lightning"):
                    _check_resume(trainer.fit_loop, dataloader)
                if isinstance(feed, PipeFeed) and world()[0] > 1:
                    _check_steps(trainer, dataloader, feed)
        return original(strategy, dataloader)
