"""What Accelerate, transformers and Lightning are doing further up the call stack. None of them is imported."""

import os
from itertools import islice
from typing import Any, NamedTuple, NoReturn

import torch
from torch.utils.data import DataLoader, Sampler, get_worker_info

from corpuspipes.datapipes._steering import graphs, insides
from corpuspipes.datapipes._steering.stack import LOADER_MODULES, callers, find_frame

_FIT_LOOP = ("lightning.pytorch.loops.fit_loop", "pytorch_lightning.loops.fit_loop")
_PREDICTION_LOOP = ("lightning.pytorch.loops.prediction_loop", "pytorch_lightning.loops.prediction_loop")
_ACCELERATE = ("accelerate.data_loader",)
_TRAINER = ("transformers.trainer",)


def asking_accelerator() -> Any:
    """The `Accelerator` whose own code is looking at us, or None."""
    outside = ((name, frame) for name, frame in callers() if not name.startswith("corpuspipes."))
    name, frame = next(outside, ("", None))
    return frame.f_locals.get("self") if frame and name == "accelerate.accelerator" else None


def skipping_batches() -> bool:
    """Whether Accelerate's `skip_first_batches` is taking a loader apart."""
    return find_frame(_ACCELERATE, "skip_first_batches") is not None


def accelerates(loader: DataLoader[Any] | None) -> Any:
    """The loader of Accelerate's that is making, measuring or starting this one, or any. Or None."""
    for name, frame in callers():
        if name in _ACCELERATE:
            inner = getattr(frame.f_locals.get("self"), "__dict__", {}).get("base_dataloader")
            if inner is not None and (loader is None or inner is loader):
                return frame.f_locals["self"]
    return None


def shard_over(pipe: object) -> Any:
    """The `IterableDatasetShard` that is reading a datapipe which has this pipe in its graph, or None."""
    frame = find_frame(_ACCELERATE, "__iter__")
    reader = frame and frame.f_locals.get("self")
    if reader is None or type(reader).__name__ != "IterableDatasetShard" or "_datapipe" not in vars(reader.dataset):
        return None
    return reader if any(node is pipe for node in graphs.nodes(reader.dataset._datapipe)) else None


def hf_trainer(*methods: str) -> Any:
    """The `transformers.Trainer` that is running one of these methods, or None."""
    frame = find_frame(_TRAINER, *methods)
    return frame and frame.f_locals.get("self")


def hf_seed() -> int:
    """The seed that a running Trainer has for data, or else 0."""
    trainer = hf_trainer("_inner_training_loop", "evaluation_loop")
    return 0 if trainer is None else trainer.args.seed if trainer.args.data_seed is None else trainer.args.data_seed


def skips_past_epoch() -> bool:
    """Whether Trainer, which takes data with no length for one epoch, is resuming a run that had finished one."""
    frame = find_frame(_TRAINER, "_run_epoch", "evaluation_loop")
    if frame is None or not frame.f_locals.get("steps_trained_in_current_epoch"):
        return False
    return bool(frame.f_locals["epoch"] == 0 and frame.f_locals["self"].state.epoch > 1)


def fit_loop() -> Any:
    """Lightning's running fit loop, or None."""
    frame = find_frame(_FIT_LOOP, "run", "setup_data")
    return frame and frame.f_locals["self"]


def lightning_predicts() -> bool:
    return find_frame(_PREDICTION_LOOP, "run") is not None


def loaders_of(loop: Any) -> list[Any]:
    return [] if loop._combined_loader is None else list(loop._combined_loader.flattened)


def fit_loop_of(loader: DataLoader[Any]) -> Any:
    """The fit loop that trains on this loader, or None."""
    loop = fit_loop()
    return loop if loop is not None and any(one is loader for one in loaders_of(loop)) else None


def epoch_of(loop: Any) -> int:
    """The epoch that a loader which starts now is for. After a resume it starts before the counts are mended."""
    epochs = loop.epoch_progress.current
    return int(epochs.processed + (_in_last_batch(loop) and epochs.started > epochs.processed))


def _in_last_batch(loop: Any) -> bool:
    return bool(loop.restarting and loop.epoch_loop.batch_progress.is_last_batch)


def resumes_inside_epoch(loop: Any) -> bool:
    return bool(loop.restarting and loop.epoch_loop.batch_progress.current.processed and not _in_last_batch(loop))


class Turn(NamedTuple):
    """The epoch that a trainer is in, and a seed of the trainer's that all ranks and all runs of a script share."""

    epoch: int
    seed: int


def turn_of(loader: DataLoader[Any]) -> Turn | None:
    """Trainers call `set_epoch` on a loader's dataset or sampler. With a datapipe, those are torch's own objects."""
    if (prepared := accelerates(loader)) is not None:
        return Turn(vars(prepared).get("iteration", 0), hf_seed())
    if (loop := fit_loop_of(loader)) is not None:
        unshared = torch.initial_seed() if insides.world()[0] == 1 else 0
        return Turn(epoch_of(loop), int(os.environ.get("PL_GLOBAL_SEED", unshared)))
    return None


class Fit(NamedTuple):
    """Lightning's own count, as it starts a training epoch."""

    batches_done: int
    batches_due: float
    overfitting: bool


def starting_fit_epoch() -> Fit | None:
    frame = find_frame(_FIT_LOOP, "on_advance_start")
    if frame is None:
        return None
    loop = frame.f_locals["self"]
    return Fit(loop.epoch_loop.batch_progress.current.processed, loop.max_batches, loop.trainer.overfit_batches > 0)


def resetting_node() -> tuple[Any, bool]:
    """The adapter of torchdata.nodes that is starting its source, or None, and whether it was given a state."""
    frame = find_frame(("torchdata.nodes.adapters",), "reset")
    return (frame.f_locals["self"], frame.f_locals["initial_state"] is not None) if frame else (None, False)


def starting_loader() -> DataLoader[Any] | None:
    """The DataLoader whose iterator is being made, here or in the parent of this forked worker."""
    frame = find_frame(LOADER_MODULES, "__init__")
    return frame.f_locals.get("loader") if frame else None


def raise_at_first_batch(error: Exception) -> None:
    """Lightning's teardown buries an error from `iter(loader)` under one of its own. A worker's is passed on later."""
    frame = find_frame(LOADER_MODULES, "__init__", "_reset")
    if frame is None or get_worker_info() is not None:
        raise error

    def next_data() -> NoReturn:
        raise error

    frame.f_locals["self"]._next_data = next_data


def is_being_made(iterator: object) -> bool:
    frame = find_frame(LOADER_MODULES, "__init__")
    return frame is not None and frame.f_locals.get("self") is iterator


def asking_sampler() -> tuple[Any, str]:
    """The sampler that wants a map's length, or None, and its method. It looks only a few calls up, to be cheap."""
    for name, frame in islice(callers(), 5):
        if name.startswith("torch.utils.data.") and isinstance(sampler := frame.f_locals.get("self"), Sampler):
            return sampler, frame.f_code.co_name
    return None, ""
