"""Counts the epochs of a DataLoader that Accelerate has prepared, since the order of each follows from its number.

Accelerate's own count stands still after a loop that breaks off, and after `skip_first_batches`. Nor is it saved.
"""

import json
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader, RandomSampler

from corpuspipes._errors import StateError
from corpuspipes._hashing import derive_seed
from corpuspipes._loaders.adapters import stateful
from corpuspipes._loaders.adapters.dataloader import DIVIDED, around, feed_of
from corpuspipes._loaders.feed import Feed, PipeFeed, Schedule, has_own_generator, reseed
from corpuspipes._loaders.hosts import running
from corpuspipes._ops.runs import seeks_runs
from corpuspipes._patching import relying_on, wrap
from corpuspipes.datapipes._base import random_seed
from corpuspipes.datapipes._torch_private import world

_FILE, _VERSION = "corpuspipes_epochs.json", 2
_hooked: weakref.WeakSet[Any] = weakref.WeakSet()


@dataclass
class _Epochs:
    """What a prepared loader shares with those that `skip_first_batches` makes of it."""

    epoch: int | None = None  # Of the last pass that began, in this run or in the one that was loaded.
    seed: int | None = None  # Of a map's random sampler.
    named: bool = False  # The script has called `set_epoch` for the next pass.
    older: bool = False  # That pass is in the order of an earlier release.
    known: bool = False  # It has ever done so, or has loaded a checkpoint.


class _Prepared(Schedule):
    deals = True

    def __init__(self, epochs: _Epochs, added_generator: object) -> None:
        """On several ranks, Accelerate gives a sampler that has no generator one of its own."""
        self.epochs, self.added_generator = epochs, added_generator
        self.starting = False  # Whether the next `set_epoch` is the one with which Accelerate starts a pass.

    @property
    def counts(self) -> bool:  # type: ignore[override]
        return running.get() is not None

    def epoch_and_seed(self) -> tuple[int, int]:
        run = running.get()
        return self.epochs.epoch or 0, run.seed if run else 0

    def seed_sampler(self, loader: DataLoader[Any]) -> None:
        """The first epoch keeps the sampler's own seed. Later ones follow from that, so a checkpoint needs no more."""
        sampler, epochs = _samplers(loader)[-1], self.epochs
        if (epoch := epochs.epoch) is None:  # `prepare` starts a stateful loader, before the ranks share a seed.
            return
        if type(sampler).__name__ == "SeedableRandomSampler":
            epochs.seed = sampler.initial_seed = sampler.initial_seed if epochs.seed is None else epochs.seed
            sampler.set_epoch(epoch)
        elif type(sampler) is RandomSampler and (
            not has_own_generator(sampler) or (sampler.generator is self.added_generator and loader.generator is None)
        ):
            epochs.seed = _first_seed(sampler) if epochs.seed is None else epochs.seed
            reseed(sampler, derive_seed(epochs.seed, epoch) if epoch else epochs.seed)


def _first_seed(sampler: Any) -> int:
    if (run := running.get()) and run.training:  # Its checkpoints do not hold ours.
        return run.seed
    if sampler.generator is not None:
        return int(sampler.generator.initial_seed())
    random_seed()  # The sampler's own would be the second that its loader draws.
    return random_seed()


def _schedule_of(prepared: Any) -> _Prepared | None:
    feed = feed_of(prepared)
    return feed.schedule if feed is not None and isinstance(feed.schedule, _Prepared) else None


def _samplers(loader: Any) -> list[Any]:
    """From the one that the loader iterates, down to the one that decides the order."""
    found = [loader.sampler if loader.batch_sampler is None else loader.batch_sampler]
    while (inner := getattr(found[-1], "batch_sampler", getattr(found[-1], "sampler", None))) is not None:
        found.append(inner)
    return found


def _has_unfinished_state(prepared: Any) -> bool:
    state = prepared.use_stateful_dataloader and stateful.loaded_state(prepared.base_dataloader)
    return bool(state and not stateful.is_finished(state))


def _dispatches_to_others(prepared: Any) -> bool:
    return type(prepared).__name__ == "DataLoaderDispatcher" and world()[0] > 1


def _begin(prepared: Any, feed: Feed, epochs: _Epochs) -> int:
    """The epoch of the pass that is starting."""
    epoch, skippers = prepared.iteration, [prepared, *_samplers(prepared)]
    if has_state := _has_unfinished_state(prepared):
        _refuse_dispatched_state(prepared)
    skips = has_state or any(getattr(one, "skip_batches", 0) for one in skippers)
    if skips:
        _check_skip(prepared, feed, epochs)
    feed.older = epochs.older = feed.older if has_state else skips and _skips_in_older_order(epochs)
    if (run := running.get()) and run.training and not feed.older:
        run.mark_orders()
    if epochs.epoch is not None and not epochs.named:
        epoch = max(epoch, epochs.epoch + (not skips))
    elif skips and not (epoch or epochs.known) and _is_shuffled_by_epoch(prepared, feed):
        raise unknown_epoch()
    if prepared.use_stateful_dataloader and stateful.has_begun_early(prepared.base_dataloader):
        prepared.base_dataloader.load_state_dict({})  # Drops the iterator that `prepare` began, before any epoch.
    epochs.epoch, epochs.named = epoch, False
    return int(epoch)


def unknown_epoch() -> StateError:
    return StateError(
        "Batches are being skipped in shuffled data, and nothing has said in which epoch, so records could be repeated "
        "and lost. Call accelerator.load_state or loader.set_epoch(epoch) first."
    )


def _skips_in_older_order(epochs: _Epochs) -> bool:
    return run.has_older_orders() if (run := running.get()) and run.training else epochs.older


def _is_shuffled_by_epoch(prepared: Any, feed: Feed) -> bool:
    if isinstance(feed, PipeFeed):
        return feed.own_settings().epoch is None and bool(feed.shuffle or feed.tree(prepared).varies)
    sampler = _samplers(prepared)[-1]
    return isinstance(sampler, RandomSampler) or bool(getattr(sampler, "shuffle", False))


def _check_skip(prepared: Any, feed: Feed, epochs: _Epochs) -> None:
    trainer = run.training if (run := running.get()) else None
    if isinstance(feed, PipeFeed):
        if trainer and prepared.iteration == 0 and trainer.state.epoch > 1:  # It sees one epoch in data with no length.
            raise StateError(
                "This checkpoint is from after the first epoch, and with a pipe that has no length Trainer would go "
                "back to the start of the second. Train on pipe.to_map_dataset(), or on pipe.cycle(), which is one "
                "long epoch."
            )
        return
    sampler, unknown = _samplers(prepared)[-1], epochs.seed is None and epochs.epoch is None and not trainer
    # torch seeds itself with 64 random bits. The generator that Accelerate adds repeats only if the script is seeded.
    if unknown and type(sampler) is RandomSampler and (sampler.generator is None or torch.initial_seed() >= 2**32):
        raise StateError(
            "Accelerate resumes by skipping, and this RandomSampler would draw another order, so records would be "
            "repeated and lost. Resume with accelerator.load_state, after prepare. Or set use_seedable_sampler=True "
            "in DataLoaderConfiguration, and call loader.set_epoch(epoch) before each epoch."
        )
    if _dispatches_to_others(prepared) and not prepared.split_batches:
        raise StateError(
            "With dispatch_batches=True, Accelerate skips only one rank's batches of a map, so records would be "
            "repeated. Leave dispatch_batches unset, or prepare a ResumableLoader."
        )


def _refuse_dispatched_state(prepared: Any) -> None:
    """Only rank 0's state moves on, ahead of the batches, and all ranks write theirs to one file."""
    if _dispatches_to_others(prepared):
        raise StateError(
            "With use_stateful_dataloader=True, Accelerate does not keep the place of batches that it dispatches, so "
            "records would be repeated or lost. Prepare a ResumableLoader, or resume from the end of an epoch."
        )


def _skip_by_seeking(prepared: Any, feed: PipeFeed) -> None:
    """Accelerate pads its last step from each worker's first, so those are still read, and it drops them itself."""
    runs, workers = feed.runs(prepared), max(prepared.num_workers, 1)
    if runs and seeks_runs(feed.tree(prepared)) and (steps := (prepared.skip_batches // workers - 1) * workers) > 0:
        joins = _dispatches_to_others(prepared) and not (prepared.split_batches or prepared.submesh_tp)
        step = runs.length * (prepared.state.num_processes if joins else 1)
        feed.schedule.gap = range(workers * step, (workers + steps) * step)
        prepared.skip_batches -= steps


def install(module: Any) -> None:
    shard_class = module.IterableDatasetShard

    def init(original: Any, prepared: Any, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        # With dispatch_batches=False on several ranks, each reads an iterable whole, and keeps its part of each step.
        is_shard = isinstance(dataset, shard_class)
        if not isinstance(feed := dataset.dataset if is_shard else dataset, Feed):
            original(prepared, dataset, *args, **kwargs)
            vars(getattr(prepared, "base_dataloader", prepared))[DIVIDED] = True
            return None
        feed, earlier = feed.remade(), feed.schedule
        epochs = earlier.epochs if isinstance(earlier, _Prepared) else _Epochs()
        feed.schedule = schedule = _Prepared(epochs, kwargs.get("synchronized_generator"))
        if is_shard:
            with relying_on("accelerate"):
                schedule.step = dataset.batch_size * (1 if dataset.split_batches else dataset.num_processes)
                schedule.last_step = None if dataset.drop_last else torch.zeros((), dtype=torch.int64).share_memory_()
        original(prepared, around(dataset, feed), *args, **kwargs)
        with relying_on("accelerate"):
            if prepared.skip_batches and isinstance(feed, PipeFeed):
                feed.older = _skips_in_older_order(epochs)
                _skip_by_seeking(prepared, feed)
        return None

    def set_epoch(original: Any, prepared: Any, epoch: int) -> None:
        feed, schedule = feed_of(prepared), _schedule_of(prepared)
        if feed is not None and schedule is not None and schedule.starting:
            with relying_on("accelerate"):
                schedule.starting, epoch = False, _begin(prepared, feed, schedule.epochs)
        elif schedule is not None:
            schedule.epochs.named = schedule.epochs.known = True
        original(prepared, epoch)

    def iterate(original: Any, prepared: Any) -> Any:
        schedule = _schedule_of(prepared)
        return original(prepared) if schedule is None else _one_pass(original(prepared), prepared, schedule)

    for kind in (module.DataLoaderShard, module.DataLoaderDispatcher):
        for name, function in (("__init__", init), ("set_epoch", set_epoch), ("__iter__", iterate)):
            wrap(kind, name)(function)


def _one_pass(batches: Iterator[Any], prepared: Any, schedule: _Prepared) -> Iterator[Any]:
    schedule.starting = True
    if schedule.last_step is not None:
        schedule.last_step.zero_()
    for batch in batches:
        if schedule.starting:
            with relying_on("accelerate"):
                raise AttributeError("a prepared loader that calls set_epoch as it starts")
        if schedule.last_step is not None:  # Accelerate goes by the padded length, and so would leave the padding in.
            prepared.remainder = int(schedule.last_step)
        yield batch


class _Entry(NamedTuple):
    epoch: int | None
    seed: int | None
    inside: bool  # Whether a stateful loader is in the middle of a pass.
    older: bool = True  # Version 1 does not say, and always is.


def keep_in_checkpoints(accelerator: Any, prepared: Any) -> None:
    if _schedule_of(prepared) is not None and accelerator not in _hooked:
        _hooked.add(accelerator)
        weak = weakref.proxy(accelerator)  # In a cycle, its loaders' persistent workers would outlive it.
        accelerator.register_save_state_pre_hook(partial(_save, weak))
        accelerator.register_load_state_pre_hook(partial(_load, weak))


def _loaders(accelerator: Any) -> list[tuple[str, Any, _Epochs]]:
    """Each with the number that Accelerate gives it in its own files."""
    with relying_on("accelerate"):
        numbered = [
            (str(number), loader, _schedule_of(loader)) for number, loader in enumerate(accelerator._dataloaders)
        ]
    return [(number, loader, schedule.epochs) for number, loader, schedule in numbered if schedule]


def _save(accelerator: Any, models: object, weights: object, folder: str) -> None:
    each_node = accelerator.project_configuration.save_on_each_node
    if accelerator.is_local_main_process if each_node else accelerator.is_main_process:
        entries = {}
        for number, loader, epochs in _loaders(accelerator):
            inside = loader.use_stateful_dataloader and epochs.epoch is not None and not loader.end_of_dataloader
            entries[number] = _Entry(epochs.epoch, epochs.seed, bool(inside), epochs.older)._asdict()
        Path(folder, _FILE).write_text(json.dumps({"version": _VERSION, "loaders": entries}), "utf-8")


def _load(accelerator: Any, models: object, folder: str) -> None:
    entries = _read(path) if (path := Path(folder, _FILE)).exists() else {}
    for number, loader, epochs in _loaders(accelerator):
        entry = entries.get(number)
        if loader.use_stateful_dataloader and (entry is None or entry.inside):
            _refuse_dispatched_state(loader)
        epochs.older = entry is None or entry.older
        if entry is not None:
            epochs.epoch, epochs.seed, epochs.known = entry.epoch, entry.seed, True
            if not epochs.named:  # This process may have gone further, before it went back to the checkpoint.
                loader.iteration = 0


def _read(path: Path) -> dict[str, _Entry]:
    try:
        stored = json.loads(path.read_bytes())
        entries = {number: _Entry(**fields) for number, fields in stored["loaders"].items()}
        if stored["version"] in (1, _VERSION) and all(
            isinstance(n, int | None) for one in entries.values() for n in one
        ):
            return entries
    except (ValueError, TypeError, KeyError, AttributeError):
        pass
    raise StateError(
        f"{path} is damaged, or is from a later release. Load another checkpoint. Or delete this file, and call "
        "loader.set_epoch(epoch) before each epoch."
    )
