"""What Accelerate, transformers and Lightning are doing further up the call stack. None of them is imported."""

import os
from itertools import dropwhile, islice, takewhile
from typing import Any, NamedTuple, NoReturn

import torch
from torch.utils.data import DataLoader, IterableDataset, Sampler, get_worker_info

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


def preparing_accelerator() -> Any:
    frame = find_frame(("accelerate.accelerator",), "prepare_data_loader")
    return frame and frame.f_locals["self"]


def wraps_ours(wrapper: object) -> bool:
    return any(isinstance(node, graphs.Ours | graphs.OurMap) for node in graphs.datasets_in(wrapper))


def setting_epoch() -> tuple[Any, bool]:
    """The prepared loader that is calling its dataset's `set_epoch`, or None, and whether that is to start a pass."""
    outside = dropwhile(lambda caller: caller[0].startswith("corpuspipes."), callers())
    frames = [frame for _, frame in takewhile(lambda caller: caller[0] in _ACCELERATE, outside)]
    if not frames or "base_dataloader" not in getattr(loader := frames[-1].f_locals.get("self"), "__dict__", ()):
        return None, False
    return loader, frames[-1].f_code.co_name == "__iter__"


def claim_pass() -> Any:
    """The prepared loader whose pass is running, for the first caller in that pass. Later ones get None."""
    passes = (frame for name, frame in callers() if name in _ACCELERATE and frame.f_code.co_name == "__iter__")
    frame = next((one for one in passes if "base_dataloader" in vars(one.f_locals["self"])), None)
    if frame is None or "_corpuspipes_claimed" in frame.f_locals:
        return None
    frame.f_locals["_corpuspipes_claimed"] = True
    return frame.f_locals["self"]


def samplers_of(prepared: Any) -> list[Any]:
    """From the one that the loader iterates, down to the one that decides the order."""
    found = [prepared.sampler if prepared.batch_sampler is None else prepared.batch_sampler]
    while (inner := getattr(found[-1], "batch_sampler", getattr(found[-1], "sampler", None))) is not None:
        found.append(inner)
    return found


def reads_iterable(prepared: Any) -> bool:
    return isinstance(prepared.dataset, IterableDataset)


def has_unfinished_state(prepared: Any) -> bool:
    state = vars(prepared.base_dataloader).get("next_iter_state")
    return bool(state and not state["_iterator_finished"])


def skips(prepared: Any) -> bool:
    """Whether the pass that is starting goes on inside an epoch: by `skip_first_batches`, or from a loaded state."""
    skippers = prepared, *samplers_of(prepared)
    return any(getattr(one, "skip_batches", 0) for one in skippers) or has_unfinished_state(prepared)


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


def is_shard(dataset: object) -> bool:
    """With `dispatch_batches=False` on several ranks, this class reads an iterable whole, and keeps a rank's part."""
    return type(dataset).__name__ == "IterableDatasetShard"


def step_of(shard: Any) -> int:
    """The records in one batch of all ranks."""
    return int(shard.batch_size * (1 if shard.split_batches else shard.num_processes))


def shard_over(pipe: object) -> Any:
    """The shard that is reading a datapipe which has this pipe in its graph, or None."""
    frame = find_frame(_ACCELERATE, "__iter__")
    reader: Any = frame and frame.f_locals.get("self")
    if not is_shard(reader) or not isinstance(reader.dataset, insides.PipeWrapper):
        return None
    return reader if any(node is pipe for node in graphs.nodes(reader.dataset)) else None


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
